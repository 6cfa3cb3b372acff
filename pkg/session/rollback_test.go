package session_test

import (
	"slices"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/testing/testenv"
	"github.com/punchthrough-net/punchthrough/pkg/natsim"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

// newGroupWithStateOnStandbys returns a host, its two standbys and two more members, which have each discarded a message that a snapshot covers.
func (w world) newGroupWithStateOnStandbys() []*player {
	players := w.newGroup(5, bySeniority)
	for _, p := range players[3:] {
		mustSucceed(p.SendToHost([]byte("covered"), punch.Reliable))
	}
	time.Sleep(propagationDelay)
	players[0].drainEvents()
	mustSucceed(players[0].PublishState([]byte("latest")))
	time.Sleep(propagationDelay)
	return players
}

func TestNewHostGetsMessagesLostBeforeLaterMessages(t *testing.T) {
	for seed := range uint64(8) {
		runScenario(t, seed, func(t *testing.T, w world) {
			players := w.newGroupWithStateOnStandbys()
			host, sender := players[3], players[4]
			for _, p := range players[:3] {
				p.blockTraffic()
			}
			waitForEvent[session.HostChanged](sender)
			// Each channel has its own packets, so their losses are independent.
			const channels = 8
			for i := range uint8(channels) {
				mustSucceed(sender.SendToHost(make([]byte, 1000), punch.Reliable.Numbered(i)))
			}
			sender.machine.Site().SetConditions(natsim.Conditions{Delay: 20 * time.Millisecond, Jitter: 20 * time.Millisecond, Loss: 0.2})
			time.Sleep(20 * time.Second)

			events := host.drainEvents()
			told := slices.IndexFunc(events, func(e session.Event) bool {
				lost, ok := e.(session.MessagesLost)
				return ok && lost.From == sender.Me()
			})
			if after := len(filterEvents[session.Message](events[max(told, 0):])); told < 0 || after != channels {
				t.Errorf("MessagesLost was event %d, and %d of %d messages came after it", told, after, channels)
			}
		})
	}
}

func TestLateStandbyStillProvidesItsSnapshot(t *testing.T) {
	runScenario(t, 1, func(t *testing.T, w world) {
		players := w.newGroupWithStateOnStandbys()
		players[0].blockTraffic()
		heals := []func(){players[1].blockTraffic(), players[2].blockTraffic()}
		time.Sleep(1500 * time.Millisecond) // past the timeout and the confirmation round
		for _, restore := range heals {
			restore()
		}
		if host := waitForEvent[session.HostChanged](players[3]).Host; host != players[1].Me() && host != players[2].Me() {
			t.Errorf("member %d hosts, who has no snapshot", host)
		}
	})
}

// A later report might never arrive: a migration drops what the old host had in flight.
func TestMemberGetsMessagesLostBeforeLaterMessages(t *testing.T) {
	for seed := range testenv.SizeForRace[uint64](8, 1) {
		runScenario(t, seed, func(t *testing.T, w world) {
			players := w.newGroup(3, session.Options{SeatHold: 5 * time.Minute})
			speaker, listener := players[1], players[2]
			restore := listener.blockTraffic()
			speaker.overflowQueues(players[0])
			restore()
			listener.machine.Site().SetConditions(natsim.Conditions{Delay: 20 * time.Millisecond, Jitter: 20 * time.Millisecond, Loss: 0.2})

			for told, deadline := false, time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
				mustSucceed(speaker.SendToAll(make([]byte, 1000), punch.Reliable))
				for _, event := range listener.drainEvents() {
					switch event.(type) {
					case session.MessagesLost:
						told = true
					case session.Message:
						if !told {
							t.Error("a message came before MessagesLost")
						}
						return
					}
				}
			}
			t.Error("the listener received nothing again")
		})
	}
}

func TestStaleCopyCannotClaimLaterRevision(t *testing.T) {
	runScenario(t, 1, func(t *testing.T, w world) {
		players := w.newGroup(3, session.Options{})
		offer := players[0].SaveCopy()
		mustSucceed(players[0].HandOver(players[1].Me()))
		time.Sleep(propagationDelay)
		players[2].drainEvents()
		offer()
		time.Sleep(propagationDelay)
		if changes := filterEvents[session.HostChanged](players[2].drainEvents()); len(changes) != 0 {
			t.Errorf("the host changed: %+v", changes)
		}
	})
}

func TestServerRestartKeepsBanAndJoinThatHostMissed(t *testing.T) {
	runScenario(t, 1, func(t *testing.T, w world) {
		players := w.newGroup(3, session.Options{HostTimeout: time.Minute, SeatHold: 5 * time.Minute})
		host, pest := players[0], players[2]
		healHost := host.blockTraffic()
		late := w.newPlayer().mustJoin(host.Code(), session.Options{})
		time.Sleep(propagationDelay)
		w.StopServer()
		heals := []func(){players[1].blockTraffic(), pest.blockTraffic(), late.blockTraffic()}
		healHost()
		w.StartServer()
		mustSucceed(host.Ban(pest.Me(), "cheating"))
		waitForEvent[session.MemberLeft](host)
		for _, restore := range heals {
			restore()
		}
		time.Sleep(time.Minute)
		if _, seated := host.Member(late.Me()); !seated || late.Err() != nil {
			t.Errorf("the late joiner has no slot: %v", late.Err())
		}
		expectError(t, pest.tryJoin(host.Code(), session.Options{}), session.ErrBanned)
	})
}
