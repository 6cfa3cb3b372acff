package rendezvous

import (
	"cmp"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"go.uber.org/zap"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/server/signaling"
)

var outcomeLabels = map[wire.StatusCode]string{
	0:                              "accepted",
	wire.StatusUnknownCode:         "unknown_code",
	wire.StatusGameVersionMismatch: "game_version",
	wire.StatusRefused:             "refused",
	wire.StatusRateLimited:         "rate_limited",
	wire.StatusServerFull:          "full",
	wire.StatusRestoring:           "restoring",
	wire.StatusWrongPassword:       "wrong_password",
	wire.StatusBanned:              "banned",
	wire.StatusSessionFull:         "no_seat",
	wire.StatusInProgress:          "in_progress",
	wire.StatusInvalidToken:        "bad_token",
	wire.StatusBannedByOperator:    "barred",
	wire.StatusOutdated:            "outdated",
}

// natLabels is indexed by [wire.Mapping].
var natLabels = [...]string{0: "unknown", wire.MappingEndpointIndependent: "stable", wire.MappingSequential: "sequential", wire.MappingRandom: "random"}

// relayReasonLabels are the names of the SDK's reason codes for a relayed path. Any other name counts as "other".
var relayReasonLabels = []string{
	"searching", "relay_only", "no_udp", "peer_no_udp", "udp_lost", "ip_versions", "isolated", "direct_lost",
	"both_symmetric", "one_symmetric", "firewalled", "direct_lossy", "direct_slow", "udp_degraded", "masqueraded",
	"no_webrtc", "ice_failed", "other",
}

// connectBuckets are in seconds. The last also caps each report, so that one false report cannot
// dominate the mean.
var connectBuckets = []float64{.025, .05, .1, .15, .2, .3, .5, .75, 1, 2, 5, 30}

// metrics exports the signaling server's events and gauges to Prometheus.
type metrics struct {
	log *zap.Logger

	clients, sessions, handshakes, pairs, queued prometheus.Gauge

	forwardedBytes prometheus.Counter
	connectSeconds prometheus.Histogram

	joins, dropped, connections, relayed, migrations *prometheus.CounterVec
}

func newMetrics(registerer prometheus.Registerer, log *zap.Logger) *metrics {
	factory := promauto.With(registerer)
	gauge := func(name, help string) prometheus.Gauge {
		return factory.NewGauge(prometheus.GaugeOpts{Namespace: "rendezvous", Name: name, Help: help})
	}
	counter := func(name, help string) prometheus.CounterOpts {
		return prometheus.CounterOpts{Namespace: "rendezvous", Name: name, Help: help}
	}
	m := &metrics{
		log:            log,
		clients:        gauge("clients", "Endpoints with a link to the server."),
		sessions:       gauge("sessions", "Codes that can be joined."),
		handshakes:     gauge("handshakes", "Handshakes begun and not finished."),
		pairs:          gauge("pairs", "Pairs of peers that the server can forward between."),
		queued:         gauge("queued_players", "Players that wait for their handshake to be admitted."),
		forwardedBytes: factory.NewCounter(counter("forwarded_bytes_total", "Bytes passed between peers, not counting the relay's.")),
		joins:          factory.NewCounterVec(counter("joins_total", "Joins, by outcome."), []string{"outcome"}),
		dropped:        factory.NewCounterVec(counter("dropped_packets_total", "Packets dropped, by reason."), []string{"reason"}),
		connections:    factory.NewCounterVec(counter("connections_total", "Connections that players report, by their kind of NAT and the path taken."), []string{"nat", "path"}),
		relayed:        factory.NewCounterVec(counter("relayed_connections_total", "Connections that players report as relayed, by reason."), []string{"reason"}),
		migrations:     factory.NewCounterVec(counter("migrations_total", "Changes of a session's host, by reason."), []string{"reason"}),
		connectSeconds: factory.NewHistogram(prometheus.HistogramOpts{
			Namespace: "rendezvous", Name: "connect_seconds", Help: "How long players report that connecting took.", Buckets: connectBuckets,
		}),
	}
	// Create every series at zero: rate() misses the first event of a series that starts with it.
	for _, outcome := range outcomeLabels {
		m.joins.WithLabelValues(outcome)
	}
	for _, nat := range natLabels {
		m.connections.WithLabelValues(nat, "direct")
		m.connections.WithLabelValues(nat, "relay")
	}
	for _, reason := range relayReasonLabels {
		m.relayed.WithLabelValues(reason)
	}
	for _, reason := range []signaling.MigrationReason{signaling.HostLeft, signaling.HostLost, signaling.HandedOver} {
		m.migrations.WithLabelValues(string(reason))
	}
	return m
}

func (m *metrics) Connected(nat wire.Mapping, direct bool, elapsed time.Duration) {
	if int(nat) >= len(natLabels) {
		nat = 0
	}
	path := "relay"
	if direct {
		path = "direct"
	}
	m.connections.WithLabelValues(natLabels[nat], path).Inc()
	m.connectSeconds.Observe(min(max(elapsed.Seconds(), 0), connectBuckets[len(connectBuckets)-1]))
}

func (m *metrics) Relayed(reason string) {
	if !slices.Contains(relayReasonLabels, reason) {
		reason = "other"
	}
	m.relayed.WithLabelValues(reason).Inc()
}

func (m *metrics) Migrated(reason signaling.MigrationReason) {
	m.migrations.WithLabelValues(string(reason)).Inc()
}

func (m *metrics) Joined(outcome wire.StatusCode) {
	m.joins.WithLabelValues(cmp.Or(outcomeLabels[outcome], "invalid")).Inc()
}

func (m *metrics) Dropped(reason signaling.DropReason) {
	m.dropped.WithLabelValues(string(reason)).Inc()
}

func (m *metrics) Forwarded(bytes int) { m.forwardedBytes.Add(float64(bytes)) }

// Registered logs a session of game. It is not passed the code, which is secret and must stay out
// of the log.
func (m *metrics) Registered(game wire.Game, restored bool) {
	m.log.Debug("session registered", zap.String("game", game.Name), zap.Bool("restored", restored))
}

func (m *metrics) Holding(gauges signaling.Gauges) {
	m.clients.Set(float64(gauges.Clients))
	m.sessions.Set(float64(gauges.Sessions))
	m.handshakes.Set(float64(gauges.Handshakes))
	m.pairs.Set(float64(gauges.Pairs))
	m.queued.Set(float64(gauges.Queued))
}
