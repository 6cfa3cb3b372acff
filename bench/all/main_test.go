//go:build linux

package main

import (
	"slices"
	"strings"
	"testing"
	"time"
)

func TestFailedBenchmarkKeepsReportedRows(t *testing.T) {
	var table strings.Builder
	failed := runAll(t.Context(), []benchmark{
		{name: "first", program: "testdata/halfway", args: []string{"fails"}, limit: 5 * time.Minute},
		{name: "second", program: "testdata/halfway", args: []string{"misses"}, limit: 5 * time.Minute},
	}, &table)
	const expected = `WHAT CASE OURS PEER THEIRS RATIO TARGET RESULT
		fails 2 ≤ 1 MISSED
		first exit status 1 FAILED
		misses 2 ≤ 1 MISSED`
	if !slices.Equal(strings.Fields(table.String()), strings.Fields(expected)) || !slices.Equal(failed, []string{"first"}) {
		t.Errorf("%q failed, and the table is\n%s", failed, &table)
	}
}
