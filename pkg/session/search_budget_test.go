package session_test

import (
	"errors"
	"fmt"
	"net/netip"
	"reflect"
	"sync/atomic"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/server/quota"
	"github.com/punchthrough-net/punchthrough/pkg/natsim"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

// restartWithBudget restarts the server with the default traffic budget.
func (w world) restartWithBudget() *quota.Tracker {
	tracker := mustGet(quota.Open(quota.Config{Monthly: 100e9, Shares: true, Lists: true}))
	w.T.Cleanup(func() { tracker.Close() })
	w.StopServer()
	w.Config.Quota = tracker
	w.StartServer()
	return tracker
}

func TestRefreshTransfersOnlyChangedListings(t *testing.T) {
	runScenario(t, 1, func(t *testing.T, w world) {
		tracker, host, seeker := w.restartWithBudget(), w.newPlayer(), w.newPlayer(natsim.FullCone)
		for i := range 50 {
			host.mustHost(session.Options{Name: fmt.Sprint("Friday night game ", i), Public: true, Properties: map[string]string{"map": "harbour", "mode": "capture"}})
		}
		var received atomic.Int64
		w.Tap(func(d natsim.Datagram) {
			if d.Host == w.Machine && d.To.Addr() == seeker.machine.Site().PublicAddr() {
				received.Add(quota.WireSize(len(d.Data), d.To.Addr()))
			}
		})
		expectCost := func(description string, least, most int64, list func() (session.Page, error)) session.Page {
			t.Helper()
			time.Sleep(time.Second)
			received.Store(0)
			before := tracker.ListBalance(time.Now()).Left
			page := mustGet(list())
			time.Sleep(100 * time.Millisecond)
			sent, charged := received.Load(), before-tracker.ListBalance(time.Now()).Left
			t.Logf("%s: %d bytes sent, %d charged", description, sent, charged)
			if sent < least || sent > most || charged > sent*3/2 || least > 1000 && charged < sent {
				t.Errorf("%s: %d bytes sent and %d charged; expected %d to %d", description, sent, charged, least, most)
			}
			if expected := mustGet(w.newPlayer().client.List(t.Context(), session.Query{})); !reflect.DeepEqual(page, expected) {
				t.Errorf("%s: got %v; expected %v", description, page, expected)
			}
			return page
		}
		refresh := func() (session.Page, error) { return seeker.client.List(t.Context(), session.Query{}) }
		expectCost("the first page", 3000, 6000, refresh).Sessions[0].Properties["map"] = "changed by the game"
		expectCost("an unchanged page", 1, 100, refresh)
		w.newPlayer().mustJoin(host.Code(), session.Options{})
		expectCost("one listing changed and moved", 1, 300, refresh)
		mustSucceed(host.End("over"))
		expectCost("one listing removed", 1, 200, refresh)

		listOnce := func() (session.Page, error) {
			return session.List(t.Context(), w.URL, session.Options{Game: "test", Version: "1", Endpoint: punch.Config{Network: seeker.machine}}, session.Query{})
		}
		mustGet(listOnce())
		expectCost("an unchanged page on a new link", 1, 800, listOnce)
	})
}

func TestSpentListBudgetTellsCauseAndTimeAndLeavesGamesRunning(t *testing.T) {
	runScenario(t, 1, func(t *testing.T, w world) {
		tracker, seeker := w.restartWithBudget(), w.newPlayer()
		_ = tracker.ChargeList(time.Now(), netip.MustParseAddr("192.0.2.1"), tracker.ListBalance(time.Now()).Left)
		time.Sleep(10 * time.Minute)
		_, err := seeker.client.List(t.Context(), session.Query{})
		expectError(t, err, punch.ErrBudgetSpent, "allowance for lists", "00:00 UTC", "try again in 23 h 50 min")
		refusal, _ := errors.AsType[*punch.BudgetError](err)
		expectError(t, tracker.Admit(time.Now(), seeker.machine.Site().PublicAddr()), nil)
		seeker.client.Close()

		time.Sleep(refusal.RetryAfter - 2*time.Second)
		later := w.newPlayer().client
		_, err = later.List(t.Context(), session.Query{})
		expectError(t, err, punch.ErrBudgetSpent)
		time.Sleep(2 * time.Second)
		mustGet(later.List(t.Context(), session.Query{}))
	})
}

func TestSpentGameBudgetLeavesListsWorking(t *testing.T) {
	runScenario(t, 1, func(t *testing.T, w world) {
		tracker := w.restartWithBudget()
		expectError(t, tracker.Charge(time.Now(), netip.MustParseAddr("192.0.2.1"), 100e9), quota.ErrSpent)
		mustGet(w.newPlayer().client.List(t.Context(), session.Query{}))
	})
}
