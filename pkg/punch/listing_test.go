package punch_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/pkg/natsim"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

func (w world) openGuest() *punch.Endpoint {
	return w.openEndpoint(w.Home(natsim.PortRestricted), punch.Config{})
}

func (w world) hostListed(config punch.Config, options punch.HostOptions) *punch.Listener {
	return must(w.openEndpoint(w.Home(natsim.PortRestricted), config).HostWith(w.T.Context(), options))
}

func (w world) listSessions() []session.Listing {
	return must(session.List(w.T.Context(), w.URL, session.Options{Endpoint: punch.Config{Network: w.Home()}}, session.Query{})).Sessions
}

func (w world) expectPlayers(when string, players int, joinable bool) {
	w.T.Helper()
	if listed := w.listSessions(); len(listed) != 1 || listed[0].Players != players || listed[0].Joinable != joinable {
		w.T.Fatalf("%s the list is %+v, expected %d players and joinable %v", when, listed, players, joinable)
	}
}

func TestOnlyNamedSessionIsListed(t *testing.T) {
	runWithServer(t, 1, func(t *testing.T, w world) {
		w.hostListed(punch.Config{}, punch.HostOptions{MaxPlayers: 3})
		w.hostListed(punch.Config{Game: "another"}, punch.HostOptions{Name: "elsewhere"})
		named := w.hostListed(punch.Config{}, punch.HostOptions{Name: "Café", Password: "p", MaxPlayers: 4, Properties: map[string]string{"map": "dust"}})
		w.expectPlayers("at first", 0, true)
		if l := w.listSessions()[0]; l.Code != named.Code() || l.Name != "Café" || !l.HasPassword || l.MaxPlayers != 4 || l.Properties["map"] != "dust" {
			t.Errorf("listed as %+v", l)
		}
		named.Close()
		if listed := w.listSessions(); len(listed) != 0 {
			t.Errorf("after closing, the list is %+v", listed)
		}
	})
}

func TestRefusedJoinerIsNotIntroduced(t *testing.T) {
	runWithServer(t, 1, func(t *testing.T, w world) {
		listener := w.hostListed(punch.Config{}, punch.HostOptions{Password: "sesame", MaxPlayers: 1})
		must(w.openGuest().DialWithPassword(t.Context(), listener.Code(), "sesame"))
		// Without the password, a joiner does not learn that the session is full.
		for password, expected := range map[string]error{"": punch.ErrWrongPassword, "Sesame": punch.ErrWrongPassword, "sesame": punch.ErrSessionFull} {
			conn := w.openGuest().StartDialWithPassword(listener.Code(), password)
			<-conn.Done()
			if !errors.Is(conn.Err(), expected) {
				t.Errorf("with %q: %v, expected %v", password, conn.Err(), expected)
			}
			// The host's key comes in the same PeerInfo as its address.
			if pairs := w.Metric("rendezvous_pairs"); conn.Peer() != (punch.Key{}) || pairs != 1 {
				t.Errorf("with %q the joiner was introduced to %v, and there are %v pairs", password, conn.Peer(), pairs)
			}
		}
	})
}

func TestPasswordGuessesAreRateLimited(t *testing.T) {
	runWithServer(t, 1, func(t *testing.T, w world) {
		listener, guesser := w.hostListed(punch.Config{}, punch.HostOptions{Password: "sesame"}), w.openGuest()
		for range 10 {
			if _, err := guesser.DialWithPassword(t.Context(), listener.Code(), "barley"); !errors.Is(err, punch.ErrWrongPassword) {
				t.Fatal(err)
			}
		}
		if _, err := guesser.DialWithPassword(t.Context(), listener.Code(), "sesame"); !errors.Is(err, punch.ErrRateLimited) {
			t.Errorf("the eleventh guess got %v", err)
		}
	})
}

func TestConcurrentJoinsFillExactlyAllSlots(t *testing.T) {
	const seats = 8
	for seed, racers := range []int{seats, seats + 1, 50} {
		runWithServer(t, uint64(seed), func(t *testing.T, w world) {
			listener := w.hostListed(punch.Config{}, punch.HostOptions{Name: "race", MaxPlayers: seats})
			w.SetConditions(natsim.Conditions{Delay: 25 * time.Millisecond, Jitter: 20 * time.Millisecond, Loss: 0.05})
			conns := make([]*punch.Conn, racers)
			for i := range conns {
				conns[i] = w.openGuest().StartDial(listener.Code())
			}
			time.Sleep(12 * time.Second)
			joined := 0
			for _, conn := range conns {
				if err := conn.Err(); err == nil {
					joined++
				} else if !errors.Is(err, punch.ErrSessionFull) {
					t.Error(err)
				}
			}
			if joined != seats {
				t.Errorf("%d of %d racers got one of %d seats", joined, racers, seats)
			}
			w.expectPlayers("after the race", seats, false)
		})
	}
}

func TestListedPlayerCountTracksConnections(t *testing.T) {
	runWithServer(t, 1, func(t *testing.T, w world) {
		unwelcome := w.openGuest()
		listener := w.hostListed(punch.Config{Admit: func(peer punch.Key) error {
			if peer == unwelcome.Key() {
				return errors.New("not you")
			}
			return nil
		}}, punch.HostOptions{Name: "count", MaxPlayers: 3})
		if _, err := unwelcome.Dial(t.Context(), listener.Code()); !errors.Is(err, punch.ErrRefused) {
			t.Fatal(err)
		}
		w.expectPlayers("after a refusal", 0, true)

		crashing := w.Home(natsim.FullCone)
		_, leaver := w.connectPair(listener, w.openGuest())
		kicked, _ := w.connectPair(listener, w.openGuest())
		w.connectPair(listener, w.openEndpoint(crashing, punch.Config{}))
		w.expectPlayers("after three joins", 3, false)

		created := w.listSessions()[0].Created
		w.StopServer()
		w.StartServer()
		// A join finds no free slot at any time during restoration.
		if _, err := w.openGuest().Dial(t.Context(), listener.Code()); !errors.Is(err, punch.ErrSessionFull) {
			t.Fatalf("a join during the restart got %v", err)
		}
		w.expectPlayers("after a restart", 3, false)
		if !w.listSessions()[0].Created.Equal(created) {
			t.Error("the restart changed the session's age")
		}

		leaver.Close()
		<-leaver.Done()
		w.expectPlayers("after a leave", 2, true)
		kicked.Close()
		<-kicked.Done()
		w.expectPlayers("after a kick", 1, true)
		w.StopServer()
		w.StartServer()
		time.Sleep(5 * time.Second)
		w.expectPlayers("after a restart while those two linger", 1, true)

		crashing.Site().FirewallOutbound()
		crashing.Site().BlockUDP(true)
		time.Sleep(31 * time.Second)
		w.expectPlayers("after a crash", 0, true)
	})
}

func TestStableCodeSurvivesHostAndServerRestart(t *testing.T) {
	runWithServer(t, 1, func(t *testing.T, w world) {
		saved, options := punch.Config{Identity: punch.NewIdentity()}, punch.HostOptions{Name: "mine", StableCode: true}
		first := w.openEndpoint(w.Home(), saved)
		code := must(first.HostWith(t.Context(), options)).Code()
		if twin := must(first.HostWith(t.Context(), options)); twin.Code() == code {
			t.Error("two sessions of one endpoint share a code")
		}
		if w.hostListed(punch.Config{Identity: punch.NewIdentity()}, options).Code() == code {
			t.Error("another identity got the code")
		}

		// The first still has its lease, as after a crash.
		second := w.hostListed(saved, options)
		first.Close()
		if second.Code() != code {
			t.Fatalf("the code went from %s to %s", code, second.Code())
		}
		w.connectPair(second, w.openGuest())

		second.Close()
		w.StopServer()
		w.StartServer()
		if third := w.hostListed(saved, options); third.Code() != code {
			t.Errorf("after the server's restart the code went from %s to %s", code, third.Code())
		}
	})
}

func TestHostOptionsOverLimitReportTheLimit(t *testing.T) {
	runWithServer(t, 1, func(t *testing.T, w world) {
		for limit, options := range map[string]punch.HostOptions{
			"limit is 64":       {Name: strings.Repeat("n", 65)},
			"not UTF-8":         {Name: "\xff"},
			"limit is 2048":     {Name: "n", Properties: map[string]string{"k": strings.Repeat("v", 2048)}},
			"expected 1 to 250": {MaxPlayers: 251},
			"is -1":             {MaxPlayers: -1},
		} {
			if _, err := w.openGuest().HostWith(t.Context(), options); err == nil || !strings.Contains(err.Error(), limit) {
				t.Errorf("got %v, expected %q", err, limit)
			}
		}
	})
}
