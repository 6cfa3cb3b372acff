package session_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/testing/testnet"
	"github.com/punchthrough-net/punchthrough/pkg/natsim"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

// An interruptWorld opens players that reach each other in one mode.
type interruptWorld struct {
	*testnet.World
	serverURL             string
	lanSite               *natsim.Site
	udpBlocked, relayOnly bool
}

func forEachInterruptMode(t *testing.T, scenario func(t *testing.T, w interruptWorld)) {
	for _, name := range []string{"rendezvous", "relayed", "TCP", "LAN"} {
		t.Run(name, func(t *testing.T) {
			testnet.Run(t, 1, func(world *testnet.World) {
				w := interruptWorld{World: world, udpBlocked: name == "TCP", relayOnly: name == "relayed"}
				if name == "LAN" {
					w.serverURL, w.lanSite = session.LAN, w.Site(natsim.NAT{Kind: natsim.PortRestricted})
				} else {
					w.StartServer()
					w.serverURL = w.URL
				}
				scenario(w.T, w)
			})
		})
	}
}

// newPlayer returns a new machine, and the options of a player on it.
func (w interruptWorld) newPlayer() (*natsim.Host, session.Options) {
	machine := w.Home(natsim.PortRestricted)
	machine.Site().BlockUDP(w.udpBlocked)
	if w.lanSite != nil {
		machine = w.lanSite.Host()
	}
	return machine, session.Options{Game: "test", Public: true, Endpoint: punch.Config{Network: machine, RelayOnly: w.relayOnly}}
}

func (w interruptWorld) startHost() *session.Session {
	_, options := w.newPlayer()
	return mustGet(session.Host(w.T.Context(), w.serverURL, options))
}

// sweepDelays calls attempt with growing delays, until it reports that the call finished first.
func sweepDelays(t *testing.T, attempt func(delay time.Duration) (finished bool)) {
	for delay := time.Duration(0); !t.Failed() && !attempt(delay); delay += testnet.RTT/4 + delay/16 {
		if delay > 10*time.Second {
			t.Fatal("the call did not finish within 10 s")
		}
	}
}

// interruptibleCalls join, or list, the session with code or one of their own.
var interruptibleCalls = map[string]func(ctx context.Context, serverURL, code string, options session.Options) (*session.Session, error){
	"Join": session.Join,
	"Host": func(ctx context.Context, serverURL, _ string, options session.Options) (*session.Session, error) {
		return session.Host(ctx, serverURL, options)
	},
	"QuickMatch": func(ctx context.Context, serverURL, _ string, options session.Options) (*session.Session, error) {
		return session.QuickMatch(ctx, serverURL, options)
	},
	"List": func(ctx context.Context, serverURL, _ string, options session.Options) (*session.Session, error) {
		_, err := session.List(ctx, serverURL, options, session.Query{})
		return nil, err
	},
}

func TestBlockingCallsAreInterruptibleAtEveryStep(t *testing.T) {
	for name, call := range interruptibleCalls {
		t.Run(name, func(t *testing.T) {
			forEachInterruptMode(t, func(t *testing.T, w interruptWorld) {
				for _, expected := range []error{context.Canceled, context.DeadlineExceeded} {
					sweepDelays(t, func(delay time.Duration) bool {
						host := w.startHost()
						defer host.Close()
						machine, options := w.newPlayer()
						ctx, cancel := context.WithTimeout(t.Context(), delay)
						if errors.Is(expected, context.Canceled) {
							cancel()
							ctx, cancel = context.WithCancel(t.Context())
							time.AfterFunc(delay, cancel)
						}
						defer cancel()
						started := time.Now()
						s, err := call(ctx, w.serverURL, host.Code(), options)
						if elapsed := time.Since(started); err != nil && !errors.Is(err, expected) || elapsed > delay+time.Second {
							t.Errorf("interrupted after %v: returned %v after %v; expected %v", delay, err, elapsed, expected)
						}
						if s != nil {
							s.Close()
						}
						w.expectNoGhost(host, machine, delay)
						return err == nil
					})
				}
			})
		})
	}
}

// expectNoGhost checks that the player on machine has left nothing at host, on the server or on its machine.
func (w interruptWorld) expectNoGhost(host *session.Session, machine *natsim.Host, delay time.Duration) {
	w.T.Helper()
	time.Sleep(2 * time.Second)
	if count := len(host.Members()); count != 1 {
		w.T.Errorf("interrupted after %v: the host has %d members; expected 1", delay, count)
	}
	if count := machine.OpenSockets(); count != 0 {
		w.T.Errorf("interrupted after %v: %d sockets are open", delay, count)
	}
	_, options := w.newPlayer()
	if page := mustGet(session.List(w.T.Context(), w.serverURL, options, session.Query{})); len(page.Sessions) != 1 {
		w.T.Errorf("interrupted after %v: %d sessions are listed; expected 1", delay, len(page.Sessions))
	}
}

func TestClientCloseInterruptsBlockingCallsAtEveryStep(t *testing.T) {
	forEachInterruptMode(t, func(t *testing.T, w interruptWorld) {
		if w.lanSite != nil {
			return // only a server's URL opens a Client
		}
		for name := range interruptibleCalls {
			sweepDelays(t, func(delay time.Duration) bool {
				host := w.startHost()
				defer host.Close()
				machine, options := w.newPlayer()
				options.Endpoint.Game = options.Game
				client := mustGet(session.Open(w.serverURL, options.Endpoint))
				options.Endpoint = punch.Config{}
				time.AfterFunc(delay, func() { client.Close() })
				var err error
				switch name {
				case "Join":
					_, err = client.Join(t.Context(), host.Code(), options)
				case "Host":
					_, err = client.Host(t.Context(), options)
				case "QuickMatch":
					_, err = client.QuickMatch(t.Context(), options)
				default:
					_, err = client.List(t.Context(), session.Query{})
				}
				if err != nil && !errors.Is(err, punch.ErrClosed) && !errors.Is(err, session.ErrLeft) {
					t.Errorf("%s, closed after %v: returned %v", name, delay, err)
				}
				w.expectNoGhost(host, machine, delay)
				return err == nil
			})
		}
	})
}

// callSessionMethods calls every method of s that does not leave or end it.
func callSessionMethods(s *session.Session) {
	_, _, _, _, _, _ = s.Clock(), s.Code(), s.Done(), s.Err(), s.Host(), s.Info()
	_, _, _, _, _ = s.IsHost(), s.Me(), s.Members(), s.Poll(), s.Readable()
	for _, id := range []session.MemberID{0, s.Host(), s.Me(), 200} {
		s.Member(id)
		s.Stats(id)
		_, _, _ = s.SendTo(id, nil, punch.Reliable), s.MoveToTeam(id, "red"), s.SendTo(id, nil, punch.Channel(0xFFFF))
	}
	s.Batch(func() {
		_, _, _ = s.SendToAll(nil, punch.Reliable), s.SendToHost(nil, punch.Unreliable), s.SendToTeam("red", nil, punch.Sequenced)
	})
	_, _, _, _ = s.Ban(200, ""), s.Kick(200, ""), s.HandOver(200), s.Unban(punch.Key{})
	_, _, _, _ = s.LockTeams(true), s.PublishState(nil), s.SetLateJoins(true), s.SetMaxPlayers(4)
	_, _, _, _ = s.SetName("name"), s.SetPassword(""), s.SetPlayerProperty("key", "value"), s.SetProperty("key", "value")
	_, _, _, _ = s.SetPublic(true), s.SetReady(true), s.SetScore(1), s.SetTeam("red")
	_, _, _, _, _ = s.SetToken("token"), s.Start(), s.SetLoaded(), s.ReportOutcome("draw"), s.BackToLobby()
}

func TestSessionMethodsAreSafeInEveryState(t *testing.T) {
	forEachInterruptMode(t, func(t *testing.T, w interruptWorld) {
		host := w.startHost()
		_, options := w.newPlayer()
		sessions := []*session.Session{mustGet(session.Join(t.Context(), w.serverURL, host.Code(), options)), host}
		if w.lanSite == nil {
			_, options = w.newPlayer()
			options.Endpoint.Game = options.Game
			client := mustGet(session.Open(w.serverURL, options.Endpoint))
			defer client.Close()
			sessions = append([]*session.Session{client.StartJoin(host.Code(), session.Options{}), client.StartJoin("?", session.Options{})}, sessions...)
		}
		for _, s := range sessions {
			callSessionMethods(s)
			ctx, cancel := context.WithTimeout(t.Context(), testnet.RTT/4)
			var err error
			for err == nil {
				_, err = s.Next(ctx)
			}
			cancel()
			if !errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, s.Err()) {
				t.Errorf("Next returned %v", err)
			}
			s.Leave()
			callSessionMethods(s)
			s.Close()
			callSessionMethods(s)
			for range s.Events() { // the iterator must end
			}
			if s.End("") == nil || s.SendToAll(nil, punch.Reliable) == nil || s.Err() == nil {
				t.Error("a call succeeded after Close")
			}
			s.Close()
		}
	})
}
