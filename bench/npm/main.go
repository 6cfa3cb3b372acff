//go:build linux

// Npm measures the main thread's time in the npm package, for a page in Chromium that hosts a 60 Hz game of 8.
//
//	go run ./npm
package main

import (
	"flag"

	"github.com/punchthrough-net/punchthrough/bench/internal/measure"
)

var gameTime = flag.String("time", "10s", "how long to measure, at most 30s")

func main() {
	measure.Main(func() {
		output := measure.GoTest("./test/npm", "-run", "^$", "-bench", "HostedGame", "-benchtime", "1x", "-game-time", *gameTime)
		const conditions = "a page hosts 8 players at 60 Hz"
		lost := max(1-measure.Metric(output, "HostedGame", "received/sent"), 0)
		measure.Report(measure.Row{
			What: "Polling and dispatching in a browser, ms a frame", Case: conditions,
			Ours: measure.Metric(output, "HostedGame", "poll-ms/frame"), Lost: lost, Target: measure.Under(1),
		})
		measure.Report(measure.Row{
			What: "All work of the npm package, ms a frame", Case: conditions,
			Ours: measure.Metric(output, "HostedGame", "all-ms/frame"), Lost: lost,
		})
	})
}
