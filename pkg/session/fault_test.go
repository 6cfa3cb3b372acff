package session_test

import (
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/pkg/natsim"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

var bySeniority = session.Options{HostChoice: session.BySeniority}

func TestLeavingMembersLastMessagesAreForwarded(t *testing.T) {
	runScenario(t, 1, func(t *testing.T, w world) {
		host := w.newPlayer().mustHost(session.Options{})
		leaver, other := w.newPlayer().mustJoin(host.Code(), session.Options{}), w.newPlayer().mustJoin(host.Code(), session.Options{})
		time.Sleep(propagationDelay)
		// This is more than the host forwards at once.
		const count = 35
		for range count {
			for leaver.SendTo(other.Me(), make([]byte, 100_000), punch.Reliable) != nil {
				time.Sleep(frame)
			}
		}
		mustSucceed(leaver.Close())
		time.Sleep(5 * time.Second)
		if got := len(filterEvents[session.Message](other.drainEvents())); got != count {
			t.Errorf("%d of %d arrived", got, count)
		}
	})
}

func TestCloseDoesNotWaitForDepartedMember(t *testing.T) {
	runScenario(t, 1, func(t *testing.T, w world) {
		players := w.newGroup(2, session.Options{})
		players[1].blockTraffic()
		mustSucceed(players[0].Kick(players[1].Me(), ""))
		waitForEvent[session.MemberLeft](players[0])
		start := time.Now()
		mustSucceed(players[0].client.Close())
		if time.Since(start) > propagationDelay {
			t.Errorf("it took %v", time.Since(start))
		}
	})
}

func TestFloodThatSaturatesSharedUplinkKicksNoMember(t *testing.T) {
	runScenario(t, 1, func(t *testing.T, w world) {
		host, testLAN := w.newPlayer().mustHost(session.Options{HostTimeout: time.Minute}), w.Site()
		players := []*player{host, w.newPlayer().mustJoin(host.Code(), session.Options{})}
		for range 4 {
			players = append(players, w.newPlayerOn(testLAN.Host(), punch.NewIdentity()).mustJoin(host.Code(), session.Options{}))
		}
		testLAN.SetConditions(natsim.Conditions{BitsPerSecond: 4.5e6})
		for range 300 {
			for range 3 {
				_ = players[1].SendToAll(make([]byte, 100_000), punch.Reliable)
			}
			for _, p := range players {
				p.drainEvents()
			}
			time.Sleep(100 * time.Millisecond)
		}
		for _, p := range players {
			if err := p.Err(); err != nil {
				t.Errorf("member %d: %v", p.Me(), err)
			}
		}
	})
}

func TestSlowMemberThatCannotBeKickedSeesNoUnreportedGap(t *testing.T) {
	runScenario(t, 1, func(t *testing.T, w world) {
		host := w.newPlayer().mustHost(session.Options{HostTimeout: time.Minute})
		slow, quick := w.newPlayer().mustJoin(host.Code(), session.Options{}), w.newPlayer().mustJoin(host.Code(), session.Options{})
		time.Sleep(propagationDelay)
		w.StopServer()
		slow.machine.Site().SetConditions(natsim.Conditions{BitsPerSecond: 1e5})
		for n := range byte(13) {
			mustSucceed(host.SendToAll(append(make([]byte, 1_000_000), n), punch.Reliable))
			waitForEvent[session.Message](quick)
		}
		slow.machine.Site().SetConditions(natsim.Conditions{})
		time.Sleep(10 * time.Second)
		mustSucceed(host.SendToAll([]byte{13}, punch.Reliable))
		time.Sleep(propagationDelay)
		for i, m := range filterEvents[session.Message](slow.drainEvents()) {
			if n := m.Data[len(m.Data)-1]; int(n) != i {
				t.Fatalf("message %d came in place of %d", n, i)
			}
		}
		w.StartServer()
		expectError(t, waitForEvent[session.Ended](slow).Err, session.ErrKicked, "too slow")
	})
}

func TestLeavingMembersRetransmissionIsDeduplicated(t *testing.T) {
	runScenario(t, 1, func(t *testing.T, w world) {
		players := w.newGroup(5, bySeniority)
		leaver, behind := players[3], players[4]
		mustSucceed(leaver.SendToAll([]byte("once"), punch.Reliable))
		time.Sleep(propagationDelay)
		// It will learn of the migration and the leaving together, before it reads the new host's messages.
		restore := w.Partition(behind.machine.Site(), w.Machine.Site())
		players[0].blockTraffic()
		waitForEvent[session.HostChanged](leaver)
		time.Sleep(propagationDelay)
		mustSucceed(leaver.Close())
		time.Sleep(11 * time.Second)
		restore()
		time.Sleep(10 * time.Second)
		if got := behind.readMessages(); got != "4:once" {
			t.Errorf("it received %q", got)
		}
	})
}

func TestMigrationLeaksNoTeamMessages(t *testing.T) {
	runScenario(t, 1, func(t *testing.T, w world) {
		players := w.newGroup(4, session.Options{Teams: redAndBlue, HostChoice: session.BySeniority})
		red, turncoat := players[2], players[3]
		mustSucceed(red.SetTeam("red"))
		time.Sleep(propagationDelay)
		mustSucceed(red.SendToTeam("red", []byte("the plan"), punch.Reliable))
		time.Sleep(propagationDelay)
		mustSucceed(turncoat.SetTeam("red"))
		time.Sleep(propagationDelay)
		players[0].blockTraffic()
		mustSucceed(red.SendToTeam("red", []byte("welcome"), punch.Reliable))
		time.Sleep(2 * time.Second)
		if got := turncoat.readMessages(); got != "3:welcome" {
			t.Errorf("the newcomer to the team received %q", got)
		}
	})
}

func TestJoinerGetsNewSnapshotAfterHostCrash(t *testing.T) {
	runScenario(t, 1, func(t *testing.T, w world) {
		players := w.newGroup(3, bySeniority)
		host, joiner := players[0], w.newPlayer()
		mustSucceed(host.PublishState([]byte("first")))
		restore := w.Partition(host.machine.Site(), joiner.machine.Site())
		joiner.machine.Site().SetConditions(natsim.Conditions{Delay: 200 * time.Millisecond})
		joiner.Session = joiner.client.StartJoin(host.Code(), session.Options{})
		waitForEvent[session.MemberJoined](host)
		mustSucceed(host.PublishState([]byte("second")))
		time.Sleep(100 * time.Millisecond)
		host.blockTraffic()
		restore()
		if state := waitForEvent[session.Snapshot](joiner).State; string(state) != "second" {
			t.Errorf("the joiner got %q", state)
		}
	})
}

func TestMeshDeliversMessageSentDuringLongOutage(t *testing.T) {
	runScenario(t, 1, func(t *testing.T, w world) {
		players := w.newGroup(3, session.Options{Mesh: true, SeatHold: time.Hour})
		restore := players[2].blockTraffic()
		mustSucceed(players[2].SendToAll([]byte("late"), punch.Reliable))
		time.Sleep(2 * time.Minute)
		restore()
		time.Sleep(30 * time.Second)
		expectLog(t, players[1], "3:late")
	})
}

func TestReplacedHostEndsWhenSessionIsGone(t *testing.T) {
	runScenario(t, 1, func(t *testing.T, w world) {
		players := w.newGroup(2, bySeniority)
		restore := players[0].blockTraffic()
		waitForEvent[session.HostChanged](players[1])
		players[1].blockTraffic()
		time.Sleep(15 * time.Second)
		restore()
		expectError(t, waitForEvent[session.Ended](players[0]).Err, session.ErrDropped)
	})
}

func TestRestoredSessionReusesNoMemberID(t *testing.T) {
	runScenario(t, 1, func(t *testing.T, w world) {
		players := w.newGroup(2, session.Options{SeatHold: time.Hour, HostTimeout: time.Minute})
		host, stale := players[0], players[1]
		restore := w.Partition(stale.machine.Site(), w.Machine.Site())
		unseen := w.newPlayer().mustJoin(host.Code(), session.Options{})
		time.Sleep(propagationDelay)
		w.StopServer()
		w.Partition(host.machine.Site(), w.Machine.Site())
		w.Partition(unseen.machine.Site(), w.Machine.Site())
		w.StartServer()
		restore()
		time.Sleep(10 * time.Second)
		if late := w.newPlayer().mustJoin(host.Code(), session.Options{}); late.Me() == unseen.Me() {
			t.Errorf("two players are member %d", late.Me())
		}
	})
}

func TestKickingVotersDoesNotChangeOutcome(t *testing.T) {
	runScenario(t, 1, func(t *testing.T, w world) {
		players := w.newGroup(3, bySeniority)
		host := players[0]
		mustSucceed(host.Start())
		waitForEvent[session.Started](host)
		mustSucceed(host.Kick(players[1].Me(), ""))
		mustSucceed(host.Kick(players[2].Me(), ""))
		mustSucceed(host.ReportOutcome("the host won"))
		if result := waitForEvent[session.Decided](host).Result; !result.Disputed {
			t.Errorf("the server signed %q", result.Outcome)
		}
	})
}
