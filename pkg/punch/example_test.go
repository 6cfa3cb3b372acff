package punch_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/punchthrough-net/punchthrough/pkg/natsim"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/punchtest"
)

// orPanic keeps the examples short. A game shows the error, which says what to do.
func orPanic[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// examplePlayers opens two endpoints on a server of their own.
func examplePlayers(hostConfig, joinerConfig punch.Config) (host, joiner *punch.Endpoint, stop func()) {
	server := punchtest.NewServer()
	host, joiner = orPanic(punch.Open(server.URL, hostConfig)), orPanic(punch.Open(server.URL, joinerConfig))
	return host, joiner, func() {
		joiner.Close()
		host.Close()
		server.Close()
	}
}

// exampleConns returns the two ends of a connection.
func exampleConns(joinerConfig punch.Config) (atHost, atJoiner *punch.Conn, stop func()) {
	ctx := context.Background()
	host, joiner, stop := examplePlayers(punch.Config{}, joinerConfig)
	listener := orPanic(host.Host(ctx))
	atJoiner = orPanic(joiner.Dial(ctx, listener.Code()))
	return orPanic(listener.Accept(ctx)), atJoiner, stop
}

// One player hosts, and another joins by the code.
func Example() {
	server := punchtest.NewServer() // in place of rendezvousd
	defer server.Close()
	ctx := context.Background()

	host := orPanic(punch.Open(server.URL, punch.Config{Game: "dodgeball"}))
	defer host.Close()
	listener := orPanic(host.Host(ctx))

	joiner := orPanic(punch.Open(server.URL, punch.Config{Game: "dodgeball"}))
	defer joiner.Close()
	toHost := orPanic(joiner.Dial(ctx, listener.Code()))
	if err := toHost.Send(ctx, []byte("hello"), punch.Reliable); err != nil {
		panic(err)
	}

	toJoiner := orPanic(listener.Accept(ctx))
	fmt.Printf("%s\n", orPanic(toJoiner.Receive(ctx)).Data)
	// Output: hello
}

// A frame loop hosts, joins, sends and receives without ever waiting.
func Example_frameLoop() {
	host, joiner, stop := examplePlayers(punch.Config{}, punch.Config{})
	defer stop()

	listener := host.StartHost()
	var toHost, toJoiner *punch.Conn
	for range time.Tick(time.Second / 60) {
		if err := listener.Err(); err != nil {
			panic(err)
		}
		if toHost != nil {
			// ErrBusy means not yet: the next frame has newer input anyway.
			if err := toHost.TrySend([]byte("jump"), punch.Sequenced); err != nil && !errors.Is(err, punch.ErrBusy) {
				panic(err)
			}
		} else if code := listener.Code(); code != "" {
			toHost = joiner.StartDial(code)
		}

		if toJoiner == nil {
			toJoiner, _ = listener.Poll()
		} else if message, ok := toJoiner.Poll(); ok {
			fmt.Printf("%s\n", message.Data)
			return
		}
	}
	// Output: jump
}

// Numbered channels keep kinds of message apart, so that none waits for another.
func ExampleChannel() {
	atHost, atJoiner, stop := exampleConns(punch.Config{})
	defer stop()
	ctx := context.Background()

	chat, level := punch.Reliable.Numbered(1), punch.Reliable.Numbered(2)
	if err := errors.Join(atHost.Send(ctx, make([]byte, punch.MaxReliable), level), atHost.Send(ctx, []byte("loading"), chat)); err != nil {
		panic(err)
	}
	for range 2 {
		switch message := orPanic(atJoiner.Receive(ctx)); message.Channel {
		case chat:
			fmt.Printf("chat: %s\n", message.Data)
		case level:
			fmt.Println("a level of", len(message.Data), "bytes")
		}
	}
	// Unordered output:
	// chat: loading
	// a level of 1048576 bytes
}

// Each way that a join can fail has an error to match, and words to show.
func ExampleEndpoint_Dial_errors() {
	host, joiner, stop := examplePlayers(punch.Config{Version: "1.1"}, punch.Config{Version: "1.0"})
	defer stop()
	ctx := context.Background()

	_, err := joiner.Dial(ctx, "k7qd 4mzx")
	fmt.Println("unknown code:", errors.Is(err, punch.ErrUnknownCode))
	_, err = joiner.Dial(ctx, orPanic(host.Host(ctx)).Code())
	fmt.Println("version mismatch:", errors.Is(err, punch.ErrVersionMismatch))
	// Output:
	// unknown code: true
	// version mismatch: true
}

// A host turns a player away, and says why.
func ExampleConfig_admit() {
	cheat := punch.NewIdentity()
	admit := func(peer punch.Key) error {
		if peer == cheat.Key() {
			return errors.New("banned for cheating")
		}
		return nil
	}
	host, joiner, stop := examplePlayers(punch.Config{Admit: admit}, punch.Config{Identity: cheat})
	defer stop()
	ctx := context.Background()

	_, err := joiner.Dial(ctx, orPanic(host.Host(ctx)).Code())
	if refused, ok := errors.AsType[*punch.RefusedError](err); ok {
		fmt.Println(refused.Reason)
	}
	// Output: banned for cheating
}

// A player hides its address from the other, and the game goes through a relay.
func ExampleConfig_relayOnly() {
	_, conn, stop := exampleConns(punch.Config{RelayOnly: true})
	defer stop()

	for status := range conn.Changes() {
		if status.Path != punch.Rendezvous {
			fmt.Println(status.Path)
			break
		}
	}
	// Output: relay
}

// A game is tested behind simulated NATs.
func ExampleConfig_network() {
	w := punchtest.NewWorld(1)
	defer w.Close()
	ctx := context.Background()

	host := orPanic(punch.Open(w.Server.URL, punch.Config{Network: w.Home(natsim.PortRestricted)}))
	defer host.Close()
	joiner := orPanic(punch.Open(w.Server.URL, punch.Config{Network: w.Home(natsim.PortRestricted)}))
	defer joiner.Close()

	for status := range orPanic(joiner.Dial(ctx, orPanic(host.Host(ctx)).Code())).Changes() {
		if status.Path == punch.Direct {
			fmt.Println("punched through")
			break
		}
	}
	// Output: punched through
}

// A game starts on whichever path answers first, and is told when it has a better one.
func ExampleConn_Changes() {
	_, conn, stop := exampleConns(punch.Config{})
	defer stop()

	for status := range conn.Changes() {
		if status.Path == punch.Direct {
			fmt.Println(status.Reason)
			break
		}
	}
	// Output: direct: on the same network
}

// Stats has what a game's network overlay shows.
func ExampleConn_Stats() {
	atHost, atJoiner, stop := exampleConns(punch.Config{})
	defer stop()
	ctx := context.Background()

	if err := atHost.Send(ctx, make([]byte, 50_000), punch.Reliable); err != nil {
		panic(err)
	}
	orPanic(atJoiner.Receive(ctx))
	stats := atJoiner.Stats()
	fmt.Println("connected:", stats.Path != punch.NoPath)
	fmt.Println("over 50 kB received:", stats.BytesReceived > 50_000)
	// Output:
	// connected: true
	// over 50 kB received: true
}

// The peer gets what was sent reliably, and then the reason.
func ExampleConn_CloseWithReason() {
	atHost, atJoiner, stop := exampleConns(punch.Config{})
	defer stop()
	ctx := context.Background()

	if err := atHost.Send(ctx, []byte("final score 3:2"), punch.Reliable); err != nil {
		panic(err)
	}
	atHost.CloseWithReason("match over")

	fmt.Printf("%s\n", orPanic(atJoiner.Receive(ctx)).Data)
	_, err := atJoiner.Receive(ctx)
	if closed, ok := errors.AsType[*punch.ClosedError](err); ok {
		fmt.Println(closed.Reason)
	}
	// Output:
	// final score 3:2
	// match over
}

// A saved identity lets a host recognise a player from an earlier day.
func ExampleLoadIdentity() {
	saves := orPanic(os.MkdirTemp("", "saves"))
	defer os.RemoveAll(saves)
	path := filepath.Join(saves, "player.key")
	yesterday := orPanic(punch.LoadIdentity(path)).Key()

	atHost, _, stop := exampleConns(punch.Config{Identity: orPanic(punch.LoadIdentity(path))})
	defer stop()
	fmt.Println("the same player:", atHost.Peer() == yesterday)
	// Output: the same player: true
}

// The server checks a password and the seats before either side learns an address.
func ExampleEndpoint_HostWith() {
	host, joiner, stop := examplePlayers(punch.Config{}, punch.Config{})
	defer stop()
	ctx := context.Background()

	listener := orPanic(host.HostWith(ctx, punch.HostOptions{Password: "sesame", MaxPlayers: 1}))
	_, err := joiner.Dial(ctx, listener.Code())
	fmt.Println("needs a password:", errors.Is(err, punch.ErrWrongPassword))

	orPanic(joiner.DialWithPassword(ctx, listener.Code(), "sesame"))
	_, err = joiner.DialWithPassword(ctx, listener.Code(), "sesame")
	fmt.Println("full:", errors.Is(err, punch.ErrSessionFull))
	// Output:
	// needs a password: true
	// full: true
}

// On a server that wants tokens, each side learns who the game's backend says that the other is.
func ExampleConn_Subject() {
	server := punchtest.NewServer()
	defer server.Close()
	server.RequireTokens()
	ctx := context.Background()

	host := orPanic(punch.Open(server.URL, punch.Config{Token: punchtest.Token("ann", time.Hour)}))
	defer host.Close()
	joiner := orPanic(punch.Open(server.URL, punch.Config{Token: punchtest.Token("bob", time.Hour)}))
	defer joiner.Close()

	listener := orPanic(host.Host(ctx))
	toHost := orPanic(joiner.Dial(ctx, listener.Code()))
	fmt.Println(orPanic(listener.Accept(ctx)).Subject(), "has joined", toHost.Subject())
	// Output: bob has joined ann
}

// Shutdown gives a large last message longer than Close would.
func ExampleEndpoint_Shutdown() {
	atHost, atJoiner, stop := exampleConns(punch.Config{})
	defer stop()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()

	if err := errors.Join(atHost.Send(ctx, make([]byte, 100_000), punch.Reliable), atHost.Endpoint().Shutdown(ctx)); err != nil {
		panic(err)
	}
	fmt.Println("a replay of", len(orPanic(atJoiner.Receive(ctx)).Data), "bytes")
	// Output: a replay of 100000 bytes
}
