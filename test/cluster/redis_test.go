package cluster

import (
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/store"
	"github.com/punchthrough-net/punchthrough/internal/store/redis"
	"github.com/punchthrough-net/punchthrough/internal/testing/redistest"
	"github.com/punchthrough-net/punchthrough/pkg/natsim"
)

// A real Redis needs real time.
func TestRoutingOnRedis(t *testing.T) {
	for name, scenario := range routingScenarios {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			scenario(t, startOnRedis(t))
		})
	}
}

func startOnRedis(t *testing.T) *testCluster {
	url := redistest.Start(t).URL
	s := &testCluster{Internet: natsim.New(1), t: t, join: func(self store.Node, root [32]byte) (store.Store, error) {
		return redis.Open(t.Context(), redis.Config{URL: url, Node: self, Root: root})
	}}
	t.Cleanup(s.Close)
	s.SetConditions(natsim.Conditions{Delay: time.Millisecond})
	return s.startNodes()
}
