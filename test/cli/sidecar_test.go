//go:build unix

package cli

import (
	"bufio"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/testing/testenv"
)

type object = map[string]any

// A sidecarClient is an authenticated connection to punch sidecar.
type sidecarClient struct {
	t         *testing.T
	conn      net.Conn
	responses *bufio.Reader
}

// connectToSidecar connects to the sidecar that has published address.
func connectToSidecar(t *testing.T, address string) *sidecarClient {
	var fields struct {
		Port   int
		Secret string
	}
	if err := json.Unmarshal([]byte(address), &fields); err != nil {
		t.Fatalf("the address %q: %v", address, err)
	}
	conn := must(net.Dial("tcp", fmt.Sprint("127.0.0.1:", fields.Port)))
	t.Cleanup(func() { conn.Close() })
	c := &sidecarClient{t, conn, bufio.NewReader(conn)}
	c.callMethod("authenticate", object{"secret": fields.Secret})
	return c
}

func (c *sidecarClient) callMethod(method string, params object) any {
	c.t.Helper()
	_ = c.conn.SetDeadline(time.Now().Add(waitTimeout))
	must(fmt.Fprintf(c.conn, "%s\n", must(json.Marshal(object{"jsonrpc": "2.0", "id": 1, "method": method, "params": params}))))
	var response struct{ Result, Error any }
	line, err := c.responses.ReadBytes('\n')
	if err != nil || json.Unmarshal(line, &response) != nil || response.Error != nil {
		c.t.Fatalf("the response to %s is %q, with the error %v", method, line, err)
	}
	return response.Result
}

// waitForEvent discards the events of root up to the first of type kind, and returns that.
func (c *sidecarClient) waitForEvent(root any, kind string) object {
	c.t.Helper()
	for deadline := time.Now().Add(waitTimeout); time.Now().Before(deadline); time.Sleep(2 * time.Millisecond) {
		for _, event := range c.callMethod("poll", object{"handle": root, "count": 1}).([]any) {
			if event := event.(object); event["type"] == kind {
				return event
			}
		}
	}
	c.t.Fatalf("no %s event within %v", kind, waitTimeout)
	return nil
}

// waitForFile waits until the existence of file is as expected.
func waitForFile(t *testing.T, file string, isExpected bool) {
	t.Helper()
	for deadline := time.Now().Add(waitTimeout); time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		if _, err := os.Stat(file); (err == nil) == isExpected {
			return
		}
	}
	t.Fatalf("after %v, the existence of %s is not %v", waitTimeout, file, isExpected)
}

// startShell starts a shell that runs script with args. Its output is discarded, so that its exit does not wait for a child's.
func startShell(t *testing.T, script string, args ...string) *process {
	shell := newCommand(t, "punch", append([]string{"-c", script, filepath.Join(binaryDirectory, "punch")}, args...)...)
	shell.Path, shell.Stdout, shell.Stderr = "/bin/sh", nil, nil
	return shell.startProcess()
}

func TestSidecarOfKilledGameHandsOverItsSessionAndExits(t *testing.T) {
	t.Parallel()
	url, addressFile := serverCommand(t).startProcess().serverURL(), filepath.Join(t.TempDir(), "address.json")
	game := startShell(t, `"$0" sidecar --address-file "$1" & wait`, addressFile)
	waitForFile(t, addressFile, true)
	if mode := must(os.Stat(addressFile)).Mode().Perm(); mode != 0o600 {
		t.Errorf("the address file has the mode %o; expected 600", mode)
	}
	host := connectToSidecar(t, string(must(os.ReadFile(addressFile))))
	hostRoot := host.callMethod("client_open", object{"server_url": url})
	hosted := host.callMethod("session_host", object{"handle": hostRoot, "host_timeout_ms": 60_000})
	code := host.waitForEvent(hostRoot, "joined")["code"]

	guestSidecar := newCommand(t, "punch", "sidecar").startProcess()
	guest := connectToSidecar(t, guestSidecar.waitForStdout(`(.*)\n`))
	guestRoot := guest.callMethod("client_open", object{"server_url": url})
	joined := guest.callMethod("session_join", object{"handle": guestRoot, "code": code})
	guest.waitForEvent(guestRoot, "host_changed")
	guest.callMethod("session_send_to_host", object{"handle": joined, "data": []byte("move")})
	host.waitForEvent(hostRoot, "message")
	largestState := []byte(strings.Repeat("s", 1<<20))
	host.callMethod("session_publish_state", object{"handle": hosted, "data": largestState})

	_ = game.Process.Kill()
	if state := guest.waitForEvent(guestRoot, "host_changed")["data"]; fmt.Sprintf("%q", state) != string(must(json.Marshal(largestState))) {
		t.Errorf("the next host has the state %.40q; expected the last one published", state)
	}
	waitForFile(t, addressFile, false)
	guest.callMethod("shutdown", nil)
	guestSidecar.expectExit(0)
}

func TestSidecarExampleInManualExchangesMessage(t *testing.T) {
	t.Parallel()
	python := testenv.NeedProgram(t, "python3")
	script := regexp.MustCompile("(?s)```python(.*?)```").FindSubmatch(must(os.ReadFile("../../docs/sidecar.md")))[1]
	game := newCommand(t, "punch", "-c", string(script), serverCommand(t).startProcess().serverURL())
	game.Path, game.Args[0] = python, python
	game.withEnv("PATH=" + binaryDirectory + ":" + os.Getenv("PATH")).startProcess().waitForStdout(`"data": "aGVsbG8="`)
}

func TestSidecarExitsWithProcessThatItIsGiven(t *testing.T) {
	t.Parallel()
	game := startShell(t, "exec /bin/sleep 600")
	newSidecar := func() *process {
		return newCommand(t, "punch", "sidecar", "--parent", fmt.Sprint(game.Process.Pid)).startProcess()
	}
	running := newSidecar()
	connectToSidecar(t, running.waitForStdout(`(.*)\n`)).callMethod("version", nil)
	_ = game.Process.Kill()
	running.expectExit(0)
	newSidecar().expectExit(0)
}
