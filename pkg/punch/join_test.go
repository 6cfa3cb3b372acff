package punch_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/testing/testnet"
	"github.com/punchthrough-net/punchthrough/pkg/natsim"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
)

// expectError checks that err matches kind, and that its text contains each of words.
func expectError(t *testing.T, err, kind error, words ...string) {
	t.Helper()
	if !errors.Is(err, kind) {
		t.Fatalf("got %v, expected %v", err, kind)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Errorf("%q does not say %q", err, word)
		}
	}
}

func (w world) dialCode(config punch.Config, code string) error {
	_, err := w.openEndpoint(w.Home(natsim.PortRestricted), config).Dial(w.T.Context(), code)
	return err
}

func TestDialIgnoresCodeCaseAndPunctuation(t *testing.T) {
	runWithServer(t, 1, func(t *testing.T, w world) {
		code := w.startListener(w.Home(), punch.Config{}).Code()
		for _, typed := range []string{strings.ToLower(code), " " + code + "\r\n", code[:4] + code[5:], code[:4] + " – " + code[5:]} {
			if err := w.dialCode(punch.Config{}, typed); err != nil {
				t.Errorf("%q: %v", typed, err)
			}
		}
	})
}

func TestEachFailureHasItsOwnError(t *testing.T) {
	runWithServer(t, 1, func(t *testing.T, w world) {
		game := punch.Config{Game: "dodgeball", Version: "1.2"}
		banned := punch.NewIdentity()
		hosting := game
		hosting.Admit = func(peer punch.Key) error {
			if peer == banned.Key() {
				return errors.New("banned\x1b[2J" + strings.Repeat("é", 200))
			}
			return nil
		}
		machine := w.Home(natsim.Leaky)
		code := w.startListener(machine, hosting).Code()
		if err := w.dialCode(game, code); err != nil {
			t.Fatal(err)
		}

		expectError(t, w.dialCode(game, "aaaa-aaaa"), punch.ErrUnknownCode, "join AAAA-AAAA", "check the code")
		expectError(t, w.dialCode(game, "K7QD-4MZ0"), punch.ErrUnknownCode, "never contains '0'")
		expectError(t, w.dialCode(game, "K7QD"), punch.ErrUnknownCode, "8 characters, not 4")
		expectError(t, w.dialCode(punch.Config{Game: "chess", Version: "1.2"}, code), punch.ErrUnknownCode)
		expectError(t, w.dialCode(punch.Config{Game: "dodgeball", Version: "1.3"}, code), punch.ErrVersionMismatch, `"1.2"`, `"1.3"`, "update")

		future := game
		future.Identity = punch.NewIdentityWithVersion(2)
		expectError(t, w.dialCode(future, code), punch.ErrVersionMismatch, "with the server", "update")

		game.Identity = banned
		err := w.dialCode(game, code)
		expectError(t, err, punch.ErrRefused, `banned\x1b`)
		if refused, _ := errors.AsType[*punch.RefusedError](err); len(refused.Reason) != 256 {
			t.Errorf("the reason has %d bytes", len(refused.Reason))
		}

		game.Identity, game.JoinTimeout = punch.Identity{}, 3*time.Second
		w.Partition(machine.Site(), w.Machine.Site())
		expectError(t, w.dialCode(game, code), punch.ErrHostSilent, "still running")

		server := must(wire.ParseServerURL(w.URL))
		server.Root[0]++
		w.URL = server.String()
		expectError(t, w.dialCode(game, code), punch.ErrWrongServerKey, "current URL")

		w.StopServer()
		expectError(t, w.dialCode(game, code), punch.ErrServerUnreachable, "server.test:3478", "UDP port 3478")
		_, err = w.openEndpoint(w.Home(), game).Host(t.Context())
		expectError(t, err, punch.ErrServerUnreachable)

		w.StartStubServer(testnet.RespondWithRetry)
		expectError(t, w.dialCode(game, code), punch.ErrServerFull, "more clients arriving", "in a minute")

		w.Name("server.test")
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err = w.openEndpoint(w.Home(), game).Dial(ctx, code)
		expectError(t, err, punch.ErrServerUnreachable, "no such host")
		expectError(t, err, context.DeadlineExceeded)
	})
}

// Anyone can forge a reply with the wrong key, so a later reply with the right key must still be accepted.
func TestJoinContinuesAfterReplyWithWrongServerKey(t *testing.T) {
	runWithServer(t, 1, func(t *testing.T, w world) {
		code, url, genuine := w.startListener(w.Home(), punch.Config{}).Code(), w.URL, w.Machine
		impostor := *w.World
		impostor.Machine = w.Home()
		impostor.Config.Network, impostor.Config.Seed[0] = impostor.Machine, 1
		impostor.StartServer()
		defer impostor.StopServer()
		genuine.Site().SetConditions(natsim.Conditions{Delay: 100 * time.Millisecond})
		w.Name("server.test", impostor.Machine, genuine)
		w.URL = url
		if w.dialCode(punch.Config{}, code) != nil {
			t.Error("the join failed")
		}
	})
}

func TestCodeExpires10sAfterHostBecomesUnresponsive(t *testing.T) {
	runWithServer(t, 1, func(t *testing.T, w world) {
		machine := w.Home(natsim.Leaky)
		code := w.startListener(machine, punch.Config{}).Code()
		var last time.Time
		stop := w.Tap(func(d natsim.Datagram) {
			if d.Host == machine {
				last = time.Now()
			}
		})
		time.Sleep(5500 * time.Millisecond)
		stop()
		silent := last
		heal := w.Partition(machine.Site(), w.Machine.Site())
		time.Sleep(time.Until(silent.Add(9900 * time.Millisecond)))
		if w.Metric("rendezvous_sessions") != 1 {
			t.Error("the code ended early")
		}
		time.Sleep(200 * time.Millisecond)
		expectError(t, w.dialCode(punch.Config{}, code), punch.ErrUnknownCode)

		heal()
		time.Sleep(5 * time.Second)
		if w.dialCode(punch.Config{}, code) != nil {
			t.Error("the host did not get its code back")
		}
	})
}

func TestCloseReleasesCodeImmediately(t *testing.T) {
	runWithServer(t, 1, func(t *testing.T, w world) {
		endpoint := w.openEndpoint(w.Home(), punch.Config{})
		first, second := must(endpoint.Host(t.Context())), must(endpoint.Host(t.Context()))
		host, joiner := w.connectPair(first, w.openEndpoint(w.Home(), punch.Config{}))
		first.Close()
		expectError(t, w.dialCode(punch.Config{}, first.Code()), punch.ErrUnknownCode)
		if _, err := first.Accept(t.Context()); !errors.Is(err, punch.ErrClosed) || host.Err() != nil || joiner.Err() != nil {
			t.Errorf("Accept: %v; the connection: %v, %v", err, host.Err(), joiner.Err())
		}
		_, err := endpoint.Dial(t.Context(), second.Code())
		expectError(t, err, punch.ErrRefused, "its own session")

		endpoint.Close()
		expectError(t, w.dialCode(punch.Config{}, second.Code()), punch.ErrUnknownCode)
		expectError(t, endpoint.StartHost().Err(), punch.ErrClosed)
		expectError(t, endpoint.StartDial(second.Code()).Err(), punch.ErrClosed)
	})
}

func TestCodeGuessesAreRateLimited(t *testing.T) {
	for _, family := range []string{"one IPv4 address", "one /64"} {
		t.Run(family, func(t *testing.T) {
			runWithServer(t, 1, func(t *testing.T, w world) {
				w.Machine.Site().EnableIPv6()
				code, site := w.startListener(w.Home(), punch.Config{}).Code(), w.Site(natsim.NAT{Kind: natsim.PortRestricted})
				if family == "one /64" {
					site.EnableIPv6()
					site.DisableIPv4()
				}
				var guesses []*punch.Conn
				for range 40 {
					endpoint := w.openEndpoint(site.Host(), punch.Config{})
					for range 12 {
						guesses = append(guesses, endpoint.StartDial("AAAA-AAAA"))
					}
				}
				time.Sleep(500 * time.Millisecond)
				answered := 0
				for _, guess := range guesses {
					if errors.Is(guess.Err(), punch.ErrUnknownCode) {
						answered++
					}
				}
				if answered != 256 {
					t.Errorf("%d guesses were answered", answered)
				}
				_, err := w.openEndpoint(site.Host(), punch.Config{}).Dial(t.Context(), code)
				expectError(t, err, punch.ErrRateLimited, "wait")
				if err := w.dialCode(punch.Config{}, code); err != nil {
					t.Errorf("another address: %v", err)
				}
			})
		})
	}
}

func TestTwoHundredPlayersBehindOneAddress(t *testing.T) {
	runWithServer(t, 1, func(t *testing.T, w world) {
		listener, carrier := w.startListener(w.Home(natsim.Random), punch.Config{}), w.Carrier(natsim.NAT{Kind: natsim.Random})
		var conns []*punch.Conn
		for range 200 {
			conns = append(conns, w.openEndpoint(carrier.Host(), punch.Config{}).StartDial(listener.Code()))
		}
		time.Sleep(2 * time.Second)
		for i, conn := range conns {
			if _, accepted := listener.Poll(); !accepted || conn.Path() != punch.Relay {
				t.Fatalf("player %d: accepted %v, %+v", i, accepted, conn.Stats())
			}
		}
	})
}

func TestFullServerReturnsErrServerFull(t *testing.T) {
	runWithoutServer(t, 1, func(t *testing.T, w world) {
		w.Config.MaxPerIP = 1
		w.StartServer()
		site := w.Site(natsim.NAT{Kind: natsim.PortRestricted})
		w.startListener(site.Host(), punch.Config{})
		started := time.Now()
		_, err := w.openEndpoint(site.Host(), punch.Config{}).Host(t.Context())
		expectError(t, err, punch.ErrServerFull)
		if time.Since(started) > time.Second {
			t.Errorf("it took %v to say so", time.Since(started))
		}
	})
}

func TestFrameLoopCallsDoNotBlock(t *testing.T) {
	runWithServer(t, 1, func(t *testing.T, w world) {
		listener := w.openEndpoint(w.Home(natsim.Leaky), punch.Config{}).StartHost()
		joiner := w.openEndpoint(w.Home(natsim.Leaky), punch.Config{})
		var dialled, accepted *punch.Conn
		for sent, frames := false, 0; frames < 60; frames++ {
			time.Sleep(time.Second / 60)
			began := time.Now()
			if dialled == nil && listener.Code() != "" {
				dialled = joiner.StartDial(listener.Code())
				expectError(t, dialled.TrySend(nil, punch.Reliable), punch.ErrBusy)
			}
			sent = sent || dialled != nil && dialled.TrySend([]byte("hello"), punch.Reliable) == nil
			if accepted == nil {
				accepted, _ = listener.Poll()
			} else if message, ok := accepted.Poll(); ok && string(message.Data) == "hello" && accepted.Peer() == joiner.Key() {
				return
			}
			if time.Since(began) != 0 {
				t.Fatal("a call waited")
			}
		}
		t.Error("no message in a second")
	})
}

func TestRelayOnlyRevealsNoAddress(t *testing.T) {
	for _, hidden := range []string{"host", "joiner"} {
		t.Run(hidden, func(t *testing.T) {
			runWithServer(t, 1, func(t *testing.T, w world) {
				w.Tap(func(d natsim.Datagram) {
					if d.Host != w.Machine && d.To.Addr() != w.Machine.Addr() {
						t.Errorf("a packet from %v to %v", d.From, d.To)
					}
				})
				configs := map[string]punch.Config{hidden: {RelayOnly: true}}
				g := w.joinGame(w.startListener(w.Home(), configs["host"]), w.Home(), configs["joiner"], 100)
				g.expectGap(10*time.Second, noGap)
				g.expectPath(punch.Relay, 0)
				g.expectReason("relayed: one side keeps its address private")
				// No address is revealed after the pair is restored either.
				w.StopServer()
				w.StartServer()
				g.expectGap(10*time.Second, time.Second)
			})
		})
	}
}

func TestIdentityFileIsSavedAndReloaded(t *testing.T) {
	path := filepath.Join(t.TempDir(), "saves", "player.key")
	first, again := must(punch.LoadIdentity(path)), must(punch.LoadIdentity(path))
	var copied punch.Identity
	if err := copied.UnmarshalBinary(append(must(first.MarshalBinary()), "\r\n"...)); err != nil {
		t.Fatal(err)
	}
	if first.Key() != again.Key() || first.Key() != copied.Key() || first.Key() == punch.NewIdentity().Key() {
		t.Error("the keys do not match up")
	}
	if secret := bytes.Fields(must(first.MarshalBinary()))[2]; strings.Contains(fmt.Sprintf("%+v", punch.Config{Identity: first}), string(secret)) {
		t.Error("printing a Config shows the secret")
	}
	// Two copies of a game on one machine share an identity file, and must still connect.
	runWithServer(t, 1, func(t *testing.T, w world) {
		host, joiner := w.connectPair(w.startListener(w.Home(), punch.Config{Identity: first}), w.openEndpoint(w.Home(), punch.Config{Identity: again}))
		if host.Peer() != first.Key() || joiner.Peer() != first.Key() {
			t.Errorf("the peers are %v and %v", host.Peer(), joiner.Peer())
		}
	})
}

func TestOpenRejectsInvalidConfig(t *testing.T) {
	url := wire.ServerURL{Host: "127.0.0.1", Port: 1}.String()
	for expected, open := range map[string]func() (*punch.Endpoint, error){
		"punch://":    func() (*punch.Endpoint, error) { return punch.Open("example.test:3478", punch.Config{}) },
		"64 bytes":    func() (*punch.Endpoint, error) { return punch.Open(url, punch.Config{Game: strings.Repeat("x", 65)}) },
		"at least 6s": func() (*punch.Endpoint, error) { return punch.Open(url, punch.Config{PeerTimeout: time.Second}) },
		"proxy":       func() (*punch.Endpoint, error) { return punch.Open(url, punch.Config{Proxy: "gopher://x"}) },
	} {
		if _, err := open(); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("got %v, expected an error about %s", err, expected)
		}
	}
}
