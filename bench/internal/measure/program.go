package measure

import (
	"errors"
	"flag"
	"log"
	"os"
	"os/signal"
	"slices"
	"sync"
	"syscall"
)

// Main parses the flags, runs a benchmark, cleans up, and prints its rows.
func Main(benchmark func()) {
	log.SetFlags(0)
	flag.Parse()
	benchmark()
	cleanUpAndExit(nil)
}

// Check exits if err is not nil, since later figures would be invalid.
func Check(err error) {
	if err != nil {
		cleanUpAndExit(err)
	}
}

// Must is [Check] for a call with a result.
func Must[T any](value T, err error) T {
	Check(err)
	return value
}

var (
	// exitMutex guards cleanups and reported. The first goroutine to exit never releases it.
	exitMutex sync.Mutex
	cleanups  []func()
)

// AtExit runs cleanup when the benchmark ends, fails or is interrupted. It must not call [Check].
func AtExit(cleanup func()) {
	exitMutex.Lock()
	defer exitMutex.Unlock()
	if cleanups == nil {
		signals := make(chan os.Signal, 1)
		signal.Notify(signals, os.Interrupt, syscall.SIGTERM, syscall.SIGPIPE)
		go func() { cleanUpAndExit(errors.New((<-signals).String())) }()
	}
	cleanups = append(cleanups, cleanup)
}

// TempDir returns a directory that lasts as long as the benchmark.
func TempDir() string {
	dir := Must(os.MkdirTemp("", "bench"))
	AtExit(func() { os.RemoveAll(dir) })
	return dir
}

func cleanUpAndExit(err error) {
	exitMutex.Lock()
	for _, cleanup := range slices.Backward(cleanups) {
		cleanup()
	}
	if reported.Len() > 0 {
		PrintRows(os.Stdout, reported.String())
	}
	if err != nil {
		log.Fatal(err)
	}
	os.Exit(0)
}
