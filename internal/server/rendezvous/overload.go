package rendezvous

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/punchthrough-net/punchthrough/internal/server/daemon"
	"github.com/punchthrough-net/punchthrough/internal/server/overload"
)

var (
	overloadedMetric = prometheus.NewDesc("rendezvous_overloaded", "1 if the server has had more work than it can do in the last 30 s.", nil, nil)
	queueDelayMetric = prometheus.NewDesc("rendezvous_queue_delay_seconds", "How long the oldest packet of a connected player has waited.", nil, nil)
	overflowMetric   = prometheus.NewDesc("rendezvous_overflow_packets_total", "Packets dropped because a queue or a socket's buffer was full.", []string{"buffer"}, nil)
	cpuQuotaMetric   = prometheus.NewDesc("rendezvous_cpu_quota_cores", "The CPU quota of the process's cgroup; 0 if there is none.", nil, nil)
	throttledMetric  = prometheus.NewDesc("rendezvous_cpu_throttled_periods_total", "Periods in which the cgroup used all of its CPU quota.", nil, nil)
)

// overloadCollector exports a demultiplexer's [overload.Status] as metrics.
type overloadCollector struct{ demultiplexer *overload.Demultiplexer }

func (c overloadCollector) Describe(out chan<- *prometheus.Desc) {
	prometheus.DescribeByCollect(c, out)
}

func (c overloadCollector) Collect(out chan<- prometheus.Metric) {
	status, overloaded := c.demultiplexer.Status(time.Now()), 0.0
	if status.Cause != "" {
		overloaded = 1
	}
	out <- prometheus.MustNewConstMetric(overloadedMetric, prometheus.GaugeValue, overloaded)
	out <- prometheus.MustNewConstMetric(queueDelayMetric, prometheus.GaugeValue, status.QueueDelay.Seconds())
	out <- prometheus.MustNewConstMetric(overflowMetric, prometheus.CounterValue, float64(status.QueueDropCount), "queue")
	out <- prometheus.MustNewConstMetric(overflowMetric, prometheus.CounterValue, float64(status.SocketDropCount), "socket")
	out <- prometheus.MustNewConstMetric(cpuQuotaMetric, prometheus.GaugeValue, status.CPU.Cores())
	out <- prometheus.MustNewConstMetric(throttledMetric, prometheus.CounterValue, float64(status.CPU.ThrottledCount))
}

func (s *Server) checkOverload(now time.Time) []daemon.Warning {
	cause := s.demultiplexer.Status(now).Cause
	if cause == "" {
		return nil
	}
	return []daemon.Warning{{Kind: "overloaded", Text: "the server is overloaded: " + string(cause) +
		"; games in progress have priority, and new players wait; give it more CPU, move relaying to a relayd, or add a node"}}
}
