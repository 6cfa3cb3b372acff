package session_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/punchtest"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

// startTestRound returns four players on two teams in a round, with no unread events.
func startTestRound(t *testing.T, w *punchtest.World, options session.Options) []*player {
	t.Helper()
	options.Teams, options.AutoBalance = redAndBlue, true
	players := newTestGroup(t, w, 4, options)
	mustSucceed(players[0].Start())
	time.Sleep(propagationDelay)
	for _, p := range players {
		p.drainEvents()
	}
	return players
}

// expectFullParticipation checks that returned is on team, exchanges messages with host, and has its vote counted.
func expectFullParticipation(t *testing.T, players []*player, returned *player, team string) {
	t.Helper()
	host := players[slices.IndexFunc(players, func(p *player) bool { return p.Me() == returned.Host() })]
	if member := host.getMember(returned.Me()); member.Team != team || member.Away {
		t.Fatalf("the host sees %+v; expected a present member of team %q", member, team)
	}
	host.drainEvents()
	returned.drainEvents()
	mustSucceed(returned.SendToHost([]byte("up"), punch.Reliable))
	mustSucceed(host.SendToAll([]byte("down"), punch.Reliable))
	time.Sleep(propagationDelay)
	if actual := host.readMessages() + " " + returned.readMessages(); actual != fmt.Sprintf("%d:up %d:down", returned.Me(), host.Me()) {
		t.Errorf("the host and the returned member received %q", actual)
	}
	for _, p := range players {
		mustSucceed(p.ReportOutcome("draw"))
	}
	if result := waitForEvent[session.Decided](returned).Result; len(result.Absent) != 0 || result.Outcome != "draw" {
		t.Errorf("the result is %+v; expected every vote", result)
	}
}

func TestOthersLearnOfRestartThatIsFasterThanFailureDetection(t *testing.T) {
	runScenario(t, 1, func(t *testing.T, w world) {
		players := w.newGroup(3, session.Options{})
		crashed := players[2]
		mustSucceed(crashed.SetReady(true))
		for _, p := range players[:2] {
			if changed := waitForEvent[session.MemberChanged](p); changed.Restarted {
				t.Errorf("member %d got %+v without a restart", p.Me(), changed)
			}
		}
		crashed.blockTraffic()
		mustSucceed(crashed.SendToAll([]byte("cut off"), punch.Reliable))
		w.newPlayerOn(w.Home(), crashed.identity).mustJoin(crashed.Code(), session.Options{})
		time.Sleep(propagationDelay)
		for _, p := range players[:2] {
			if changes := filterEvents[session.MemberChanged](p.drainEvents()); len(changes) != 1 || !changes[0].Restarted {
				t.Errorf("member %d got %+v; expected one change with Restarted", p.Me(), changes)
			}
		}
	})
}

func TestRosterMemberReturnsByItselfAfterItsSlotExpired(t *testing.T) {
	cases := map[string]struct {
		index          int
		slotHold       time.Duration
		outage         time.Duration
		restartsServer bool
	}{
		"member":              {index: 3, outage: time.Minute},
		"standby":             {index: 1, outage: time.Minute},
		"host":                {index: 0, outage: time.Minute},
		"server restart":      {index: 3, outage: time.Minute, restartsServer: true},
		"links not timed out": {index: 3, slotHold: time.Second, outage: 8 * time.Second},
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			punchtest.Run(t, func(t *testing.T, w *punchtest.World) {
				players := startTestRound(t, w, session.Options{SeatHold: c.slotHold, PlayerName: "name"})
				offline, observer := players[c.index], players[2]
				before := observer.getMember(offline.Me())
				restore := offline.blockTraffic()
				time.Sleep(c.outage)
				expectError(t, waitForEvent[session.MemberLeft](observer).Err, session.ErrDropped)
				if c.restartsServer {
					w.Server.Restart()
					time.Sleep(20 * time.Second)
				}
				restore()
				waitForEvent[session.Reconnected](offline)
				if after := waitForEvent[session.MemberJoined](observer).Member; after.ID != before.ID || after.Name != "name" {
					t.Fatalf("member %+v returned as %+v", before, after)
				}
				time.Sleep(2 * time.Second)
				expectFullParticipation(t, players, offline, before.Team)
			})
		})
	}
}

func TestRosterMemberReturnsByJoinWithSameKey(t *testing.T) {
	punchtest.Run(t, func(t *testing.T, w *punchtest.World) {
		players := startTestRound(t, w, session.Options{})
		before := players[0].getMember(players[1].Me())
		players[1].blockTraffic()
		time.Sleep(time.Minute)
		expectError(t, newTestPlayer(t, w, punch.Config{}).tryJoin(players[0].Code(), session.Options{}), session.ErrInProgress)
		players[1] = newTestPlayer(t, w, punch.Config{Identity: players[1].identity}).mustJoin(players[0].Code(), session.Options{})
		time.Sleep(propagationDelay)
		expectFullParticipation(t, players, players[1], before.Team)
	})
}

func TestRosterMemberReturnsByJoinWithSameSubject(t *testing.T) {
	punchtest.Run(t, func(t *testing.T, w *punchtest.World) {
		w.Server.RequireTokens()
		signIn := func(subject string) *player {
			return newTestPlayer(t, w, punch.Config{Token: punchtest.Token(subject, time.Hour)})
		}
		host := signIn("host").mustHost(session.Options{Teams: redAndBlue, AutoBalance: true, HostChoice: session.BySeniority})
		guest := signIn("guest").mustJoin(host.Code(), session.Options{})
		mustSucceed(host.Start())
		waitForEvent[session.Started](guest)
		mustSucceed(guest.Close())
		guest = signIn("guest").mustJoin(host.Code(), session.Options{})
		time.Sleep(propagationDelay)
		expectFullParticipation(t, []*player{host, guest}, guest, "blue")
	})
}

func TestRosterMemberCannotReturnIfExpelledOrReplaced(t *testing.T) {
	cases := map[string]struct {
		exclude  func(t *testing.T, w *punchtest.World, host *player, id session.MemberID)
		expected error
	}{
		"kicked": {func(_ *testing.T, _ *punchtest.World, host *player, id session.MemberID) {
			mustSucceed(host.Kick(id, ""))
		}, session.ErrInProgress},
		"banned": {func(_ *testing.T, _ *punchtest.World, host *player, id session.MemberID) {
			mustSucceed(host.Ban(id, ""))
		}, session.ErrBanned},
		"slot taken": {func(t *testing.T, w *punchtest.World, host *player, _ session.MemberID) {
			mustSucceed(host.SetLateJoins(true))
			time.Sleep(40 * time.Second)
			newTestPlayer(t, w, punch.Config{}).mustJoin(host.Code(), session.Options{})
		}, punch.ErrSessionFull},
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			punchtest.Run(t, func(t *testing.T, w *punchtest.World) {
				players := startTestRound(t, w, session.Options{MaxPlayers: 4})
				host, offline := players[0], players[3]
				restore := offline.blockTraffic()
				c.exclude(t, w, host, offline.Me())
				time.Sleep(50 * time.Second)
				restore()
				expectError(t, waitForEvent[session.Ended](offline).Err, session.ErrDropped)
				expectError(t, offline.tryJoin(host.Code(), session.Options{}), c.expected)
			})
		})
	}
}
