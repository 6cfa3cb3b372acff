//go:build linux

// Package programs runs the programs that tests build, and reads what they print.
package programs

import (
	"bufio"
	"bytes"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/testing/testenv"
)

// waitTimeout bounds every wait. Only a failing test reaches it.
const waitTimeout = 2 * time.Minute

// Command is [exec.Command], with env added to the environment.
func Command(env []string, program string, args ...string) *exec.Cmd {
	command := exec.Command(program, args...)
	command.Env = append(os.Environ(), env...)
	return command
}

// Run runs command and returns its standard output. It fails t unless the exit status is 0.
func Run(t testing.TB, command *exec.Cmd) string {
	t.Helper()
	var stderr bytes.Buffer
	command.Stderr = &stderr
	output, err := command.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", command, err, output, &stderr)
	}
	return string(output)
}

// Make runs make with args in dir.
func Make(t testing.TB, dir string, args ...string) {
	t.Helper()
	Run(t, exec.Command(testenv.NeedProgram(t, "make"), append([]string{"-C", dir}, args...)...))
}

// A Process is a running program, which is killed when its test ends.
type Process struct {
	t       testing.TB
	command *exec.Cmd
	output  *os.File
	lines   *bufio.Scanner
	read    []string
}

// Start starts command, with standard output and standard error merged.
func Start(t testing.TB, command *exec.Cmd) *Process {
	t.Helper()
	return StartIn(t, func(start func() error) error { return start() }, command)
}

// StartIn is [Start] with the start wrapped by within, which can enter a network namespace.
func StartIn(t testing.TB, within func(func() error) error, command *exec.Cmd) *Process {
	t.Helper()
	output, input, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer input.Close()
	command.Stdout, command.Stderr, command.SysProcAttr = input, input, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := within(command.Start); err != nil {
		t.Fatal(err)
	}
	p := &Process{t: t, command: command, output: output, lines: bufio.NewScanner(output)}
	t.Cleanup(func() {
		p.Kill()
		if t.Failed() {
			_ = output.SetReadDeadline(time.Now().Add(time.Second))
			for p.lines.Scan() {
				p.read = append(p.read, p.lines.Text())
			}
			t.Logf("$ %s\n%s", command, strings.Join(p.read, "\n"))
		}
		output.Close()
	})
	return p
}

// WaitForLine reads output until a line matches pattern, and returns the text of the last group.
func (p *Process) WaitForLine(pattern string) string {
	p.t.Helper()
	expected := regexp.MustCompile(pattern)
	_ = p.output.SetReadDeadline(time.Now().Add(waitTimeout))
	for p.lines.Scan() {
		p.read = append(p.read, p.lines.Text())
		if match := expected.FindStringSubmatch(p.lines.Text()); match != nil {
			return match[len(match)-1]
		}
	}
	p.t.Fatalf("%s never printed %s", p.command, pattern)
	return ""
}

// ExpectExitCode waits for the program to exit, and fails the test unless its status is code.
func (p *Process) ExpectExitCode(code int) {
	p.t.Helper()
	defer time.AfterFunc(waitTimeout, func() { _ = p.command.Process.Kill() }).Stop()
	_ = p.command.Wait()
	if p.command.ProcessState.ExitCode() != code {
		p.t.Fatalf("%s ended with %v, expected exit status %d", p.command, p.command.ProcessState, code)
	}
}

// Kill sends SIGKILL and waits for the program to exit.
func (p *Process) Kill() { _, _ = p.command.Process.Kill(), p.command.Wait() }

// StartRendezvous starts binary, a rendezvousd, on loopback and returns its URL. flags override the
// defaults.
func StartRendezvous(t testing.TB, binary string, flags ...string) string {
	t.Helper()
	defaults := []string{"--listen", "127.0.0.1:0", "--state-dir", t.TempDir(), "--admin", "", "--log-level", "error"}
	return Start(t, exec.Command(binary, append(defaults, flags...)...)).WaitForLine(`^punch://\S+`)
}

// A HelloStarter starts a hello example with args.
type HelloStarter func(args ...string) *Process

// ExchangeHello runs host and joiner against the server at url, and checks that each receives the other's
// message.
func ExchangeHello(url string, host, joiner HelloStarter) {
	hosting := host(url)
	joining := joiner(url, hosting.WaitForLine(`^join with (\S+)`))
	for _, side := range []*Process{hosting, joining} {
		side.WaitForLine(`^the peer says "hello"$`)
		side.ExpectExitCode(0)
	}
}
