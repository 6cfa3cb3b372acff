package rendezvous

import (
	"math"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"go.uber.org/zap"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

func TestClientReportsCannotAddSeriesOrDominateMean(t *testing.T) {
	registry := prometheus.NewRegistry()
	m := newMetrics(registry, zap.NewNop())
	series := testutil.CollectAndCount(m.connections)
	for nat := range math.MaxUint8 + 1 {
		m.Connected(wire.Mapping(nat), true, -time.Hour)
	}
	m.Connected(wire.MappingRandom, false, math.MaxInt64)
	if now := testutil.CollectAndCount(m.connections); now != series {
		t.Errorf("%d series have become %d", series, now)
	}
	for labels, expected := range map[[2]string]float64{{"unknown", "direct"}: 253, {"stable", "direct"}: 1, {"random", "relay"}: 1, {"stable", "relay"}: 0} {
		if actual := testutil.ToFloat64(m.connections.WithLabelValues(labels[:]...)); actual != expected {
			t.Errorf("%q: %v, expected %v", labels, actual, expected)
		}
	}
	families, _ := registry.Gather()
	var seconds float64
	for _, family := range families {
		seconds += family.GetMetric()[0].GetHistogram().GetSampleSum()
	}
	if seconds != 30 {
		t.Errorf("connecting took %v s in all, expected the cap on one report", seconds)
	}
}
