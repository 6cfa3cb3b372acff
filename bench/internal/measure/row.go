package measure

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"os"
	"strconv"
	"strings"
)

// A Row is one figure of ours, beside a peer's from the same run if there is one.
type Row struct {
	// What ends with the unit, and Case says under which conditions.
	What, Case string
	Ours       float64
	Peer       string
	Theirs     float64
	// Ratio is Ours ÷ Theirs unless it is set, as to a [MedianRatio].
	Ratio float64
	// Lost is the fraction of our messages that did not arrive. It is set where dropping them would
	// improve the figure.
	Lost   float64
	Target Target
}

// maxLost is the most that a row may lose and still meet its target.
const maxLost = 0.01

// A Target bounds our figure. The zero Target is none.
type Target struct {
	relation string
	limit    float64
	ofRatio  bool
}

// AtMost is met up to and at the limit.
func AtMost(limit float64) Target { return Target{relation: "≤", limit: limit} }

// Under is met below the limit.
func Under(limit float64) Target { return Target{relation: "<", limit: limit} }

// AtLeast is met at and above the limit.
func AtLeast(limit float64) Target { return Target{relation: "≥", limit: limit} }

// Times returns a target whose limit applies to the ratio to the peer's figure.
func (t Target) Times() Target {
	t.ofRatio = true
	return t
}

func (r Row) effectiveRatio() float64 { return cmp.Or(r.Ratio, r.Ours/r.Theirs) }

// Met reports whether the row has a target, and meets it.
func (r Row) Met() bool {
	figure, limit := r.Ours, r.Target.limit
	if r.Target.ofRatio {
		figure = r.effectiveRatio()
	}
	// Only noise makes a ratio negative, where each figure is a difference.
	if r.Lost > maxLost || r.Target.ofRatio && figure < 0 {
		return false
	}
	return map[string]bool{"≤": figure <= limit, "<": figure < limit, "≥": figure >= limit}[r.Target.relation]
}

// formatLine returns the row's cells, separated by tabs.
func (r Row) formatLine() string {
	var theirs, ratio, target, result string
	if r.Peer != "" {
		theirs, ratio = formatFigure(r.Theirs), formatFigure(r.effectiveRatio())
	}
	if r.Target != (Target{}) {
		target, result = fmt.Sprint(r.Target.relation, " ", r.Target.limit), "MISSED"
		if r.Target.ofRatio {
			target += "×"
		}
		if r.Met() {
			result = "met"
		} else if r.Lost > maxLost {
			result += fmt.Sprintf(", %.1f%% lost", 100*r.Lost)
		}
	}
	return strings.Join([]string{r.What, r.Case, formatFigure(r.Ours), r.Peer, theirs, ratio, target, result}, "\t") + "\n"
}

// FailedLine returns the line that replaces the missing rows of a failed benchmark.
func FailedLine(benchmark string, err error) string {
	return fmt.Sprintf("%s\t%v\t\t\t\t\t\tFAILED\n", benchmark, err)
}

// formatFigure formats an integer without decimals, and any other value with at least three digits.
func formatFigure(value float64) string {
	decimals := 0
	for size := math.Abs(value); value != math.Trunc(value) && size < 100 && decimals < 3; size *= 10 {
		decimals++
	}
	return strconv.FormatFloat(value, 'f', decimals, 64)
}

// CollectorVariable is set in the environment of a benchmark whose rows another program
// gathers. It then writes each to standard output at once, as a line for [PrintRows].
const CollectorVariable = "BENCH_GATHERED"

var reported strings.Builder

// Report adds a row to the table that ends the run.
func Report(r Row) {
	exitMutex.Lock()
	defer exitMutex.Unlock()
	if os.Getenv(CollectorVariable) != "" {
		fmt.Print(r.formatLine())
	} else {
		reported.WriteString(r.formatLine())
	}
}

// PrintRows writes lines to w as an aligned table with a header.
func PrintRows(w io.Writer, lines string) {
	writeAligned(w, "WHAT\tCASE\tOURS\tPEER\tTHEIRS\tRATIO\tTARGET\tRESULT\n"+lines)
}
