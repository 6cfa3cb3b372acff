package daemon

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/internal/testing/testenv"
)

type testCommand struct {
	Listen   Address `default:":3478"`
	Allow    Ranges
	MaxPerIP int
	Flags

	run func(context.Context, *Process) error
}

func (c *testCommand) Run(ctx context.Context, p *Process) error { return c.run(ctx, p) }

func parseArgs(args ...string) (*testCommand, error) {
	command := new(testCommand)
	_, err := Program{Name: "testd"}.newServerParser(command).Parse(args)
	return command, err
}

func expectError(t *testing.T, err error, substring string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), substring) {
		t.Errorf("got error %v, expected one with %q", err, substring)
	}
}

func TestFlagsOverrideTheEnvironment(t *testing.T) {
	t.Setenv("TESTD_MAX_PER_IP", "7")
	t.Setenv("TESTD_LISTEN", "127.0.0.1:1")
	t.Setenv("TESTD_LOG_LEVEL", "DEBUG")
	t.Setenv("TESTD_ALLOW", "10.0.0.0/8, ::1")
	t.Setenv("TESTD_ADMIN", "")
	t.Setenv("TESTD_VERSION", "1.2") // as a container image might
	for expected, args := range map[string][]string{
		`7 127.0.0.1:1 debug [10.0.0.0/8 ::1/128] ""`: nil,
		`0 [::1]:0 warn [192.0.2.0/24 192.0.2.9/32] ":1"`: {
			"--max-per-ip=0", "--listen=[::1]:0", "--log-level=warn", "--allow=192.0.2.0/24", "--allow=192.0.2.9", "--admin=:1",
		},
	} {
		c, err := parseArgs(args...)
		if err != nil {
			t.Fatal(err)
		}
		if actual := fmt.Sprintf("%v %v %v %v %q", c.MaxPerIP, c.Listen, c.LogLevel, c.Allow.Prefixes, *c.Admin); actual != expected {
			t.Errorf("got %s, expected %s", actual, expected)
		}
	}
}

func TestErrorListsToolsWhenToolFollowsFlag(t *testing.T) {
	_, err := parseArgs("--admin", "9478", "health")
	expectError(t, Program{Tools: []Tool{healthTool}}.addToolHint(err), "comes before any flag, and is one of: health")
}

func TestBlankVariablesAreIgnoredAndPaddedOnesTrimmed(t *testing.T) {
	t.Setenv("TESTD_LISTEN", "")
	t.Setenv("TESTD_MAX_PER_IP", " 7\r")
	t.Setenv("TESTD_LOG_LEVEL", "\r")
	c, err := parseArgs()
	if err != nil {
		t.Fatal(err)
	}
	if actual, expected := fmt.Sprint(c.Listen, c.MaxPerIP, c.LogLevel, c.Admin), "0.0.0.0:3478 7 info <nil>"; actual != expected {
		t.Errorf("got %s, expected %s", actual, expected)
	}
}

func TestABareAdminPortIsOnLoopback(t *testing.T) {
	listener, err := listenAdmin(new("0"), "", zap.NewNop())
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	if address := listener.Addr().String(); !strings.HasPrefix(address, "127.0.0.1:") {
		t.Errorf("it listens on %s", address)
	}
}

func TestAdminAddressAcceptsURLForm(t *testing.T) {
	if host, port, err := splitAdminAddress("http://localhost:9478/"); host != "localhost" || port != "9478" || err != nil {
		t.Errorf("got %q, %q, %v", host, port, err)
	}
	_, err := listenAdmin(new("off"), "", zap.NewNop())
	expectError(t, err, `write PORT or HOST:PORT, or "" for none`)
}

func TestAddress(t *testing.T) {
	for text, expected := range map[string]string{":3478": "0.0.0.0:3478", "3478\r\n": "0.0.0.0:3478", "[::]:0": "[::]:0", "udp://[::]:1/": "[::]:1", "localhost:5": "127.0.0.1:5"} {
		if c, err := parseArgs("--listen", text); err != nil || c.Listen.String() != expected {
			t.Errorf("%q: got %v, %v; expected %s", text, c.Listen, err, expected)
		}
	}
	for _, text := range []string{"", "127.0.0.1", ":65536", "::1:5"} {
		_, err := parseArgs("--listen", text)
		expectError(t, err, "HOST:PORT")
	}
	_, err := parseArgs("--allow", "10.0.0.0/33")
	expectError(t, err, "neither a range")
}

func TestSecret(t *testing.T) {
	file := func(content string) string {
		name := filepath.Join(t.TempDir(), "secret")
		if err := os.WriteFile(name, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		return name
	}
	for _, given := range [][2]string{{" a b\n", ""}, {"", file("\uFEFFa b \r\n")}, {"", file("\xff\xfea\x00 \x00b\x00\r\x00\n\x00")}, {"", file("# since May\n#\na b")}} {
		if actual, err := ReadSecret("--secret", given[0], given[1]); actual != "a b" || err != nil {
			t.Errorf("%q: got %q, %v", given, actual, err)
		}
	}
	for substring, given := range map[string][2]string{
		"not both":      {"a", file("a")},
		"starts with #": {"", file("new\n #old\n")},
		"is empty":      {"", file("\n")},
		"too long":      {"", file(strings.Repeat("a", maxSecretFile+1))},
		"--secret-file": {"", filepath.Join(t.TempDir(), "missing")},
	} {
		_, err := ReadSecret("--secret", given[0], given[1])
		expectError(t, err, substring)
	}
}

func TestListen(t *testing.T) {
	conn, listener, err := Listen(socket.System, netip.MustParseAddrPort("127.0.0.1:0"))
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	defer conn.Close()
	if listener.Addr().String() != conn.LocalAddr().String() {
		t.Errorf("UDP is on %v and TCP on %v", conn.LocalAddr(), listener.Addr())
	}
}

func TestListenFailsWhenPortIsInUse(t *testing.T) {
	local := testenv.Address(t)
	conn, listener, err := Listen(socket.System, local)
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	_, _, err = Listen(socket.System, local)
	expectError(t, err, "listen udp")
	conn.Close()
	for range 2 { // the first failure must close its UDP socket
		_, _, err = Listen(socket.System, local)
		expectError(t, err, "listen tcp")
		expectError(t, err, "choose another with --listen")
	}
}

func TestAdminServesUntilALoopFails(t *testing.T) {
	failure, stopped := errors.New("broken"), make(chan struct{})
	command := &testCommand{run: func(ctx context.Context, p *Process) error {
		return p.Serve(ctx, func() error { close(stopped); return nil },
			func() error { <-stopped; return nil },
			func() error {
				for path, expected := range map[string]string{"/healthz": "ok", "/metrics": "go_goroutines"} {
					response, err := http.Get("http://" + p.admin.Addr().String() + path)
					if err != nil {
						return err
					}
					body, _ := io.ReadAll(response.Body)
					response.Body.Close()
					if !strings.Contains(string(body), expected) {
						t.Errorf("%s: %s", path, body)
					}
				}
				return failure
			})
	}}
	if err := (Program{Admin: "127.0.0.1:0"}).runCommand(t.Context(), command, zap.NewNop(), nil); !errors.Is(err, failure) {
		t.Fatalf("got %v, expected the loop's error", err)
	}
}

func TestAdminPortInUseIsFatalOnlyIfConfigured(t *testing.T) {
	other, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer other.Close()
	taken := other.Addr().String()
	core, logs := observer.New(zap.WarnLevel)

	_, err = listenAdmin(&taken, "", zap.New(core))
	expectError(t, err, "choose another with --admin")
	for warnings, configured := range []*string{new(""), nil} {
		if listener, err := listenAdmin(configured, taken, zap.New(core)); listener != nil || err != nil || logs.Len() != warnings {
			t.Errorf("got %v, %v and %d warnings; expected only %d warnings", listener, err, logs.Len(), warnings)
		}
	}
}
