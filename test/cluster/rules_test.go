package cluster

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/server/access"
	"github.com/punchthrough-net/punchthrough/internal/server/rendezvous"
	"github.com/punchthrough-net/punchthrough/internal/store"
)

func addBan(server *rendezvous.Server, subject string) {
	panicOnError(server.ChangeRules(func(r *access.Rules) error { r.Bans[access.SubjectTarget(subject)] = ""; return nil }))
}

func removeBan(server *rendezvous.Server, subject string) {
	panicOnError(server.ChangeRules(func(r *access.Rules) error { delete(r.Bans, access.SubjectTarget(subject)); return nil }))
}

// waitForBans waits until every node bans exactly subjects.
func (s *testCluster) waitForBans(subjects ...string) {
	s.t.Helper()
	var expected []access.Target
	for _, subject := range slices.Sorted(slices.Values(subjects)) {
		expected = append(expected, access.SubjectTarget(subject))
	}
	waitUntil(s.t, fmt.Sprintf("every node to ban exactly %q", subjects), func() bool {
		return !slices.ContainsFunc(s.nodes[:], func(n *node) bool {
			return !slices.Equal(slices.Sorted(maps.Keys(n.server.Rules().Bans)), expected)
		})
	})
}

// restartWithRules restarts n with a rules file that holds text.
func (n *node) restartWithRules(text []byte) {
	n.stop()
	n.rulesFile = filepath.Join(n.s.t.TempDir(), "rules.json")
	panicOnError(os.WriteFile(n.rulesFile, text, 0o600))
	n.startServer(true)
}

var ruleScenarios = map[string]func(*testing.T, *testCluster){
	"concurrent changes": func(_ *testing.T, s *testCluster) {
		var group sync.WaitGroup
		var expected []string
		for _, n := range s.nodes {
			expected = append(expected, n.name+"1", n.name+"3", n.name+"5")
			group.Go(func() {
				for i := range 6 {
					addBan(n.server, fmt.Sprint(n.name, i))
				}
				for i := range 3 {
					removeBan(n.server, fmt.Sprint(n.name, 2*i))
				}
			})
		}
		group.Wait()
		s.waitForBans(expected...)
	},
	"a node that ran alone joins": func(t *testing.T, s *testCluster) {
		addBan(s.nodes[0].server, "cluster")
		file := filepath.Join(t.TempDir(), "rules.json")
		alone := mustSucceed(rendezvous.Listen(rendezvous.Config{Network: s.Site().Host(), Listen: listenAddress, PublicHost: "alone.test", RulesFile: file}))
		addBan(alone, "cluster")
		removeBan(alone, "cluster")
		addBan(alone, "alone")
		panicOnError(alone.Close())
		s.nodes[2].restartWithRules(mustSucceed(os.ReadFile(file)))
		s.waitForBans("alone", "cluster")
	},
	"a backup is restored": func(_ *testing.T, s *testCluster) {
		addBan(s.nodes[0].server, "lifted")
		backup := s.nodes[0].server.Rules().Format()
		s.waitForBans("lifted")
		removeBan(s.nodes[1].server, "lifted")
		addBan(s.nodes[1].server, "later")
		s.nodes[0].restartWithRules(backup)
		addBan(s.nodes[0].server, "after")
		s.waitForBans("after", "later")
	},
	"only the store has a rule": func(_ *testing.T, s *testCluster) {
		addBan(s.nodes[0].server, "stored")
		s.waitForBans("stored")
		for _, n := range s.nodes {
			n.stop()
		}
		s.nodes[0].restartWithRules([]byte(`{"version": 1, "revision": 9999999999999, "bans": {"subject:file": ""}}`))
		s.nodes[1].startServer(true)
		s.nodes[2].startServer(true)
		s.waitForBans("file", "stored")
	},
	"a node of the previous release shares format 1": func(_ *testing.T, s *testCluster) {
		format1 := []byte(`{"version": 1, "revision": 5, "bans": {"subject:kept": "", "subject:lifted": ""}}`)
		previous := mustSucceed(s.join(store.Node{ID: 2, Host: "previous.test", Port: 1}, s.nodes[0].server.URL().Root))
		defer previous.Close()
		previous.Follow(nopFollower{})
		previous.PublishRules(store.Rules{Revision: 5, Data: format1})
		s.waitForBans("kept", "lifted")
		removeBan(s.nodes[0].server, "lifted")
		addBan(s.nodes[0].server, "upgraded")
		s.waitForBans("kept", "upgraded")
		previous.PublishRules(store.Rules{
			Revision: time.Now().Add(time.Minute).UnixMilli(),
			Data:     []byte(`{"version": 1, "revision": 6, "bans": {"subject:kept": "", "subject:lifted": "", "subject:previous": ""}}`),
		})
		s.nodes[1].restartWithRules(format1)
		s.waitForBans("kept", "previous", "upgraded")
	},
}

func TestRulesMergeAcrossNodes(t *testing.T) {
	for name, scenario := range ruleScenarios {
		t.Run(name, func(t *testing.T) { runOnFakeTime(t, scenario) })
	}
}

func TestRulesMergeAcrossNodesOnRedis(t *testing.T) {
	for name, scenario := range ruleScenarios {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			scenario(t, startOnRedis(t))
		})
	}
}

// nopFollower ignores all that a store reports.
type nopFollower struct{}

func (nopFollower) OnPut(wire.Code, store.Entry)     {}
func (nopFollower) OnRelease(wire.Code, store.Entry) {}
func (nopFollower) OnMembershipChange([]store.Node)  {}
func (nopFollower) OnRulesChange(store.Rules)        {}
