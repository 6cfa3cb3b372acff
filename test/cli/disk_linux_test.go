package cli

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/testing/testenv"
)

// mountSmallDisk mounts a tmpfs until the test ends, and returns its directory.
func mountSmallDisk(t *testing.T) string {
	testenv.NeedRoot(t)
	directory := t.TempDir()
	if err := syscall.Mount("tmpfs", directory, "tmpfs", 0, "size=256k"); err != nil {
		testenv.SkipForMissing(t, "permission to mount a tmpfs: "+err.Error())
	}
	t.Cleanup(func() { must(0, syscall.Unmount(directory, syscall.MNT_DETACH)) })
	return directory
}

// diskFaults make a disk unwritable, and return the function that repairs it.
var diskFaults = map[string]func(t *testing.T, disk string) (repair func()){
	"full": func(t *testing.T, disk string) func() {
		filler := filepath.Join(disk, "filler")
		if err := os.WriteFile(filler, make([]byte, 1<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
			t.Fatalf("filling the disk: got %v; expected ENOSPC", err)
		}
		return func() { must(0, os.Remove(filler)) }
	},
	"read-only": func(_ *testing.T, disk string) func() {
		must(0, syscall.Mount("", disk, "", syscall.MS_REMOUNT|syscall.MS_RDONLY, ""))
		return func() { must(0, syscall.Mount("", disk, "", syscall.MS_REMOUNT, "")) }
	},
}

func TestServerRestartsOnUnwritableDisk(t *testing.T) {
	t.Parallel()
	for name, injectFault := range diskFaults {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			disk := mountSmallDisk(t)
			first := serverCommand(t, "--state-dir", disk).startProcess()
			_, key, _ := strings.Cut(strings.TrimPrefix(first.serverURL(), "punch://"), "/")
			first.stopWithSignal(syscall.SIGTERM)
			injectFault(t, disk)

			server := serverCommand(t, "--state-dir", disk).startProcess()
			server.waitForStdout(key)
			server.waitForStderr("traffic count is only in memory")
			relayMessages(t, server.serverURL(), "tag")
			waitForMetric(t, server.waitForStderr(`"admin":"(.*?)"`), `(?s)\nbudget_month_spent_bytes [1-9].*daemon_warning\{kind="budget_unsaved"\} 1`, func() {})
			serverCommand(t, "--state-dir", disk).startProcess().expectExit(1).waitForStderr("another daemon")
			server.stopWithSignal(syscall.SIGTERM)
		})
	}
}

func TestRelayServesACertificateOnUnwritableDiskAndSavesAfterRepair(t *testing.T) {
	t.Parallel()
	for name, injectFault := range diskFaults {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			disk := mountSmallDisk(t)
			state := filepath.Join(disk, "state")
			repair := injectFault(t, disk)
			authority := startPebble(t, 90*24*time.Hour)
			relay := relaydCommand(t, append(authority.flags, "--state-dir", state)...).withEnv(authority.trust).startProcess()
			relay.waitForStderr("serving a certificate")
			waitForMetric(t, relay.waitForStderr(`"admin":"(.*?)"`), `(?s)kind="budget_unsaved".*kind="certificate_unsaved"`, func() {})

			repair()
			waitUntil(t, "the warnings to end", func() bool { return !strings.Contains(relay.getAdminPath("/metrics"), "_unsaved") })
			for _, pattern := range []string{"budget.json", "acme/*/play.test"} {
				if len(must(filepath.Glob(filepath.Join(state, pattern)))) != 1 {
					t.Errorf("%s was not saved after the repair", pattern)
				}
			}
		})
	}
}
