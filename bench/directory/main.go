//go:build linux

// Directory reports what test/cluster's BenchmarkDirectory measures: a client's
// calls among 25,000 sessions, beside the same among 2,500. It needs redis-server.
//
//	go run ./directory
package main

import (
	"flag"
	"strings"

	"github.com/punchthrough-net/punchthrough/bench/internal/measure"
)

var (
	benchtime = flag.String("benchtime", "200x", "as for go test")
	stores    = flag.String("stores", "memory,redis", "which to measure")
)

func main() {
	measure.Main(func() {
		for store := range strings.SplitSeq(*stores, ",") {
			output := measure.GoTest("-run", "^$", "-bench", "Directory/"+store, "-benchtime", *benchtime, "./test/cluster")
			for _, call := range []string{"search", "match", "join"} {
				among := func(sessions string) float64 {
					return measure.Metric(output, "Directory/"+store+"/"+sessions+"/"+call, "ns/op") / 1e6
				}
				measure.Report(measure.Row{What: "Daemon: " + call + ", ms", Case: store + ", 25000 sessions", Ours: among("25000"), Peer: "2500 sessions", Theirs: among("2500")})
			}
		}
	})
}
