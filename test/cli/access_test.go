//go:build unix

package cli

import (
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"golang.org/x/text/encoding/unicode"

	"github.com/punchthrough-net/punchthrough/internal/testing/redistest"
)

// runAdmin runs the admin command args against the server p, and requires the exit status.
func (p *process) runAdmin(status int, args ...string) *process {
	p.t.Helper()
	return newCommand(p.t, "rendezvousd", append(args, "--admin", p.waitForStderr(`"admin":"(.*?)"`))...).
		withEnv("RENDEZVOUSD_STATE_DIR=" + p.stateDir()).startProcess().expectExit(status)
}

func TestAdminCommandsEnforceAndPersistRules(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	s := startSession(t, "--state-dir", dir)
	s.joinCommand(s.invite).startProcess().waitForStdout(`"event":"path"`)
	s.server.runAdmin(0, "show", s.code).waitForStdout(`(?s)\(host\)\n  "key:\w{52}"\n  "address:127.0.0.1"\n.*"key:`)

	s.server.runAdmin(0, "minimum", "punch tunnel", "2", "--message", "get \x1b[2J")
	s.joinCommand(s.invite).startProcess().expectExit(1).waitForStderr(`too old.*get \\x1b\[2J`)
	s.server.runAdmin(0, "minimum", "punch tunnel", "--any")
	s.server.runAdmin(0, "games", "dodgeball")
	s.joinCommand(s.invite).startProcess().expectExit(1).waitForStderr("does not serve this game")
	s.server.runAdmin(0, "games", "--all")
	s.joinCommand(s.invite).startProcess().waitForStdout(`"event":"path"`)

	s.server.runAdmin(1, "ban", "1042").waitForStderr("does not start with subject:")
	s.server.runAdmin(1, "unban", "subject:1042").waitForStderr("is not banned")
	s.server.runAdmin(1, "close", "K7QD-4MZX").waitForStderr("no session K7QD-4MZX")
	s.server.runAdmin(1, "minimum", "tag", "latest").waitForStderr("does not start with a number")
	s.server.runAdmin(1, "games").waitForStderr("--all")
	s.server.runAdmin(0, "close", s.code, "--message", "its name")
	s.host.expectExit(1).waitForStderr("closed the session: its name")

	s.server.runAdmin(0, "ban", "Address: 127.0.0.1", "--message", "spam")
	s.server.stopWithSignal(syscall.SIGTERM)
	again := serverCommand(t, "--state-dir", dir).startProcess()
	newCommand(t, "punch", "list", "--server", again.serverURL()).startProcess().expectExit(1).waitForStderr("banned from it: spam")
	again.runAdmin(0, "rules").waitForStdout(`"address:127.0.0.1": "spam"`)
	again.runAdmin(0, "unban", "address:127.0.0.1")
	newCommand(t, "punch", "list", "--server", again.serverURL()).startProcess().expectExit(0)
}

func TestDamagedRulesStopTheServer(t *testing.T) {
	t.Parallel()
	dir := newStateDirWithKey(t, goldenFile)
	must(0, os.WriteFile(filepath.Join(dir, "rules.json"), []byte(`{"version":1,"ba`), 0o600))
	serverCommand(t, "--state-dir", dir).startProcess().expectExit(1).waitForStderr("rules.json.*restore the file")
}

func TestUnknownKeyInRulesStopsTheServer(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	first := serverCommand(t, "--state-dir", dir).startProcess()
	first.serverURL()
	first.stopWithSignal(syscall.SIGTERM)
	must(0, os.WriteFile(filepath.Join(dir, "rules.json"), []byte(`{"version": 1, "ban": {"subject:a": ""}}`), 0o600))
	serverCommand(t, "--state-dir", dir).startProcess().expectExit(1).waitForStderr(`rules.json.*unknown key "ban"`)
}

func TestImportAddsTheMissingRulesOfABackup(t *testing.T) {
	t.Parallel()
	server := serverCommand(t).startProcess()
	server.runAdmin(0, "ban", "subject:1042", "--message", "present")
	server.runAdmin(0, "ban", "subject:other")
	server.runAdmin(0, "import", must(filepath.Abs("../../internal/server/access/testdata/version1.json"))).waitForStdout("added 5 rules, and skipped 2")
	backup := server.runAdmin(0, "rules").waitForStdout(`(?s).*"address:203.0.113.7": "spam".*"subject:1042": "present".*"subject:other".*"dodgeball".*`)

	server.runAdmin(0, "unban", "subject:other")
	fromStdin := newCommand(t, "rendezvousd", "import", "-", "--admin", server.adminAddress()).withEnv(server.Env...)
	fromStdin.Stdin = strings.NewReader(must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(backup))) // as PowerShell saves it
	fromStdin.startProcess().expectExit(0).waitForStdout("added 1 rules")
	server.runAdmin(0, "rules").waitForStdout(`"subject:other"`)
	server.runAdmin(1, "import", filepath.Join(server.stateDir(), "server.key")).waitForStderr("read the rules to import")
}

func TestHandEditOfRulesIsMergedAndNeverOverwritten(t *testing.T) {
	t.Parallel()
	server := serverCommand(t).startProcess()
	server.runAdmin(0, "ban", "subject:first")
	file := filepath.Join(server.stateDir(), "rules.json")
	replaceInFile := func(before, after string) {
		must(0, os.WriteFile(file, []byte(strings.Replace(string(must(os.ReadFile(file))), before, after, 1)), 0o600))
	}
	replaceInFile("subject:first", "subject:second")
	must(0, server.Process.Signal(syscall.SIGHUP))
	server.waitForStderr("reloaded the rules")
	server.runAdmin(0, "rules").waitForStdout(`"bans": {\s+"subject:second": ""\s+}`)

	replaceInFile(`"bans": {`, `"banns": {"subject:third": "",`)
	server.runAdmin(1, "ban", "subject:fourth").waitForStderr(`unknown key "banns"`)
	replaceInFile("banns", "bans")
	server.runAdmin(0, "ban", "subject:fourth")
	server.runAdmin(0, "rules").waitForStdout(`(?s)subject:fourth.*subject:second.*subject:third`)
}

func TestTokensWithARotatedSecret(t *testing.T) {
	t.Parallel()
	const old, next = "the first secret, which has 32 bytes", "the second secret, which has 32 bytes"
	file := filepath.Join(t.TempDir(), "secret")
	must(0, os.WriteFile(file, []byte(old+"\r\n"), 0o600))
	server := serverCommand(t, "--jwt-secret-file", file).startProcess()
	list := func(secret string) *process {
		token := jwt.NewWithClaims(jwt.SigningMethodHS256, jwt.MapClaims{"sub": "a", "exp": time.Now().Add(time.Hour).Unix()})
		return newCommand(t, "punch", "list", "--server", server.serverURL()).withEnv("PUNCH_TOKEN=" + must(token.SignedString([]byte(secret)))).startProcess()
	}
	list(old).expectExit(0)
	list(next).expectExit(1).waitForStderr("not signed with a key that the server knows.* as --token")
	must(0, os.WriteFile(file, []byte(next), 0o600))
	must(0, server.Process.Signal(syscall.SIGHUP))
	server.waitForStderr("reloaded the keys for JWTs")
	list(next).expectExit(0)
	list(old).expectExit(1)
	serverCommand(t, "--jwt-audience", "game").startProcess().expectExit(1).waitForStderr("need --jwt-secret")
}

func TestNodesShareAKeyAndARedis(t *testing.T) {
	t.Parallel()
	redis, key := redistest.Start(t).URL, filepath.Join(t.TempDir(), "server.key")
	newCommand(t, "rendezvousd", "keygen", key).startProcess().expectExit(0)
	s := startSession(t, "--key-file", key, "--redis", redis)
	other := serverCommand(t, "--key-file", key).withEnv("RENDEZVOUSD_REDIS=" + redis).startProcess()
	expectEchoes(t, s.joinCommand(s.code, "--server", other.serverURL()).startProcess().listenAddress())
	other.runAdmin(1, "show", s.code).waitForStderr("lives on another node")
	other.runAdmin(0, "close", s.code)
	s.host.expectExit(1).waitForStderr("closed the session")
	serverCommand(t, "--redis", redis).startProcess().expectExit(1).waitForStderr("have another key")
}

func TestAppGameKitListRequestIsServed(t *testing.T) {
	t.Parallel()
	server := serverCommand(t, "--appgamekit", "127.0.0.1:0").startProcess()
	conn := must(net.Dial("udp", server.waitForStderr(`"appgamekit":"(.*?)"`)))
	defer conn.Close()
	must(0, conn.SetDeadline(time.Now().Add(waitTimeout)))
	must(conn.Write([]byte("\x05\x00\x00\x00+List")))
	reply := make([]byte, 64)
	reply = reply[:must(conn.Read(reply))]
	if string(reply) != "\x0c\x00\x00\x00+SERVERSDONE" {
		t.Errorf("got %q", reply)
	}
	server.stopWithSignal(syscall.SIGTERM)
}
