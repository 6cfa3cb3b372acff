//go:build linux

package compatibility

import "testing"

func TestReleasedClientIsToldWhyAndUntilWhenListsAreRefused(t *testing.T) {
	requireBuilds(t)
	s := current.startServer(t, "--budget", "1B")
	released.startProcess(t, "punch", "list", "--server", s.url).waitForOutput(`allowance for lists today; more comes at 00:00 UTC`)
}
