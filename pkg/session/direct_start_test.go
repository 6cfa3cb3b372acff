package session_test

import (
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/pkg/natsim"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

// formGame has a host and three players behind NATs of kind start to play. It returns
// as soon as the last player has received a message from the host.
func (w world) formGame(kind natsim.Kind, beforeJoin func(host, joiner *player)) gameList {
	host := w.newPlayer(kind).mustHost(session.Options{})
	games := gameList{startSequenceGame(host, frame, nil)}
	for range 3 {
		joiner := w.newPlayer(kind)
		beforeJoin(host, joiner)
		games = append(games, startSequenceGame(joiner.mustJoin(host.Code(), session.Options{}), frame, nil))
	}
	last, joinedAt := games[3], time.Now()
	for hasReceived := false; !hasReceived; time.Sleep(time.Millisecond) {
		last.withLock(func() { hasReceived = !last.lastReceived.IsZero() })
		if time.Since(joinedAt) > 400*time.Millisecond {
			w.T.Fatal("the last player has no message from the host 400 ms after it joined")
		}
	}
	return games
}

func TestSessionWithDirectPathsForwardsNothingThroughServer(t *testing.T) {
	runScenario(t, 1, func(t *testing.T, w world) {
		var forwardedCount atomic.Int64
		defer w.Tap(func(d natsim.Datagram) {
			if header, err := wire.ParseHeader(d.Data); err == nil && header.Link.IsPeer() && d.To.Addr() == w.Machine.Addr() {
				forwardedCount.Add(1)
			}
		})()
		w.formGame(natsim.PortRestricted, func(_, _ *player) {}).expectAllApplied(t)
		if count := forwardedCount.Load(); count != 0 {
			t.Errorf("the server was sent %d packets to forward; expected none", count)
		}
	})
}

func TestSessionStartsWhenOnlyHostsDirectPacketsArrive(t *testing.T) {
	runScenario(t, 1, func(t *testing.T, w world) {
		w.formGame(natsim.PortRestricted, func(host, joiner *player) {
			w.PartitionOneWay(joiner.machine.Site(), host.machine.Site())
		}).expectAllApplied(t)
	})
}

func TestMigrationRightAfterSessionForms(t *testing.T) {
	endings := []struct {
		name    string
		endHost func(*sequenceGame)
		limit   time.Duration
	}{
		{"crash", (*sequenceGame).simulateCrash, 650 * time.Millisecond},
		{"leave", func(g *sequenceGame) { go g.Close() }, 200 * time.Millisecond},
	}
	for _, ending := range endings {
		for _, kind := range []natsim.Kind{natsim.PortRestricted, natsim.Random} {
			for _, delay := range []time.Duration{0, 100 * time.Millisecond} {
				t.Run(fmt.Sprint(ending.name, " ", kind, " ", delay), func(t *testing.T) {
					runScenario(t, 1, func(t *testing.T, w world) {
						games := w.formGame(kind, func(_, _ *player) {})
						time.Sleep(delay)
						ending.endHost(games.takeHost(t))
						games.expectGap(t, ending.limit)
						games.findHost(t)
					})
				})
			}
		}
	}
}
