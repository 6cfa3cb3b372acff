package session_test

import (
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/testing/testenv"
	"github.com/punchthrough-net/punchthrough/internal/testing/testnet"
	"github.com/punchthrough-net/punchthrough/pkg/natsim"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

// A testLAN is a LAN in a world whose server never starts.
type testLAN struct {
	*natsim.Site
	w *testnet.World
}

func runLAN(t *testing.T, seed uint64, scenario func(t *testing.T, h testLAN)) {
	t.Helper()
	testnet.Run(t, seed, func(w *testnet.World) {
		scenario(w.T, testLAN{w.Site(natsim.NAT{Kind: natsim.PortRestricted}), w})
	})
}

func withMachine(machine *natsim.Host, options session.Options) session.Options {
	options.Game, options.Endpoint.Network = "test", machine
	return options
}

func (h testLAN) newPlayer(s *session.Session, err error) *player {
	h.w.T.Helper()
	p := (&player{t: h.w.T}).setSession(s, err)
	h.w.T.Cleanup(func() { s.Close() })
	return p
}

func (h testLAN) mustHost(machine *natsim.Host, options session.Options) *player {
	h.w.T.Helper()
	return h.newPlayer(session.Host(h.w.T.Context(), session.LAN, withMachine(machine, options)))
}

func (h testLAN) mustJoin(machine *natsim.Host, code string) *player {
	h.w.T.Helper()
	return h.newPlayer(session.Join(h.w.T.Context(), session.LAN, code, withMachine(machine, session.Options{})))
}

func (h testLAN) listNames(machine *natsim.Host, query session.Query) (names []string) {
	for _, listing := range mustGet(session.List(h.w.T.Context(), session.LAN, withMachine(machine, session.Options{}), query)).Sessions {
		names = append(names, listing.Name)
	}
	return names
}

func TestLANSessionCarriesMessagesAndEndsWithHost(t *testing.T) {
	runLAN(t, 1, func(t *testing.T, h testLAN) {
		machines := []*natsim.Host{h.Host(), h.Host()}
		host := h.mustHost(machines[0], session.Options{})
		// One joins from the host's own machine.
		guests := []*player{h.mustJoin(machines[1], " "+host.Code()), h.mustJoin(machines[0], host.Code())}
		time.Sleep(propagationDelay)
		for _, guest := range guests {
			mustSucceed(guest.SendToHost([]byte("hello"), punch.Reliable))
			if message := waitForEvent[session.Message](host); message.From != guest.Me() || string(message.Data) != "hello" {
				t.Errorf("the host got %+v", message)
			}
			if stats, _ := guest.Stats(host.Me()); stats.Path != punch.Direct {
				t.Errorf("the path is %v", stats.Path)
			}
		}
		time.Sleep(10 * time.Minute)
		if guests[0].Err() != nil || len(host.Members()) != 3 {
			t.Fatalf("after idling: %v, and %d members", guests[0].Err(), len(host.Members()))
		}

		host.Close()
		for _, guest := range guests {
			expectError(t, waitForEvent[session.Ended](guest).Err, session.ErrEnded, "the host left")
			guest.Close()
		}
		if open := machines[0].OpenSockets() + machines[1].OpenSockets(); open != 0 {
			t.Errorf("%d sockets stay open", open)
		}
	})
}

func TestLANSessionEndsWhenHostIsLost(t *testing.T) {
	runLAN(t, 1, func(t *testing.T, h testLAN) {
		hostMachine, guestMachine := h.Host(), h.Host()
		host := h.mustHost(hostMachine, session.Options{OnHostLoss: session.Migrate})
		guest, lost := h.mustJoin(h.Host(), host.Code()), h.mustJoin(guestMachine, host.Code())
		time.Sleep(propagationDelay)
		elsewhere := h.w.Site(natsim.NAT{Kind: natsim.Random})
		elsewhere.DisableIPv4()

		guestMachine.MoveTo(elsewhere)
		time.Sleep(time.Minute)
		if len(host.Members()) != 2 || lost.Err() == nil || guest.Err() != nil {
			t.Fatalf("after a guest was lost: %d members; it has %v and the other %v", len(host.Members()), lost.Err(), guest.Err())
		}

		hostMachine.MoveTo(elsewhere)
		since := time.Now()
		expectError(t, waitForEvent[session.Ended](guest).Err, session.ErrEnded, "the host was lost")
		if took := time.Since(since); took > 10*time.Second {
			t.Errorf("it took %v", took)
		}
	})
}

func TestLANListFiltersAndOrdersSessions(t *testing.T) {
	runLAN(t, 1, func(t *testing.T, h testLAN) {
		shared, seeker := h.Host(), h.Host()
		for i, machine := range []*natsim.Host{shared, shared, h.Host(), seeker} {
			h.mustHost(machine, session.Options{Name: fmt.Sprint("game ", i), Public: true, Properties: map[string]string{"level": fmt.Sprint(i)}})
		}
		h.mustHost(shared, session.Options{Name: "unlisted"})
		h.mustHost(shared, session.Options{Name: "another version", Version: "2", Public: true})
		h.mustHost(h.w.Home(natsim.FullCone), session.Options{Name: "another LAN", Public: true})

		if got := h.listNames(seeker, session.Query{Order: session.ByName}); !slices.Equal(got, []string{"game 0", "game 1", "game 2", "game 3"}) {
			t.Errorf("listed %q", got)
		}
		query := session.Query{Filters: []session.Filter{{"level", ">", "0"}}, Order: session.ByName, Reverse: true, Offset: 1, Limit: 5}
		if got := h.listNames(seeker, query); !slices.Equal(got, []string{"game 2", "game 1"}) {
			t.Errorf("filtered and paged to %q", got)
		}
	})
}

func TestLANErrorsNameTheirCause(t *testing.T) {
	runLAN(t, 1, func(t *testing.T, h testLAN) {
		machine := h.Host()
		host := h.mustHost(h.Host(), session.Options{Password: "sesame", MaxPlayers: 1})
		join := func(code string, options session.Options) error {
			_, err := session.Join(t.Context(), session.LAN, code, withMachine(machine, options))
			return err
		}
		expectError(t, join(host.Code(), session.Options{}), punch.ErrWrongPassword)
		expectError(t, join(host.Code(), session.Options{Password: "sesame"}), punch.ErrSessionFull)
		expectError(t, join(host.Code(), session.Options{Version: "2"}), punch.ErrVersionMismatch)
		expectError(t, join("K7QD-4MZX", session.Options{}), punch.ErrUnknownCode, "on this network", "firewall")
		expectError(t, join(host.Code(), session.Options{Party: host.Session}), session.ErrInvalid, "party")
		expectError(t, join(host.Code(), session.Options{Endpoint: punch.Config{RelayOnly: true}}), session.ErrInvalid, "relay")
		_, err := session.Host(t.Context(), session.LAN, withMachine(machine, session.Options{MaxPlayers: 999}))
		expectError(t, err, session.ErrInvalid, "250")
		_, err = session.List(t.Context(), session.LAN, withMachine(machine, session.Options{}), session.Query{Limit: 51})
		expectError(t, err, session.ErrInvalid, "50")
		_, err = session.Open(session.LAN, punch.Config{Network: machine, RelayOnly: true})
		expectError(t, err, session.ErrInvalid, "LAN")
		if open := machine.OpenSockets(); open != 0 {
			t.Errorf("%d sockets stay open", open)
		}
	})
}

func TestConcurrentLANQuickMatchesJoinOneSession(t *testing.T) {
	for seed := range testenv.SizeForRace[uint64](20, 3) {
		runLAN(t, seed, func(t *testing.T, h testLAN) {
			random, players := h.w.Random(), make([]*player, 5)
			h.mustHost(h.Host(), session.Options{Public: true, Password: "not this one"})
			var matching sync.WaitGroup
			for i := range players {
				machine, delay := h.Host(), time.Duration(random.Int64N(int64(seed)*50+1))*time.Millisecond
				matching.Go(func() {
					time.Sleep(delay)
					players[i] = h.newPlayer(mustGet(session.QuickMatch(t.Context(), session.LAN, withMachine(machine, session.Options{}))), nil)
				})
			}
			matching.Wait()
			time.Sleep(propagationDelay)
			for i, p := range players {
				if p.Err() != nil || len(p.Members()) != len(players) {
					t.Errorf("player %d is in %s with %d members (%v)", i, p.Code(), len(p.Members()), p.Err())
				}
			}
		})
	}
}

func TestSDKLinksNoServerLibraries(t *testing.T) {
	linked := string(mustGet(exec.Command("go", "list", "-deps", ".", "../punch").Output()))
	if !regexp.MustCompile(`(?m)/internal/server/signaling$`).MatchString(linked) {
		t.Fatalf("go list gave %q", linked)
	}
	if found := regexp.MustCompile(`(?m)^.*(uber\.org/zap|prometheus|pion/turn|kong|redis|/internal/(relay|rendezvous|daemon)$).*`).FindAllString(linked, -1); found != nil {
		t.Errorf("the SDK links %q", found)
	}
}
