package session_test

import (
	"errors"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/pkg/session"
)

func TestMemberThatWasOfflineLearnsWhyAnotherIsGone(t *testing.T) {
	for _, test := range []struct {
		expected error
		depart   func(host, member *player)
	}{
		{session.ErrLeft, func(_, member *player) { member.Leave() }},
		{session.ErrKicked, func(host, member *player) { mustSucceed(host.Kick(member.Me(), "idle")) }},
		{session.ErrBanned, func(host, member *player) { mustSucceed(host.Ban(member.Me(), "idle")) }},
		{session.ErrDropped, func(_, member *player) { member.blockTraffic() }},
	} {
		t.Run(test.expected.Error(), func(t *testing.T) {
			runScenario(t, 1, func(t *testing.T, w world) {
				players := w.newGroup(5, session.Options{SeatHold: 90 * time.Second})
				observer := players[4]
				if errors.Is(test.expected, session.ErrDropped) {
					test.depart(players[0], players[3])
					time.Sleep(time.Minute) // its slot expires first, during the observer's outage
				}
				restore := observer.blockTraffic()
				test.depart(players[0], players[3])
				time.Sleep(time.Minute)
				restore()
				expectError(t, waitForEvent[session.MemberLeft](observer).Err, test.expected)
			})
		})
	}
}
