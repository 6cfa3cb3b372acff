//go:build linux

package natlab

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// A Line is one line of a program's output, with the time at which it was read.
type Line struct {
	At   time.Time
	Text string
}

// A Process is a program running on a node. It is killed when the test ends,
// and what it printed is logged if the test failed.
type Process struct {
	t       testing.TB
	name    string
	started time.Time
	process *os.Process

	monitor
	stdout, stderr []Line
	state          *os.ProcessState // nil until it ends
}

// Start starts a program in the background.
func (n *Node) Start(program string, args ...string) *Process {
	n.t.Helper()
	return n.startProcess(filepath.Base(program), program, args)
}

func (n *Node) startProcess(name, program string, args []string) *Process {
	n.t.Helper()
	cmd := exec.Command(program, args...)
	if n.hostsFile != "" {
		const script = `mount --bind "$0" /etc/hosts && exec "$@"`
		cmd = exec.Command("unshare", append([]string{"--mount", "sh", "-c", script, n.hostsFile, program}, args...)...)
	}
	cmd.Env = append([]string{"PATH=" + os.Getenv("PATH"), "HOME=" + n.t.TempDir()}, n.Env...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	stdout, err := cmd.StdoutPipe()
	must(n.t, err)
	stderr, err := cmd.StderrPipe()
	must(n.t, err)

	p := &Process{t: n.t, name: strings.Join(append([]string{name}, args...), " "), started: time.Now()}
	must(n.t, n.Do(cmd.Start))
	p.process = cmd.Process
	go func() {
		var readers sync.WaitGroup
		readers.Go(func() { p.recordLines(stdout, &p.stdout) })
		readers.Go(func() { p.recordLines(stderr, &p.stderr) })
		readers.Wait()
		_ = cmd.Wait() // The state says how it ended.
		p.updateState(func() { p.state = cmd.ProcessState })
	}()
	n.t.Cleanup(func() {
		p.Stop(syscall.SIGKILL)
		if n.t.Failed() {
			n.t.Log(p.formatTranscript())
		}
	})
	return p
}

func (p *Process) recordLines(output io.Reader, lines *[]Line) {
	for scanner := bufio.NewScanner(output); scanner.Scan(); {
		p.updateState(func() { *lines = append(*lines, Line{time.Now(), scanner.Text()}) })
	}
}

// formatTranscript returns the last lines of the program's output, with wall-clock times so that
// several transcripts can be correlated.
func (p *Process) formatTranscript() string {
	const keep, clock = 60, "15:04:05.000"
	p.mu.Lock()
	lines := slices.Concat(p.stdout, p.stderr)
	p.mu.Unlock()
	slices.SortStableFunc(lines, func(a, b Line) int { return a.At.Compare(b.At) })
	var text strings.Builder
	fmt.Fprintf(&text, "\n%s $ %s", p.started.Format(clock), p.name)
	for _, line := range lines[max(0, len(lines)-keep):] {
		fmt.Fprintf(&text, "\n%s %s", line.At.Format(clock), line.Text)
	}
	return text.String()
}

// Stdout returns the lines printed so far on standard output.
func (p *Process) Stdout() []Line {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clip(p.stdout)
}

// Stderr returns the lines printed so far on standard error.
func (p *Process) Stderr() []Line {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clip(p.stderr)
}

// Running reports whether the program is still running.
func (p *Process) Running() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.state == nil
}

// Signal sends a signal, unless the program has ended.
func (p *Process) Signal(signal os.Signal) { _ = p.process.Signal(signal) }

// awaitStdout reports whether the output satisfied condition before the program exited or limit
// passed.
func (p *Process) awaitStdout(limit time.Duration, condition func([]Line) bool) (held bool) {
	p.waitUntil(limit, func() bool {
		held = condition(p.stdout)
		return held || p.state != nil
	})
	return held
}

// Wait waits for the program to end and returns its exit code, or -1 if a
// signal ended it.
func (p *Process) Wait() int {
	p.t.Helper()
	if !p.waitUntil(WaitTimeout, func() bool { return p.state != nil }) {
		p.t.Fatalf("%s still runs after %v", p.name, WaitTimeout)
	}
	return p.state.ExitCode()
}

// Stop sends a signal and waits as [Process.Wait] does.
func (p *Process) Stop(signal os.Signal) int {
	p.t.Helper()
	p.Signal(signal)
	return p.Wait()
}

// AwaitTCP waits until address accepts a connection from the node. It is for third-party servers,
// which do not report readiness.
func (n *Node) AwaitTCP(address netip.AddrPort) {
	n.t.Helper()
	ctx, cancel := context.WithTimeout(n.t.Context(), WaitTimeout)
	defer cancel()
	for range time.Tick(10 * time.Millisecond) {
		conn, err := n.Dial(ctx, "tcp", address.String())
		if err == nil {
			conn.Close()
			return
		}
		if ctx.Err() != nil {
			n.t.Fatalf("nothing listens on %v: %v", address, err)
		}
	}
}

// SetHostsEntry makes name, and no other, resolve to addrs for programs started from now on.
func (n *Node) SetHostsEntry(name string, addrs ...netip.Addr) {
	n.t.Helper()
	var hosts []byte
	for _, addr := range addrs {
		hosts = fmt.Appendln(hosts, addr, name)
	}
	n.hostsFile = n.WriteFile("hosts", string(hosts))
}

// WriteFile stores a program's configuration for the length of the test and
// returns its path.
func (n *Node) WriteFile(name, content string) string {
	n.t.Helper()
	path := filepath.Join(n.t.TempDir(), name)
	must(n.t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// TempDir returns a new directory that lasts as long as the test, for a program's state.
func (n *Node) TempDir() string { return n.t.TempDir() }
