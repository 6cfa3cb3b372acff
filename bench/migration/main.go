//go:build linux

// Migration reports the gaps between hosts that test/natlab's
// TestSessionMigration measures, with that test's targets. It needs root.
//
//	go run ./migration
package main

import (
	"log"
	"regexp"
	"strconv"
	"strings"

	"github.com/punchthrough-net/punchthrough/bench/internal/measure"
)

// gap matches a line of the table that ends the lab's tests.
var gap = regexp.MustCompile(`(?m)^TestSessionMigration/(\S+) .* (\d+) ms +≤ (\d+) ms`)

func main() {
	measure.Main(func() {
		gaps := gap.FindAllStringSubmatch(measure.GoTest("-v", "-run", "^TestSessionMigration$", "./test/natlab"), -1)
		if gaps == nil {
			log.Fatal("the test measured no gap; it needs root")
		}
		for _, g := range gaps {
			measure.Report(measure.Row{
				What: "Migration: longest gap, ms", Case: strings.ReplaceAll(g[1], "_", " "),
				Ours: measure.Must(strconv.ParseFloat(g[2], 64)), Target: measure.AtMost(measure.Must(strconv.ParseFloat(g[3], 64))),
			})
		}
	})
}
