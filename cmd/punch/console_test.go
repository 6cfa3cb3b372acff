package main

import (
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/spool"
)

func TestBlockedTerminalKeepsTheLatestLines(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reader, terminal := io.Pipe()
		out := newConsole(nil, terminal, io.Discard, false)
		out.printLine(nil, "first")
		synctest.Wait()
		expected := []byte("first\n")
		for i := range 3 * spool.Capacity {
			out.printLine(nil, fmt.Sprint(i))
			if i >= 2*spool.Capacity {
				expected = fmt.Appendln(expected, i)
			}
		}
		go func() {
			out.close()
			terminal.Close()
		}()
		if got, _ := io.ReadAll(reader); string(got) != string(expected) {
			t.Errorf("got %d lines that start %.20q", strings.Count(string(got), "\n"), got)
		}
	})
}

func TestBlockedTerminalDelaysExitByDrainTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, stdout := io.Pipe()
		defer stdout.Close()
		_, stderr := io.Pipe()
		defer stderr.Close()
		out, start := newConsole(nil, stdout, stderr, true), time.Now()
		out.printError(io.EOF)
		out.close()
		if time.Since(start) != spool.DrainTimeout {
			t.Errorf("closing took %v", time.Since(start))
		}
	})
}
