package cluster

import (
	"slices"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/pkg/natsim"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

// A forkedSession exists on two nodes at once: its own, which has lost the store, and the one where an
// isolated member has restored it.
type forkedSession struct {
	// members stay on the first node. The first of them made the session.
	members  []*session.Session
	isolated *session.Session
	home     *natsim.Site
	// heal reconnects the first node to the store, and waits until there is one copy.
	heal func()
}

// forkSession forks a session. It calls before prior to any failure, and afterPartition once the isolated
// member has lost the first node but not yet restored the session. Each copy's host may kick and ban.
func (s *testCluster) forkSession(before, afterPartition func(forkedSession)) forkedSession {
	home := s.Home()
	f := forkedSession{members: s.createLobbyWithOptions(session.Options{HostOwns: true}), home: home.Site()}
	f.isolated = mustSucceed(openAtNode(s.nodes[1], punch.Config{Network: home}, session.Open).Join(s.t.Context(), f.members[0].Code(), session.Options{}))
	time.Sleep(time.Second)
	before(f)
	time.Sleep(5 * time.Second)
	s.memory.Disconnect(s.nodes[0].id)
	healPartition := s.Partition(f.home, s.nodes[0].machine.Site())
	afterPartition(f)
	waitUntil(s.t, "a second copy", func() bool { return s.readMetric("sessions") == 2 })
	time.Sleep(time.Second)
	f.heal = func() {
		healPartition()
		s.memory.Reconnect(s.nodes[0].id)
		waitUntil(s.t, "one copy", func() bool { return s.readMetric("sessions") == 1 })
		time.Sleep(5 * time.Second)
	}
	return f
}

func skipStep(forkedSession) {}

func (f forkedSession) allMembers() []*session.Session {
	return append(slices.Clone(f.members), f.isolated)
}

func (f forkedSession) membersExcept(member int) []*session.Session {
	return slices.Delete(f.allMembers(), member, member+1)
}

// handOver transfers hosting from from to to, and waits until the members on the first node agree.
func (f forkedSession) handOver(t *testing.T, from, to *session.Session) {
	t.Helper()
	panicOnError(from.HandOver(to.Me()))
	waitUntil(t, "the new host", func() bool {
		return !slices.ContainsFunc(f.members, func(m *session.Session) bool { return m.Host() != to.Me() })
	})
}

// replaceIsolatedHost makes the first node declare the isolated member lost as its copy's host.
func (f forkedSession) replaceIsolatedHost(t *testing.T) {
	t.Helper()
	f.home.BlockUDP(true)
	waitUntil(t, "a new host on the first node", func() bool { return f.members[0].Host() != f.isolated.Me() })
	f.home.BlockUDP(false)
	time.Sleep(3 * time.Second)
}

func (f forkedSession) expectAllMembersExcept(t *testing.T, removedIndex int) {
	t.Helper()
	for _, m := range f.membersExcept(removedIndex) {
		if _, joined := m.Member(f.members[removedIndex].Me()); joined || m.Err() != nil || len(m.Members()) != len(f.members) {
			t.Errorf("member %d: %v, %+v", m.Me(), m.Err(), m.Members())
		}
	}
}

// findStandby returns a member other than the host to which the isolated member has a link.
func (f forkedSession) findStandby() *session.Session {
	return f.members[1+slices.IndexFunc(f.members[1:], func(m *session.Session) bool {
		_, linked := f.isolated.Stats(m.Me())
		return linked
	})]
}

func TestForkedSessionMergesAfterPartitionHeals(t *testing.T) {
	runOnFakeTime(t, func(t *testing.T, s *testCluster) {
		f := s.forkSession(skipStep, skipStep)
		panicOnError(f.members[0].Kick(f.members[3].Me(), "meanwhile"))
		waitForEvent[session.Ended](t, f.members[3])
		f.heal()
		expectConsistentSession(t, f.membersExcept(3)...)
		if !f.members[0].IsHost() {
			t.Errorf("member %d hosts", f.members[0].Host())
		}
		f.expectAllMembersExcept(t, 3)
	})
}

// The isolated member's copy has the later revision, but not the later host.
func TestForkLosesNoMessageFromHostUnknownToOneCopy(t *testing.T) {
	for name, handBack := range map[string]bool{"another host": false, "the same host again": true} {
		t.Run(name, func(t *testing.T) {
			runOnFakeTime(t, func(t *testing.T, s *testCluster) {
				var sender *session.Session
				f := s.forkSession(skipStep, func(f forkedSession) {
					standby := f.findStandby()
					sender = f.members[1+slices.IndexFunc(f.members[1:], func(m *session.Session) bool { return m != standby })]
					f.handOver(t, f.members[0], standby)
					if handBack {
						f.handOver(t, standby, f.members[0])
					}
				})
				panicOnError(sender.SendToAll([]byte("during"), punch.Reliable))
				time.Sleep(100 * time.Millisecond)
				f.heal()
				panicOnError(sender.SendToAll([]byte("after"), punch.Reliable))
				for _, expected := range []string{"during", "after"} {
					if actual := waitForEvent[session.Message](t, f.isolated).Data; string(actual) != expected {
						t.Fatalf("the isolated member received %q; expected %q", actual, expected)
					}
				}
				for _, m := range f.members {
					for m.Poll() != nil { // a game hosts once it has read that it does
						continue
					}
				}
				expectConsistentSession(t, f.allMembers()...)
			})
		})
	}
}

func TestEpochsIncreaseWhenEarlierHostHasLaterBan(t *testing.T) {
	runOnFakeTime(t, func(t *testing.T, s *testCluster) {
		f := s.forkSession(func(f forkedSession) { f.handOver(t, f.members[0], f.isolated) }, skipStep)
		f.replaceIsolatedHost(t)
		panicOnError(f.isolated.Ban(f.members[3].Me(), "later than the new host"))
		time.Sleep(time.Second)
		f.heal()
		kept := f.membersExcept(3)
		for _, m := range kept {
			var epoch uint64
			for event := m.Poll(); event != nil; event = m.Poll() {
				if changed, ok := event.(session.HostChanged); ok {
					if changed.Epoch <= epoch {
						t.Errorf("member %d had epoch %d after %d", m.Me(), changed.Epoch, epoch)
					}
					epoch = changed.Epoch
				}
			}
		}
		expectConsistentSession(t, kept...)
		f.expectAllMembersExcept(t, 3)
	})
}

func TestBanInOneCopySurvivesLaterChangeToOther(t *testing.T) {
	changes := map[string]func(*testing.T, forkedSession){
		"a property": func(_ *testing.T, f forkedSession) { panicOnError(f.members[1].SetPlayerProperty("hat", "red")) },
		"a new host": func(t *testing.T, f forkedSession) { f.replaceIsolatedHost(t) },
	}
	for name, change := range changes {
		t.Run(name, func(t *testing.T) {
			runOnFakeTime(t, func(t *testing.T, s *testCluster) {
				f := s.forkSession(func(f forkedSession) { f.handOver(t, f.members[0], f.isolated) }, skipStep)
				panicOnError(f.isolated.Ban(f.members[3].Me(), "cheating"))
				time.Sleep(time.Second)
				change(t, f)
				time.Sleep(time.Second)
				f.heal()
				f.expectAllMembersExcept(t, 3)
			})
		})
	}
}
