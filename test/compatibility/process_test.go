//go:build linux

package compatibility

import (
	"fmt"
	"io"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/testing/testenv"
)

const (
	// waitTimeout bounds every wait. Only a failing test reaches it.
	waitTimeout  = 40 * time.Second
	pollInterval = 20 * time.Millisecond
)

// waitUntil calls check every interval until it returns nil, and fails t with
// its last error after waitTimeout.
func waitUntil(t *testing.T, interval time.Duration, check func() error) {
	t.Helper()
	deadline := time.Now().Add(waitTimeout)
	for err := check(); err != nil; err = check() {
		if time.Now().After(deadline) {
			t.Fatalf("after %v: %v", waitTimeout, err)
		}
		time.Sleep(interval)
	}
}

// A process is a program that runs until it exits or its test ends.
type process struct {
	t       *testing.T
	command *exec.Cmd
	stdin   io.Writer
	exited  chan struct{}
	// exitChecked is set once the program has exited as expected. Its output is
	// then left out of a failed test's log.
	exitChecked bool

	mu sync.Mutex
	// output is standard output and standard error, interleaved.
	output strings.Builder
}

// newProcess prepares a program of version v, with an empty home directory.
// It inherits no environment, and asks no router for a port mapping.
func (v version) newProcess(t *testing.T, program string, args ...string) *process {
	p := &process{t: t, command: exec.Command(v.programPath(program), args...), exited: make(chan struct{})}
	p.command.Env = []string{"HOME=" + t.TempDir(), "PUNCH_NO_PORT_MAPPING=true"}
	p.command.Stdout, p.command.Stderr = p, p
	p.command.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return p
}

// startProcess starts a program of version v. See [version.newProcess].
func (v version) startProcess(t *testing.T, program string, args ...string) *process {
	t.Helper()
	return v.newProcess(t, program, args...).start()
}

// withEnv adds variables of the form NAME=value, before the process starts.
func (p *process) withEnv(variables ...string) *process {
	p.command.Env = append(p.command.Env, variables...)
	return p
}

func (p *process) start() *process {
	p.t.Helper()
	if p.stdin == nil {
		p.stdin = must(p.command.StdinPipe())
	}
	if err := p.command.Start(); err != nil {
		p.t.Fatal(err)
	}
	go func() {
		defer close(p.exited)
		_ = p.command.Wait() // waitForExit checks the status
	}()
	p.t.Cleanup(func() {
		p.kill()
		if p.t.Failed() && !p.exitChecked {
			p.t.Logf("$ %s\n%s", p.command, verboseLines.ReplaceAllString(p.readOutput(), ""))
		}
	})
	return p
}

// verboseLines matches the game's output that is too long for a test's log.
var verboseLines = regexp.MustCompile(`(?m)^(message|report|snapshot) .*\n`)

// Write receives the program's output.
func (p *process) Write(data []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.Write(data)
}

func (p *process) readOutput() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.String()
}

// writeLine writes line to the program's standard input.
func (p *process) writeLine(line string) {
	p.t.Helper()
	if _, err := fmt.Fprintln(p.stdin, line); err != nil {
		p.t.Fatalf("write %q to %s: %v", line, p.command, err)
	}
}

// waitForOutput waits until the output matches pattern, in which ^ and $ match
// at each line, and returns the text of the pattern's last group.
func (p *process) waitForOutput(pattern string) (group string) {
	p.t.Helper()
	expected := regexp.MustCompile("(?m)" + pattern)
	waitUntil(p.t, pollInterval, func() error {
		p.t.Helper()
		hasExited := p.hasExited()
		if groups := expected.FindStringSubmatch(p.readOutput()); groups != nil {
			group = groups[len(groups)-1]
			return nil
		}
		err := fmt.Errorf("%s has not printed %q", p.command, pattern)
		if hasExited {
			p.t.Fatalf("%v, and ended with %v", err, p.command.ProcessState)
		}
		return err
	})
	return group
}

func (p *process) hasExited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// waitForExit waits for the program to exit with status, and returns its output.
func (p *process) waitForExit(status int) string {
	p.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(waitTimeout):
		p.t.Fatalf("%s is still running after %v", p.command, waitTimeout)
	}
	if p.command.ProcessState.ExitCode() != status {
		p.t.Fatalf("%s ended with %v; expected status %d", p.command, p.command.ProcessState, status)
	}
	p.exitChecked = true
	return p.readOutput()
}

// stop sends SIGTERM and requires exit status 0.
func (p *process) stop() {
	p.t.Helper()
	_ = p.command.Process.Signal(syscall.SIGTERM)
	p.waitForExit(0)
}

// kill ends the program as a crash does.
func (p *process) kill() {
	_ = p.command.Process.Kill()
	<-p.exited
}

// A server is a rendezvousd whose addresses, state directory and flags stay the
// same when its binary is replaced.
type server struct {
	*process
	version                       version
	url                           string
	listen, admin, stateDirectory string
	flags                         []string
}

// startServer starts a rendezvousd of version v with a new state directory.
func (v version) startServer(t *testing.T, flags ...string) *server {
	t.Helper()
	s := &server{listen: testenv.Address(t).String(), admin: testenv.Address(t).String(), stateDirectory: t.TempDir(), flags: flags}
	s.url = s.launchVersion(t, v)
	return s
}

// launchVersion starts the binary of version v, and returns the URL that it prints.
func (s *server) launchVersion(t *testing.T, v version) string {
	t.Helper()
	s.version = v
	s.process = s.newCommand(t, append([]string{"--listen", s.listen}, s.flags...)).start()
	return s.waitForOutput(`^(punch://\S+)\n`)
}

// restartAs stops the server, starts version v in its stead and requires the same URL.
func (s *server) restartAs(v version) {
	s.t.Helper()
	s.stop()
	if url := s.launchVersion(s.t, v); url != s.url {
		s.t.Fatalf("the %s server's URL is %s; expected %s", v, url, s.url)
	}
}

// runAdminCommand runs a command such as ban to its successful end, and returns its output.
func (s *server) runAdminCommand(args ...string) string {
	s.t.Helper()
	return s.newCommand(s.t, args).start().waitForExit(0)
}

func (s *server) newCommand(t *testing.T, args []string) *process {
	return s.version.newProcess(t, "rendezvousd", append(args, "--admin", s.admin)...).withEnv("RENDEZVOUSD_STATE_DIR=" + s.stateDirectory)
}
