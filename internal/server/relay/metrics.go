package relay

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// A dropReason is the cause of a dropped packet.
type dropReason uint8

const (
	dropMalformed dropReason = iota
	dropUnsupported
	dropTooLarge
	dropNoAllocation
	dropNoChannel
	dropNoPermission
	dropUnreachable
	dropRateLimited
	dropOverloaded
	dropOverRate
	dropOverQuota
)

var dropLabels = [...]string{
	dropMalformed:    "malformed",
	dropUnsupported:  "unsupported",
	dropTooLarge:     "too_large",
	dropNoAllocation: "no_allocation",
	dropNoChannel:    "no_channel",
	dropNoPermission: "no_permission",
	dropUnreachable:  "unreachable",
	dropRateLimited:  "rate_limited",
	dropOverloaded:   "overloaded",
	dropOverRate:     "over_rate",
	dropOverQuota:    "over_budget",
}

type metrics struct {
	allocations, streams             prometheus.Gauge
	forwardedBytes, forwardedPackets prometheus.Counter
	bindings                         prometheus.Counter
	streamsRefused, writeErrors      prometheus.Counter
	requests                         *prometheus.CounterVec
	dropped                          [len(dropLabels)]prometheus.Counter
}

// newMetrics registers the metrics, unless registerer is nil.
func newMetrics(registerer prometheus.Registerer) *metrics {
	factory := promauto.With(registerer)
	gauge := func(name, help string) prometheus.Gauge {
		return factory.NewGauge(prometheus.GaugeOpts{Name: name, Help: help})
	}
	counters := func(name, help string, labels ...string) *prometheus.CounterVec {
		return factory.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	counter := func(name, help string) prometheus.Counter { return counters(name, help).WithLabelValues() }
	m := &metrics{
		allocations:      gauge("relay_allocations", "Live allocations."),
		streams:          gauge("relay_streams", "Open TCP and TLS connections."),
		forwardedBytes:   counter("relay_forwarded_bytes_total", "Bytes of payload relayed."),
		forwardedPackets: counter("relay_forwarded_packets_total", "Packets relayed."),
		bindings:         counter("relay_bindings_total", "STUN Binding requests answered."),
		streamsRefused:   counter("relay_streams_refused_total", "Connections closed at once for being over a limit."),
		writeErrors:      counter("relay_write_errors_total", "Writes that lost at least one packet."),
		requests:         counters("relay_requests_total", "TURN requests answered, by error code or ok.", "result"),
	}
	dropped := counters("relay_dropped_packets_total", "Packets dropped, by reason.", "reason")
	for reason, label := range dropLabels {
		m.dropped[reason] = dropped.WithLabelValues(label)
	}
	return m
}
