package cluster

import (
	"fmt"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

func TestExpulsionsInBothCopiesSurviveMerge(t *testing.T) {
	verbs := map[string]func(*session.Session, session.MemberID, string) error{"kick": (*session.Session).Kick, "ban": (*session.Session).Ban}
	for name, expel := range verbs {
		for _, lag := range []time.Duration{-time.Second, 0, time.Second} {
			t.Run(fmt.Sprint(name, " with the restored copy later by ", lag), func(t *testing.T) {
				runOnFakeTime(t, func(t *testing.T, s *testCluster) {
					f := s.forkSession(func(f forkedSession) { f.handOver(t, f.members[0], f.isolated) }, skipStep)
					f.replaceIsolatedHost(t)
					var host *session.Session
					var targets []session.MemberID
					for _, m := range f.members {
						if m.Host() == m.Me() {
							host = m
						} else {
							targets = append(targets, m.Me())
						}
					}
					time.AfterFunc(time.Second, func() { panicOnError(expel(host, targets[0], "")) })
					time.AfterFunc(time.Second+lag, func() { panicOnError(expel(f.isolated, targets[1], "")) })
					time.Sleep(3 * time.Second)
					f.heal()
					for _, m := range f.allMembers() {
						isExpelled := m.Me() == targets[0] || m.Me() == targets[1]
						if isExpelled != (m.Err() != nil) || !isExpelled && len(m.Members()) != 3 {
							t.Errorf("member %d has error %v and %d members; expelled: %v", m.Me(), m.Err(), len(m.Members()), targets[:2])
						}
						if banCount := len(m.Info().Banned); !isExpelled && name == "ban" && banCount != 2 {
							t.Errorf("member %d has %d bans; expected 2", m.Me(), banCount)
						}
					}
				})
			})
		}
	}
}

func TestUnbanInEitherCopySurvivesMerge(t *testing.T) {
	for _, isInRestoredCopy := range []bool{false, true} {
		t.Run(fmt.Sprint("in the restored copy: ", isInRestoredCopy), func(t *testing.T) {
			runOnFakeTime(t, func(t *testing.T, s *testCluster) {
				var banned punch.Key
				f := s.forkSession(func(f forkedSession) {
					f.handOver(t, f.members[0], f.isolated)
					time.Sleep(time.Second)
					panicOnError(f.isolated.Ban(f.members[3].Me(), ""))
					time.Sleep(time.Second)
					banned = f.isolated.Info().Banned[0]
				}, skipStep)
				f.replaceIsolatedHost(t)
				var host, target *session.Session
				for _, m := range f.members[:3] {
					if m.Host() == m.Me() {
						host = m
					} else {
						target = m
					}
				}
				unbanner, kicker := host, f.isolated
				if isInRestoredCopy {
					unbanner, kicker = kicker, unbanner
				}
				panicOnError(unbanner.Unban(banned))
				time.Sleep(time.Second)
				panicOnError(kicker.Kick(target.Me(), ""))
				time.Sleep(time.Second)
				f.heal()
				if bans := host.Info().Banned; len(bans) != 0 || host.Err() != nil || target.Err() == nil {
					t.Errorf("bans are %v; the host's error is %v and the kicked member's %v", bans, host.Err(), target.Err())
				}
			})
		})
	}
}
