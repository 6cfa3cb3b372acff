//go:build linux

// Package lab adapts test/natlab, which requires a testing.TB, for use in a program.
package lab

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/punchthrough-net/punchthrough/bench/internal/measure"
	"github.com/punchthrough-net/punchthrough/test/natlab"
)

// Each runs f on every item, up to width at a time, each in a lab of its own.
// A failure in one ends the program, once the labs are taken down.
func Each[T any](items []T, width int, f func(T, *natlab.Lab)) {
	var running sync.WaitGroup
	var failed atomic.Bool
	slots := make(chan struct{}, width)
	for _, item := range items {
		slots <- struct{}{}
		if failed.Load() {
			break
		}
		running.Go(func() {
			failed.CompareAndSwap(false, runInScope(func(t testing.TB) { f(item, natlab.New(t)) }))
			<-slots
		})
	}
	running.Wait()
	if failed.Load() {
		measure.Check(errors.New("a lab failed"))
	}
}

// Run calls f with a testing.TB, and then runs the cleanups of that. A failure ends the program.
func Run(f func(testing.TB)) {
	if runInScope(f) {
		measure.Check(errors.New("a lab failed"))
	}
}

// runInScope calls f on a goroutine of its own, which a fatal error ends.
func runInScope(f func(testing.TB)) (hasFailed bool) {
	s := &scope{dir: measure.Must(os.MkdirTemp("", "bench"))}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		defer s.runCleanups()
		f(s)
	})
	running.Wait()
	return s.Failed()
}

// Start runs this program again on a machine, with other arguments.
func Start(m *natlab.Machine, args ...string) *natlab.Process {
	return m.Start(measure.Must(os.Executable()), args...)
}

// A scope implements the part of testing.TB that natlab uses.
type scope struct {
	testing.TB
	ctx      context.Context
	cancel   context.CancelFunc
	dir      string
	cleanups []func()
	failed   atomic.Bool
}

func (s *scope) runCleanups() {
	s.cancel()
	for _, cleanup := range slices.Backward(s.cleanups) {
		cleanup()
	}
	measure.Check(os.RemoveAll(s.dir))
}

func (s *scope) Context() context.Context { return s.ctx }
func (s *scope) Cleanup(f func())         { s.cleanups = append(s.cleanups, f) }
func (s *scope) TempDir() string          { return measure.Must(os.MkdirTemp(s.dir, "")) }
func (s *scope) Failed() bool             { return s.failed.Load() }

func (*scope) Helper()                         {}
func (*scope) Log(args ...any)                 { log.Print(args...) }
func (*scope) Logf(format string, args ...any) { log.Printf(format, args...) }

func (s *scope) Errorf(format string, args ...any) {
	log.Printf(format, args...)
	s.failed.Store(true)
}

func (s *scope) Fatalf(format string, args ...any) {
	s.Errorf(format, args...)
	runtime.Goexit()
}

func (s *scope) Fatal(args ...any)                { s.Fatalf("%s", fmt.Sprint(args...)) }
func (s *scope) Skipf(format string, args ...any) { s.Fatalf(format, args...) }
