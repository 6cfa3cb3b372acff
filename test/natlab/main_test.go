//go:build lab && linux

package natlab

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"
	"testing"
	"text/tabwriter"
	"time"
)

// results holds what the tests measured, to be printed together at the end.
// Times depend on the machine, so they are shown beside their targets and fail
// no test.
var results = struct {
	sync.Mutex
	rows map[string][]string // by test
}{rows: map[string][]string{}}

func TestMain(m *testing.M) {
	// These tests mostly wait, so the number of cores is the wrong default.
	if err := flag.Set("test.parallel", "10"); err != nil {
		panic(err)
	}
	m.Run()
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	if len(results.rows) > 0 {
		fmt.Fprintln(table, "\nTEST\tMEASURE\tRESULT\tTARGET\t")
	}
	for _, test := range slices.Sorted(maps.Keys(results.rows)) {
		for _, row := range results.rows[test] {
			fmt.Fprintf(table, "%s\t%s\n", test, row)
		}
	}
	table.Flush()
}

func recordResult(t *testing.T, measure, result, target string, met bool) {
	status := ""
	if !met {
		status = "MISSED"
	}
	results.Lock()
	defer results.Unlock()
	results.rows[t.Name()] = append(results.rows[t.Name()], fmt.Sprintf("%s\t%s\t%s\t%s", measure, result, target, status))
}

// noTarget marks a time that is only of interest.
const noTarget time.Duration = 0

func recordTime(t *testing.T, measure string, took, target time.Duration) {
	if target == noTarget {
		recordResult(t, measure, formatMilliseconds(took), "", true)
		return
	}
	recordResult(t, measure, formatMilliseconds(took), "≤ "+formatMilliseconds(target), took <= target)
}

func formatMilliseconds(d time.Duration) string {
	return fmt.Sprintf("%d ms", d.Round(time.Millisecond).Milliseconds())
}

// runAll runs subtests, up to width at a time, and returns when all have ended.
func runAll(t *testing.T, width int, names []string, test func(t *testing.T, i int)) {
	var running sync.WaitGroup
	slots := make(chan struct{}, width)
	for i, name := range names {
		slots <- struct{}{}
		running.Go(func() {
			defer func() { <-slots }()
			t.Run(name, func(t *testing.T) { test(t, i) })
		})
	}
	running.Wait()
}
