package session_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

func TestLeaveNowNeedsNoResponse(t *testing.T) {
	for _, leaverIndex := range []int{0, 3} {
		for _, mesh := range []bool{false, true} {
			for _, test := range []struct {
				name        string
				messageSize int
				sendToLeave time.Duration
				isDelivered bool
				// isAcknowledged says that the leaver knows of the delivery.
				isAcknowledged bool
			}{
				{"after a delivered message", 10, 400 * time.Millisecond, true, true},
				{"just after a message", 10, 0, true, false},
				{"during a long message", 500_000, 0, false, false},
			} {
				t.Run(fmt.Sprintf("%s, member %d, mesh %v", test.name, leaverIndex+1, mesh), func(t *testing.T) {
					runScenario(t, 1, func(t *testing.T, w world) {
						players := w.newGroup(4, session.Options{Mesh: mesh})
						leaver := players[leaverIndex]
						leaverID := leaver.Me()
						mustSucceed(leaver.SendToAll(padLabel("last", test.messageSize), punch.Reliable))
						time.Sleep(test.sendToLeave)
						if leaver.IsHost() {
							mustSucceed(leaver.PublishState([]byte("unacknowledged")))
						}
						leaver.LeaveNow()
						time.Sleep(time.Millisecond) // the packet leaves the site
						leaver.blockTraffic()

						time.Sleep(500 * time.Millisecond) // less than any timeout
						events := players[1].drainEvents()
						departures := filterEvents[session.MemberLeft](events)
						if len(departures) != 1 || departures[0].Member.ID != leaverID {
							t.Fatalf("events = %v, expected one MemberLeft for member %d", events, leaverID)
						}
						reason := departures[0].Err
						expectError(t, reason, session.ErrLeft)
						if errors.Is(reason, session.ErrDropped) || errors.Is(reason, punch.ErrUndelivered) == test.isAcknowledged {
							t.Errorf("the reason is %v; expected ErrUndelivered only for an unacknowledged message, and no ErrDropped", reason)
						}
						if count := len(filterEvents[session.Message](events)); (count == 1) != test.isDelivered {
							t.Errorf("%d messages arrived, and the reason is %v", count, reason)
						}
						if hasMigrated := len(filterEvents[session.HostChanged](events)) == 1; hasMigrated != (leaverIndex == 0) {
							t.Errorf("events = %v, expected HostChanged only if the host has left", events)
						}
					})
				})
			}
		}
	}
}
