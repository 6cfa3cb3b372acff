//go:build linux

package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/punchthrough-net/punchthrough/bench/internal/measure"
)

// buildCSharpPlayer builds bindings/csharp/Benchmark, which loads the library under prefix. The working
// directory must be bench.
func buildCSharpPlayer(prefix string) player {
	artifacts := measure.TempDir()
	build := exec.Command("dotnet", "build", "../bindings/csharp/Benchmark", "--disable-build-servers", "-c", "Release", "--artifacts-path", artifacts)
	build.Stdout, build.Stderr = os.Stderr, os.Stderr
	measure.Check(build.Run())
	return func(args ...string) measure.Process {
		command := exec.Command("dotnet", append([]string{filepath.Join(artifacts, "bin/Benchmark/release/Benchmark.dll")}, args...)...)
		command.Env = append(os.Environ(), "LD_LIBRARY_PATH="+prefix+"/lib")
		return measure.Start(command)
	}
}

// measureEmptyPolls reports the CPU time of a poll that finds no event, with one open connection or session.
func measureEmptyPolls(csharp player, url string) {
	const pollCount = 50_000
	for _, source := range []struct{ name, inSession string }{{"One connection", "false"}, {"One session", "true"}} {
		process := csharp(url, source.inSession, "singly")
		costs := make([]float64, *rounds)
		for round := range costs {
			var nanoseconds, count float64
			measure.Must(fmt.Fprintln(process.In, "poll", pollCount))
			measure.Must(fmt.Sscan(process.Line(), &nanoseconds, &count))
			costs[round] = nanoseconds / 1000 / count
		}
		process.Kill()
		measure.Report(measure.Row{What: "C# package: an empty poll, µs", Case: source.name, Ours: measure.Median(costs), Target: measure.Under(2)})
	}
}
