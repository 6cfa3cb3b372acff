//go:build unix

package cli

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"
)

func TestMinimumRefusesBlankGameName(t *testing.T) {
	t.Parallel()
	server := serverCommand(t).startProcess()
	for _, args := range [][]string{{"", "1"}, {" \t", "1"}, {"", "--any"}, {"tag", "1", "--unnamed"}} {
		server.runAdmin(1, append([]string{"minimum"}, args...)...).waitForStderr("--unnamed")
	}
	server.runAdmin(0, "minimum", "--unnamed", "2")
	server.runAdmin(0, "rules").waitForStdout(`"": \{\s*"version": "2"`)
	server.runAdmin(0, "minimum", "--unnamed", "--any")
}

func TestDeletedRulesFileIsWrittenAgain(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	file := filepath.Join(dir, "rules.json")
	server := serverCommand(t, "--state-dir", dir).startProcess()
	server.runAdmin(0, "ban", "address:192.0.2.1")
	must(0, os.Remove(file))
	server.waitForStderr("rules file was deleted")
	must(0, os.Remove(file)) // and a stop that precedes the next check
	server.stopWithSignal(syscall.SIGTERM)
	serverCommand(t, "--state-dir", dir).startProcess().runAdmin(0, "rules").waitForStdout("address:192.0.2.1")
}
