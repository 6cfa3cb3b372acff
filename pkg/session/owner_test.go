package session_test

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/pkg/natsim"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

// newHandedOverGroup is newGroup, after which the second player hosts.
func (w world) newHandedOverGroup(size int, options session.Options) []*player {
	options.HostChoice = session.ByScore // equal scores keep the host at a start
	players := w.newGroup(size, options)
	mustSucceed(players[0].HandOver(players[1].Me()))
	time.Sleep(3 * time.Second)
	for _, p := range players {
		p.drainEvents()
	}
	return players
}

func expectOwner(t *testing.T, expected *player, players ...*player) {
	t.Helper()
	for _, p := range players {
		if p.Err() != nil || p.Owner() != expected.Me() || p.IsOwner() != (p == expected) {
			t.Fatalf("member %d has owner %d and error %v; expected owner %d", p.Me(), p.Owner(), p.Err(), expected.Me())
		}
	}
}

func TestOwnerKeepsModerationAfterHandoverAndServerRestart(t *testing.T) {
	runScenario(t, 1, func(t *testing.T, w world) {
		players := w.newHandedOverGroup(4, session.Options{})
		owner, host, guest := players[0], players[1], players[2]
		w.StopServer()
		w.StartServer()
		time.Sleep(15 * time.Second)
		expectOwner(t, owner, players...)
		for _, err := range []error{
			host.Kick(guest.Me(), ""), host.Ban(owner.Me(), ""), host.Unban(punch.Key{}), host.SetPassword("x"),
			host.SetPublic(true), host.SetMaxPlayers(4), host.TransferOwnership(host.Me()),
		} {
			expectError(t, err, session.ErrNotOwner, "owner")
		}
		mustSucceed(errors.Join(host.SetProperty("map", "dust"), owner.SetPassword("x"), owner.Ban(guest.Me(), ""), owner.Start()))
		waitForEvent[session.Started](host)
		expectError(t, waitForEvent[session.Ended](guest).Err, session.ErrBanned)
		if info := host.Info(); !info.HasPassword || info.Properties["map"] != "dust" {
			t.Errorf("the session is %+v", info)
		}
	})
}

func TestOwnerBansHostAndSessionMigrates(t *testing.T) {
	runScenario(t, 1, func(t *testing.T, w world) {
		players := w.newHandedOverGroup(3, session.Options{})
		mustSucceed(players[1].PublishState([]byte("state")))
		time.Sleep(propagationDelay)
		mustSucceed(players[0].Ban(players[1].Me(), ""))
		var states []string
		for _, p := range []*player{players[0], players[2]} {
			states = append(states, string(waitForEvent[session.HostChanged](p).State))
		}
		expectError(t, waitForEvent[session.Ended](players[1]).Err, session.ErrBanned)
		if !slices.Contains(states, "state") {
			t.Errorf("the states are %q; expected the snapshot at the new host", states)
		}
	})
}

func TestOwnershipWaitsForAwayOwnerUntilSeatHoldEnds(t *testing.T) {
	runScenario(t, 1, func(t *testing.T, w world) {
		players := w.newGroup(4, session.Options{HostChoice: session.BySeniority})
		owner, host := players[0], players[1]
		restore := owner.blockTraffic()
		waitForEvent[session.HostChanged](host)
		expectError(t, host.Ban(owner.Me(), ""), session.ErrNotOwner)
		restore()
		time.Sleep(40 * time.Second)
		expectOwner(t, owner, players...)

		defer owner.blockTraffic()()
		if changed := waitForEvent[session.OwnerChanged](players[2]); changed.Owner != host.Me() {
			t.Fatalf("member %d inherited the session; expected the host", changed.Owner)
		}
		time.Sleep(propagationDelay)
		mustSucceed(host.HandOver(players[2].Me()))
		waitForEvent[session.HostChanged](players[2])
		expectOwner(t, host, players[1:]...)
	})
}

func TestOwnerDroppedFromRoundRegainsOwnership(t *testing.T) {
	runScenario(t, 1, func(t *testing.T, w world) {
		players := w.newHandedOverGroup(3, session.Options{SeatHold: time.Second})
		mustSucceed(players[0].Start())
		time.Sleep(propagationDelay)
		restore := players[0].blockTraffic()
		time.Sleep(10 * time.Second)
		expectOwner(t, players[1], players[1:]...)
		restore()
		time.Sleep(20 * time.Second)
		expectOwner(t, players[0], players...)
	})
}

func TestNextHostInheritsFromOwnerThatLeaves(t *testing.T) {
	runScenario(t, 1, func(t *testing.T, w world) {
		players := w.newGroup(3, session.Options{HostChoice: session.BySeniority})
		players[0].Leave()
		waitForEvent[session.OwnerChanged](players[1])
		mustSucceed(players[1].Kick(players[2].Me(), ""))
		expectError(t, waitForEvent[session.Ended](players[2]).Err, session.ErrKicked)
	})
}

func TestHostOwnsMovesOwnershipWithHost(t *testing.T) {
	runScenario(t, 1, func(t *testing.T, w world) {
		players := w.newHandedOverGroup(3, session.Options{HostOwns: true})
		expectOwner(t, players[1], players...)
		expectError(t, players[0].SetPassword("x"), session.ErrNotHost)
		expectError(t, players[1].TransferOwnership(players[0].Me()), session.ErrNotAllowed, "whoever hosts")
	})
}

func TestHeadlessHostKeepsModerationAfterTransfer(t *testing.T) {
	runScenario(t, 1, func(t *testing.T, w world) {
		players := w.newGroup(3, session.Options{Headless: true})
		server, leader := players[0], players[1]
		mustSucceed(server.TransferOwnership(leader.Me()))
		time.Sleep(propagationDelay)
		expectOwner(t, leader, players...)
		expectError(t, leader.Kick(server.Me(), ""), session.ErrNotAllowed, "headless")
		mustSucceed(server.Ban(leader.Me(), ""))
		time.Sleep(propagationDelay)
		expectOwner(t, server, server, players[2])
	})
}

func TestStaleCopyDoesNotLetFormerOwnerBan(t *testing.T) {
	runScenario(t, 1, func(t *testing.T, w world) {
		players := w.newGroup(3, session.Options{Headless: true, OnHostLoss: session.Wait, SeatHold: time.Hour})
		server, former, owner := players[0], players[1], players[2]
		isolate := func(p *player) func() { return w.Partition(p.machine.Site(), w.Machine.Site()) }
		mustSucceed(server.TransferOwnership(former.Me()))
		time.Sleep(propagationDelay)
		healFormer := isolate(former)
		mustSucceed(server.TransferOwnership(owner.Me()))
		time.Sleep(propagationDelay)

		// The former owner restores the session long before the others return.
		w.StopServer()
		healServer, healOwner := isolate(server), isolate(owner)
		w.StartServer()
		healFormer()
		time.Sleep(20 * time.Second)
		mustSucceed(former.Ban(owner.Me(), ""))
		waitForEvent[session.MemberLeft](former)
		healServer()
		healOwner()
		time.Sleep(20 * time.Second)
		expectOwner(t, owner, players...)
	})
}

func TestOwnersOperationFollowsMessagesThatHostForwards(t *testing.T) {
	operations := map[string]func(owner, slow *player) error{
		"Start": func(owner, _ *player) error { return owner.Start() },
		"Kick":  func(owner, slow *player) error { return owner.Kick(slow.Me(), "") },
		"End":   func(owner, _ *player) error { return owner.End("") },
	}
	for name, operation := range operations {
		t.Run(name, func(t *testing.T) {
			runScenario(t, 1, func(t *testing.T, w world) {
				players := w.newHandedOverGroup(3, session.Options{})
				owner, slow := players[0], players[2]
				slow.machine.Site().SetDownlinkConditions(natsim.Conditions{BitsPerSecond: 400_000})
				mustSucceed(owner.SendToAll(make([]byte, 200_000), punch.Reliable))
				mustSucceed(operation(owner, slow))
				time.Sleep(10 * time.Second)
				events := slow.drainEvents()
				if len(events) < 2 || len(filterEvents[session.Message](events[:1])) != 1 {
					t.Errorf("the events are %.300v; expected the message, then the operation", events)
				}
			})
		})
	}
}

func TestMemberThatFallsBehindHostThatIsNotOwnerStaysAndIsToldOfItsLoss(t *testing.T) {
	for _, slowIndex := range []int{0, 2} {
		runScenario(t, 1, func(t *testing.T, w world) {
			players := w.newHandedOverGroup(3, session.Options{})
			host, slow := players[1], players[slowIndex]
			slow.machine.Site().SetDownlinkConditions(natsim.Conditions{BitsPerSecond: 1_000_000})
			for range 200 {
				_ = host.SendToAll(make([]byte, 60_000), punch.Reliable) // it may be busy
				time.Sleep(50 * time.Millisecond)
				players[2-slowIndex].drainEvents()
			}
			slow.machine.Site().SetDownlinkConditions(natsim.Conditions{})
			mustSucceed(host.SendToAll([]byte("last"), punch.Reliable))
			time.Sleep(15 * time.Second)
			events := slow.drainEvents()
			messages, lossCount := filterEvents[session.Message](events), len(filterEvents[session.MessagesLost](events))
			if slow.Err() != nil || lossCount == 0 || string(messages[len(messages)-1].Data) != "last" {
				t.Errorf("member %d has error %v and %d MessagesLost; expected it to stay, learn of its loss and get the last message", slow.Me(), slow.Err(), lossCount)
			}
		})
	}
}
