package punch_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/testing/testnet"
	"github.com/punchthrough-net/punchthrough/pkg/natsim"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

const (
	dedicatedPort = 7777
	updateTime    = 50 * time.Millisecond
)

func (w world) openWithoutServer(machine *natsim.Host, config punch.Config) *punch.Endpoint {
	w.T.Helper()
	config.Network = machine
	endpoint := must(punch.Open(punch.NoServer, config))
	w.T.Cleanup(func() { endpoint.Close() })
	return endpoint
}

// A dedicated is a dedicated server on a public machine, in a world with no rendezvous server.
type dedicated struct {
	*punch.Listener
	w        world
	machine  *natsim.Host
	endpoint *punch.Endpoint
}

func (w world) startDedicated(machine *natsim.Host, config punch.Config, options punch.ListenOptions) dedicated {
	w.T.Helper()
	config.Port = dedicatedPort
	endpoint := w.openWithoutServer(machine, config)
	return dedicated{must(endpoint.Listen(w.T.Context(), options)), w, machine, endpoint}
}

func (d dedicated) dialFrom(machine *natsim.Host, config punch.Config, password string) (*punch.Conn, error) {
	return d.w.openWithoutServer(machine, config).DialWithPassword(d.w.T.Context(), d.Address(), password)
}

func (d dedicated) connectFrom(machine *natsim.Host) (server, client *punch.Conn) {
	client = must(d.dialFrom(machine, punch.Config{}, ""))
	ctx, cancel := context.WithTimeout(d.w.T.Context(), 10*time.Second)
	defer cancel()
	return must(d.Accept(ctx)), client
}

// startPushing starts a game in which the server sends updates and the client only listens.
func (d dedicated) startPushing(machine *natsim.Host) *game {
	ctx := d.w.T.Context()
	g := &game{t: d.w.T, started: time.Now()}
	g.host, g.joiner = d.connectFrom(machine)
	go g.receiveEchoes(ctx, 100)
	go func() {
		for ctx.Err() == nil && g.host.TrySend(make([]byte, 100), punch.Sequenced) == nil {
			sleepUnlessDone(ctx, updateTime)
		}
	}()
	return g
}

const byUDP, byTCP = "direct: the server has a public address", "direct: over TCP, because UDP does not get through"

func TestDedicatedServerPushesThroughEveryNAT(t *testing.T) {
	runWithoutServer(t, 1, func(t *testing.T, w world) {
		server := w.startDedicated(w.Home(), punch.Config{}, punch.ListenOptions{})
		for _, kind := range natsim.Kinds() {
			g := server.startPushing(w.Site(natsim.NAT{Kind: kind, Timeout: 10 * time.Second}).Host())
			g.expectFirstEcho(3 * testnet.RTT)
			g.expectGap(20*time.Second, updateTime)
			g.expectReason(byUDP)
			if g.joiner.Peer() != server.endpoint.Key() || g.host.Peer() != g.joiner.Endpoint().Key() {
				t.Errorf("%v: the two sides do not know each other's keys", kind)
			}
			if rtt := g.host.Stats().RTT; (rtt - testnet.RTT).Abs() > time.Millisecond {
				t.Errorf("%v: the server measures a round trip of %v", kind, rtt)
			}
			// Of 400 updates, one a second is acknowledged.
			if sent := g.joiner.Stats().BytesSent; sent > 1500 {
				t.Errorf("%v: a client that only listens sent %d bytes", kind, sent)
			}
			g.host.Close()
		}
	})
}

func TestDedicatedClientRoams(t *testing.T) {
	runWithoutServer(t, 1, func(_ *testing.T, w world) {
		phone := w.Home(natsim.Random)
		g := w.startDedicated(w.Home(), punch.Config{}, punch.ListenOptions{}).startPushing(phone)
		g.expectGap(time.Second, updateTime)
		phone.MoveTo(w.Carrier(natsim.NAT{Kind: natsim.Random}))
		g.expectGap(5*time.Second, 250*time.Millisecond)
		phone.Site().ForgetMappings()
		g.expectGap(5*time.Second, 500*time.Millisecond)
		g.expectReason(byUDP)
	})
}

func TestDedicatedClientFallsBackToTCPAndReturns(t *testing.T) {
	runWithoutServer(t, 1, func(t *testing.T, w world) {
		machine := w.Home(natsim.PortRestricted)
		machine.Site().BlockUDP(true)
		server := w.startDedicated(w.Home(), punch.Config{}, punch.ListenOptions{})
		g := server.startPushing(machine)
		g.expectFirstEcho(300*time.Millisecond + 4*testnet.RTT)
		g.expectGap(30*time.Second, updateTime)
		g.expectReason(byTCP)

		machine.Site().BlockUDP(false)
		g.expectGap(6*time.Second, 2*updateTime)
		g.expectReason(byUDP)
		if client, server := machine.OpenSockets(), server.machine.OpenSockets(); client != 1 || server != 2 {
			t.Errorf("the client has %d sockets and the server %d, so a stream is left", client, server)
		}

		machine.Site().BlockUDP(true)
		g.expectGap(5*time.Second, time.Second)
		g.expectReason(byTCP)
	})
}

func TestDedicatedConnectionSurvivesIdlePeriodAndOutage(t *testing.T) {
	runWithoutServer(t, 1, func(t *testing.T, w world) {
		machine := w.Site(natsim.NAT{Kind: natsim.Random, Timeout: 10 * time.Second}).Host()
		server := w.startDedicated(w.Home(), punch.Config{PeerTimeout: 20 * time.Second}, punch.ListenOptions{})
		g := &game{t: t}
		g.host, g.joiner = server.connectFrom(machine)
		time.Sleep(5 * time.Minute)
		if changes := len(g.host.Changes()) + len(g.joiner.Changes()); changes != 2 {
			t.Errorf("%d changes of path while idle, expected the first of each side", changes)
		}
		heal := w.Partition(machine.Site(), server.machine.Site())
		g.expectPath(punch.NoPath, 6*time.Second)
		heal()
		g.expectPath(punch.Direct, 2*time.Second)

		heal = w.Partition(machine.Site(), server.machine.Site())
		time.Sleep(21 * time.Second)
		heal()
		time.Sleep(4 * time.Second)
		if !errors.Is(g.host.Err(), punch.ErrPeerLost) || !errors.Is(g.joiner.Err(), punch.ErrServerRestarted) {
			t.Errorf("the server says %v and the client %v", g.host.Err(), g.joiner.Err())
		}
	})
}

func TestDedicatedMessagesSurviveLoss(t *testing.T) {
	for seed := range uint64(20) {
		runWithoutServer(t, seed, func(t *testing.T, w world) {
			w.SetConditions(natsim.Conditions{Delay: testnet.RTT / 2, Loss: 0.15, Reorder: 0.05, Duplicate: 0.05})
			server := w.startDedicated(w.Home(), punch.Config{}, punch.ListenOptions{})
			client := must(server.dialFrom(w.Home(natsim.Leaky), punch.Config{}, ""))
			// The client sends all its messages and closes before the server's game reads any.
			const count = 50
			for i := range count {
				must(0, client.TrySend([]byte{0}, punch.Unreliable))
				if err := client.TrySend(fmt.Appendf(nil, "%*d", 100*i, i), punch.Reliable); err != nil {
					t.Fatal(err)
				}
			}
			client.CloseWithReason("bye")
			time.Sleep(time.Minute)
			conn, next := must(server.Accept(t.Context())), 0
			for message, ok := conn.Poll(); ok; message, ok = conn.Poll() {
				if message.Channel == punch.Reliable && string(message.Data) == fmt.Sprintf("%*d", 100*next, next) {
					next++
				}
			}
			if closed, _ := errors.AsType[*punch.ClosedError](conn.Err()); next != count || closed == nil || closed.Reason != "bye" {
				t.Errorf("%d of %d messages, then %v", next, count, conn.Err())
			}
			if !errors.Is(client.Err(), punch.ErrClosed) {
				t.Errorf("the client ended with %v", client.Err())
			}
		})
	}
}

func TestDedicatedClientsDetectServerRestart(t *testing.T) {
	runWithoutServer(t, 1, func(t *testing.T, w world) {
		machine, config := w.Home(), punch.Config{Identity: punch.NewIdentity()}
		server := w.startDedicated(machine, config, punch.ListenOptions{})
		blocked := w.Home(natsim.Random)
		blocked.Site().BlockUDP(true)
		_, idle := server.connectFrom(w.Home(natsim.Random))
		limits := map[*punch.Conn]time.Duration{
			server.startPushing(w.Home(natsim.Random)).joiner: 400 * time.Millisecond, server.startPushing(blocked).joiner: time.Second, idle: 2600 * time.Millisecond,
		}
		time.Sleep(time.Second)

		// No packet leaves the server while it stops, as in a crash.
		machine.Site().SetConditions(natsim.Conditions{MTU: 1})
		gone, cancel := context.WithCancel(t.Context())
		cancel()
		_ = server.endpoint.Shutdown(gone) // reports the close frames that were lost
		machine.Site().SetConditions(natsim.Conditions{})
		restarted, again := time.Now(), w.startDedicated(machine, config, punch.ListenOptions{})
		for conn, limit := range limits {
			time.AfterFunc(time.Until(restarted.Add(limit)), func() {
				// On a stream, the close frame is delivered.
				if err := conn.Err(); !errors.Is(err, punch.ErrServerRestarted) && (limit != time.Second || !errors.Is(err, punch.ErrClosed)) {
					t.Errorf("after %v: %v", limit, err)
				}
			})
		}
		time.Sleep(3 * time.Second)
		if again.Address() != server.Address() {
			t.Errorf("the address was %s and is %s", server.Address(), again.Address())
		}
		must(idle.Endpoint().Dial(t.Context(), server.Address()))
	})
}

func TestDedicatedServerRefusesWithReasons(t *testing.T) {
	runWithoutServer(t, 1, func(t *testing.T, w world) {
		game, banned := punch.Config{Game: "arena", Version: "2"}, punch.NewIdentity()
		config := game
		config.Admit = func(key punch.Key) error {
			if key == banned.Key() {
				return errors.New("banned")
			}
			return nil
		}
		server := w.startDedicated(w.Home(), config, punch.ListenOptions{Password: "sesame", MaxPlayers: 2, MaxPerIP: 1})
		expect := func(machine *natsim.Host, config punch.Config, address, password string, expected error, words string, trips int) {
			t.Helper()
			started := time.Now()
			_, err := w.openWithoutServer(machine, config).DialWithPassword(t.Context(), address, password)
			if took := time.Since(started); !errors.Is(err, expected) || !strings.Contains(err.Error(), words) || took > time.Duration(trips)*testnet.RTT {
				t.Errorf("after %v: %v; expected %v and %q", took, err, expected, words)
			}
		}
		const timeout = int(punch.DefaultJoinTimeout / testnet.RTT)
		address := server.Address()
		expect(w.Home(), game, address, "", punch.ErrWrongPassword, "ask the host", 2)
		expect(w.Home(), punch.Config{Game: "arena", Version: "1"}, address, "sesame", punch.ErrVersionMismatch, `version "2"`, 2)
		expect(w.Home(), punch.Config{Game: "chess"}, address, "sesame", punch.ErrRefused, "another game", 2)
		expect(w.Home(), punch.Config{Identity: punch.NewIdentityWithVersion(9)}, address, "", punch.ErrVersionMismatch, "protocol version", 1)
		expect(w.Home(), punch.Config{Game: "arena", Version: "2", Identity: banned}, address, "sesame", punch.ErrRefused, "banned", 2)
		expect(w.Home(), game, strings.Replace(address, server.endpoint.Key().String(), banned.Key().String(), 1), "", punch.ErrWrongServerKey, "current address", timeout)
		expect(w.Home(), game, strings.Replace(address, ":7777", ":7778", 1), "", punch.ErrServerUnreachable, "port 7778", timeout)

		house := w.Site(natsim.NAT{Kind: natsim.FullCone})
		first := must(server.dialFrom(house.Host(), game, "sesame"))
		expect(house.Host(), game, address, "sesame", punch.ErrServerFull, "this address", 1)
		must(server.dialFrom(w.Home(), game, "sesame"))
		expect(w.Home(), game, address, "sesame", punch.ErrSessionFull, "2 of its 2 seats", 2)
		first.Close()
		time.Sleep(testnet.RTT)
		must(w.openWithoutServer(w.Home(), game).DialWithPassword(t.Context(), ` "`+strings.ToUpper(address)+"\".\r\n", "sesame"))

		server.Close()
		expect(w.Home(), game, address, "sesame", punch.ErrRefused, "not accepting", 2)
	})
}

func TestDedicatedServerRateLimitsPasswordGuesses(t *testing.T) {
	runWithoutServer(t, 1, func(t *testing.T, w world) {
		server := w.startDedicated(w.Home(), punch.Config{}, punch.ListenOptions{Password: "sesame"})
		guesser, err := w.openWithoutServer(w.Home(), punch.Config{}), punch.ErrWrongPassword
		for guess := 0; guess < 40 && errors.Is(err, punch.ErrWrongPassword); guess++ {
			_, err = guesser.Dial(t.Context(), server.Address())
		}
		if !errors.Is(err, punch.ErrRateLimited) {
			t.Errorf("after 40 guesses: %v", err)
		}
		must(server.dialFrom(w.Home(), punch.Config{}, "sesame"))
	})
}

func TestListenErrorsNameCause(t *testing.T) {
	runWithoutServer(t, 1, func(t *testing.T, w world) {
		for words, options := range map[string]punch.ListenOptions{
			"forward a UDP and TCP port":  {},
			"is a URL":                    {PublicHost: "http://play.test"},
			"is not a port":               {PublicHost: "play.test:http"},
			"Config.Port is 0":            {PublicHost: "play.test:7777"},
			"from 1 to 65536":             {MaxPlayers: -1},
			"without a rendezvous server": {Name: "arena"},
		} {
			_, err := w.openWithoutServer(w.Home(natsim.FullCone), punch.Config{}).Listen(t.Context(), options)
			if err == nil || !strings.Contains(err.Error(), words) || strings.HasPrefix(words, "forward") != errors.Is(err, punch.ErrNoPublicPort) {
				t.Errorf("got %v, expected %q", err, words)
			}
		}
		server := w.startDedicated(w.Home(), punch.Config{}, punch.ListenOptions{})
		_, twice := server.endpoint.Listen(t.Context(), punch.ListenOptions{})
		_, hosting := server.endpoint.Host(t.Context())
		for words, err := range map[string]error{
			"already listening": twice, "use Listen": hosting,
			"knows codes":     server.endpoint.StartDial("K7QD-4MZX").Err(),
			"its own session": server.endpoint.StartDial(server.Address()).Err(),
			"ends at the key": server.endpoint.StartDial(strings.TrimSuffix(server.Address(), "/direct")).Err(),
			"has no relay":    w.openWithoutServer(w.Home(), punch.Config{RelayOnly: true}).StartDial(server.Address()).Err(),
		} {
			if err == nil || !strings.Contains(err.Error(), words) {
				t.Errorf("got %v, expected %q", err, words)
			}
		}
	})
}

func TestDedicatedServerIsListed(t *testing.T) {
	runWithServer(t, 1, func(t *testing.T, w world) {
		options := punch.ListenOptions{Name: "arena", MaxPlayers: 2, Properties: map[string]string{"map": "dust"}}
		listener := must(w.openEndpoint(w.Home(), punch.Config{Port: dedicatedPort}).Listen(t.Context(), options))
		list := func(players int) session.Listing {
			t.Helper()
			time.Sleep(8 * time.Second)
			page := must(session.List(t.Context(), w.URL, session.Options{Endpoint: punch.Config{Network: w.Home()}}, session.Query{}))
			if len(page.Sessions) != 1 || page.Sessions[0].Code != listener.Code() || page.Sessions[0].Players != players {
				t.Fatalf("listed %+v, expected %s with %d players", page.Sessions, listener.Code(), players)
			}
			if listed := page.Sessions[0]; listed.MaxPlayers != 2 || listed.Joinable != (players < 2) {
				t.Errorf("listed %+v with %d of 2 seats taken", listed, players)
			}
			return page.Sessions[0]
		}
		listing := list(0)
		must(w.openWithoutServer(w.Home(natsim.Random), punch.Config{}).Dial(t.Context(), listing.Properties[punch.PropertyAddress]))
		list(1)
		w.connectPair(listener, w.openEndpoint(w.Home(natsim.Random), punch.Config{}))
		if _, err := w.openEndpoint(w.Home(), punch.Config{}).Dial(t.Context(), listing.Code); err == nil || !strings.Contains(err.Error(), "2 of its 2 seats") {
			t.Errorf("a third player, by code: %v", err)
		}
		w.StopServer()
		w.StartServer()
		if again := list(2); again.Code != listing.Code || !again.Created.Equal(listing.Created) || again.Properties["map"] != "dust" {
			t.Errorf("listed %+v, then %+v", listing, again)
		}
	})
}

func TestBatchGivesEachClientOnePacket(t *testing.T) {
	runWithoutServer(t, 1, func(t *testing.T, w world) {
		server := w.startDedicated(w.Home(), punch.Config{}, punch.ListenOptions{})
		ends := map[*punch.Conn]*punch.Conn{}
		for range 150 {
			own, client := server.connectFrom(w.Home(natsim.PortRestricted))
			ends[own] = client
		}
		var packets atomic.Int64
		stop := w.Tap(func(d natsim.Datagram) {
			if d.Host == server.machine && len(d.Data) > 300 {
				packets.Add(1)
			}
		})
		server.endpoint.Batch(func() {
			for range 3 {
				for own := range ends {
					must(0, own.TrySend(make([]byte, 100), punch.Unreliable))
				}
			}
		})
		stop()
		if packets.Load() != 150 {
			t.Errorf("%d full packets had left when the batch returned", packets.Load())
		}
		for _, client := range ends {
			for range 3 {
				must(client.Receive(t.Context()))
			}
		}
	})
}
