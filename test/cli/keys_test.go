//go:build unix

package cli

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/server/serverkey"
	"github.com/punchthrough-net/punchthrough/internal/testing/testenv"
)

func startRendezvousd(t *testing.T, args ...string) *process {
	return newCommand(t, "rendezvousd", args...).startProcess()
}

func (p *process) sendSIGHUP() {
	p.t.Helper()
	if err := p.Process.Signal(syscall.SIGHUP); err != nil {
		p.t.Fatal(err)
	}
}

func (p *process) adminAddress() string {
	p.t.Helper()
	return p.waitForStderr(`"admin":"(.*?)"`)
}

func TestAReplacementServerServesTheOldURL(t *testing.T) {
	t.Parallel()
	file := filepath.Join(t.TempDir(), "server.key")
	key := startRendezvousd(t, "keygen", file).expectExit(0).waitForStdout(`^([a-z2-7]{52})\n$`)
	again := startRendezvousd(t, "keygen", file).expectExit(0)
	again.waitForStdout("^" + key + "\n$")
	again.waitForStderr("Kept")

	flags := []string{"--key-file", file, "--listen", testenv.Address(t).String()}
	s := startSession(t, flags...)
	s.server.stopWithSignal(os.Interrupt)
	if url := serverCommand(t, flags...).startProcess().serverURL(); url != s.url || !strings.HasSuffix(url, key) {
		t.Fatalf("the URL was %s and is %s, for the key %s", s.url, url, key)
	}
	expectEchoes(t, s.joinCommand(s.invite).startProcess().listenAddress())
}

func TestNodesThatStartAtOnceShareOneKey(t *testing.T) {
	t.Parallel()
	state := t.TempDir()
	var nodes []*process
	for range 4 {
		nodes = append(nodes, serverCommand(t, "--state-dir", state, "--budget", "0").startProcess())
	}
	key := startRendezvousd(t, "keygen", filepath.Join(state, "server.key")).expectExit(0).waitForStdout(`\w+`)
	for _, node := range nodes {
		node.waitForStdout("/" + key + "\n")
	}
}

func TestKeysRotateUnderARunningGame(t *testing.T) {
	t.Parallel()
	root, dir := writeFile(t, "root.key", goldenFile), t.TempDir()
	current, next := filepath.Join(dir, "current.key"), filepath.Join(dir, "next.key")
	startRendezvousd(t, "issue", "--root", root, "--fresh", "--days", "1", current).expectExit(0).waitForStdout(goldenKey)
	s := startSession(t, "--key-file", current)
	s.server.waitForStderr("the working key expires at")
	playing := s.joinCommand(s.invite).startProcess().listenAddress()
	replace := func(with, logged string) {
		t.Helper()
		if err := os.Rename(with, current); err != nil {
			t.Fatal(err)
		}
		s.server.sendSIGHUP()
		s.server.waitForStderr(logged)
		expectEchoes(t, playing)
		expectEchoes(t, s.joinCommand(s.invite).startProcess().listenAddress())
	}

	startRendezvousd(t, "issue", "--root", root, "--renew", current, next).expectExit(0)
	replace(next, "reloaded the key")
	if strings.Contains(s.server.getAdminPath("/metrics"), "key_expiring") || strings.Contains(s.server.stderr.String(), "new lineage") {
		t.Error("the key was not renewed")
	}
	startRendezvousd(t, "keygen", next).expectExit(0)
	replace(next, "keeping the old key.*is for the URL with")
	replace(writeFile(t, "half.key", "punchthrough-working-key 1"), "keeping the old key.*exactly one key")
	startRendezvousd(t, "issue", "--root", root, "--fresh", next).expectExit(0)
	replace(next, "new lineage")
}

func TestKeyErrorsNameTheCause(t *testing.T) {
	t.Parallel()
	root, missing := writeFile(t, "root.key", goldenFile), filepath.Join(t.TempDir(), "missing.key")
	expired := writeFile(t, "expired.key", serverkey.Seed{}.IssueWorkingKey(nil, time.Now().Add(-time.Hour)).Format())
	serverCommand(t, "--key-file", missing).startProcess().expectExit(1).waitForStderr("no key at .*keygen")
	serverCommand(t, "--key-file", expired).startProcess().expectExit(1).waitForStderr("expired at .*issue")
	for cause, args := range map[string][]string{
		"is not a server key":        {"keygen", writeFile(t, "notes", "my notes")},
		"never overwritten":          {"issue", "--root", root, "--fresh", expired},
		"cannot issue others":        {"issue", "--root", expired, "--fresh", missing},
		"--root: .*no such file":     {"issue", "--root", missing, "--fresh", missing},
		"is for another URL":         {"issue", "--root", root, "--renew", expired, missing},
		"--days is 0; expected 1 to": {"issue", "--root", root, "--fresh", "--days", "0", missing},
	} {
		startRendezvousd(t, args...).expectExit(1).waitForStderr(cause)
	}
	startRendezvousd(t, "issue", "--root", root, missing).expectExit(usageStatus).waitForStderr("--renew=FILE or --fresh")
	if _, err := os.Stat(missing); err == nil {
		t.Error("a command that failed made a key")
	}
}
