package daemon

import (
	"context"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"go.uber.org/zap"
)

const (
	// ExpiryWarningPeriod is how long before a key or certificate expires the warnings start.
	ExpiryWarningPeriod = 14 * 24 * time.Hour

	checkInterval = 10 * time.Second
	// reminderInterval is the minimum time between log lines for one kind of warning.
	reminderInterval = 24 * time.Hour
)

// A Warning is a condition that the operator should correct.
type Warning struct {
	// Kind identifies the condition. It comes from a small fixed set, since it is a metric label.
	Kind string `json:"kind"`
	// Text describes the condition and its remedy.
	Text string `json:"text"`
	// Fatal is true if no new player can be served. It makes /healthz fail.
	Fatal bool `json:"fatal"`
	// Logged is true if the component that detects the condition logs it itself.
	Logged bool `json:"-"`
}

// A Check returns the warnings that apply at now. It must be cheap, and safe for concurrent use.
type Check func(now time.Time) []Warning

// AddCheck includes the warnings of check in the log, the metrics and [Process.Warnings]. It must
// be called before [Process.Serve].
func (p *Process) AddCheck(check Check) { p.checks = append(p.checks, check) }

// Warnings runs every check and returns their warnings.
func (p *Process) Warnings() (warnings []Warning) {
	for _, check := range p.checks {
		warnings = append(warnings, check(time.Now())...)
	}
	return warnings
}

func (p *Process) logWarnings(ctx context.Context) {
	ticker := time.NewTicker(checkInterval)
	defer ticker.Stop()
	for logged := map[string]time.Time{}; ; {
		for _, warning := range p.Warnings() {
			if warning.Logged || time.Since(logged[warning.Kind]) < reminderInterval {
				continue
			}
			logged[warning.Kind] = time.Now()
			level := zap.WarnLevel
			if warning.Fatal {
				level = zap.ErrorLevel
			}
			p.Log.Log(level, warning.Text, zap.String("warning", warning.Kind))
		}
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
	}
}

var warningMetric = prometheus.NewDesc("daemon_warning", "1 for each kind of condition that the operator should correct.", []string{"kind"}, nil)

// warningCollector runs the checks for each scrape.
type warningCollector struct{ process *Process }

func (warningCollector) Describe(out chan<- *prometheus.Desc) { out <- warningMetric }

func (c warningCollector) Collect(out chan<- prometheus.Metric) {
	var kinds []string
	for _, warning := range c.process.Warnings() {
		if !slices.Contains(kinds, warning.Kind) {
			kinds = append(kinds, warning.Kind)
			out <- prometheus.MustNewConstMetric(warningMetric, prometheus.GaugeValue, 1, warning.Kind)
		}
	}
}

// RegisterExpiry registers a gauge called name whose value is expires() as a Unix time, or 0 for
// the zero time. subject names the key or certificate in the help text.
func RegisterExpiry(registerer prometheus.Registerer, name, subject string, expires func() time.Time) {
	opts := prometheus.GaugeOpts{Name: name, Help: "When " + subject + " expires, as a Unix time; 0 if there is none that does."}
	promauto.With(registerer).NewGaugeFunc(opts, func() float64 { return float64(max(expires().Unix(), 0)) })
}
