package session_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/pkg/punchtest"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

func TestRepeatedCommandKeepsItsFirstResult(t *testing.T) {
	for _, restartsServer := range []bool{false, true} {
		t.Run(fmt.Sprint("restart ", restartsServer), func(t *testing.T) {
			punchtest.Run(t, func(t *testing.T, w *punchtest.World) {
				players := newTestGroup(t, w, 4, session.Options{})
				host := players[0]
				restore := w.PartitionOneWay(w.ServerSite, host.machine.Site())
				players[2].Leave()
				time.Sleep(150 * time.Millisecond)
				mustSucceed(host.Kick(players[2].Me(), "has already left"))
				mustSucceed(host.Kick(players[3].Me(), "succeeds"))
				expectError(t, waitForEvent[session.Ended](players[3]).Err, session.ErrKicked)
				time.Sleep(propagationDelay)
				if restartsServer {
					w.Server.Restart()
				}
				restoreUplink := w.PartitionOneWay(host.machine.Site(), w.ServerSite)
				time.Sleep(2 * time.Minute) // the host's lease expires
				restoreUplink()
				restore()
				time.Sleep(40 * time.Second)
				rejections := filterEvents[session.Rejected](host.drainEvents())
				if len(rejections) != 1 || len(host.Members()) != 2 {
					t.Fatalf("rejections are %v with %d members; expected 1 with 2", rejections, len(host.Members()))
				}
				expectError(t, rejections[0].Err, session.ErrNotAllowed)
			})
		})
	}
}
