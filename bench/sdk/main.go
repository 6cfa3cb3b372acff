//go:build linux

// SDK runs the Go benchmarks of pkg/punch and pkg/session. They have no peers or
// targets, so it shows their figures and reports no rows.
//
//	go run ./sdk
package main

import (
	"flag"

	"github.com/punchthrough-net/punchthrough/bench/internal/measure"
)

var benchtime = flag.String("benchtime", "1s", "as for go test")

func main() {
	measure.Main(func() {
		measure.GoTest("-run", "^$", "-bench", ".", "-benchtime", *benchtime, "./pkg/punch", "./pkg/session")
	})
}
