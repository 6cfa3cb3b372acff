package daemon

import (
	"io"
	"os"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/punchthrough-net/punchthrough/internal/platform/printable"
	"github.com/punchthrough-net/punchthrough/internal/platform/spool"
)

// A logOutput is a daemon's standard error. No writer waits for its reader.
type logOutput struct{ *spool.Writer }

func newLogOutput() logOutput { return logOutput{spool.NewWriter(os.Stderr)} }

// newLogger returns a logger that writes a line of JSON for each entry of at least
// level. It also redirects the standard library's logger, which net/http uses.
func (o logOutput) newLogger(level zapcore.Level) *zap.Logger {
	format := zap.NewProductionEncoderConfig()
	format.EncodeTime = zapcore.ISO8601TimeEncoder
	format.EncodeDuration = zapcore.StringDurationEncoder
	sink := zapcore.AddSync(jsonEscaper{o})
	log := zap.New(zapcore.NewCore(zapcore.NewJSONEncoder(format), sink, level), zap.ErrorOutput(sink))
	_, _ = zap.RedirectStdLogAt(log, zap.WarnLevel) // fails only for an unknown level
	return log
}

// newDropCounter returns the metric of lost log lines.
func (o logOutput) newDropCounter() prometheus.Collector {
	opts := prometheus.CounterOpts{Name: "daemon_log_dropped_lines_total", Help: "Log lines dropped because standard error was blocked, closed or full."}
	return prometheus.NewCounterFunc(opts, func() float64 { return float64(o.DropCount()) })
}

// flushQueue writes the queued lines, for at most [spool.DrainTimeout].
func (o logOutput) flushQueue() { o.Drain(time.Now().Add(spool.DrainTimeout)) }

// flushAndExit flushes the output and ends the process with status.
func (o logOutput) flushAndExit(status int) {
	o.flushQueue()
	os.Exit(status)
}

// A jsonEscaper applies [printable.JSON] to each write, which must be a whole entry.
type jsonEscaper struct{ output io.Writer }

func (e jsonEscaper) Write(entry []byte) (int, error) {
	_, err := io.WriteString(e.output, printable.JSON(string(entry)))
	return len(entry), err
}
