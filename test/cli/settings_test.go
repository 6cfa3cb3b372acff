//go:build unix

package cli

import (
	"crypto/tls"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"
)

const testSecret = "c0ffee5ec2e7c0ffee5ec2e7c0ffee5ec2e7"

// newDaemonCommand is serverCommand or relaydCommand, with every setting in a variable.
func newDaemonCommand(t *testing.T, program string, args ...string) *process {
	if program == "relayd" {
		return relaydCommand(t, args...)
	}
	return newCommand(t, program, args...).withEnv("RENDEZVOUSD_LISTEN=127.0.0.1:0", "RENDEZVOUSD_ADMIN=127.0.0.1:0")
}

func TestDaemonsRefuseBlankSettingsByName(t *testing.T) {
	t.Parallel()
	shared := []string{"listen", "state-dir", "tls-listen", "domain", "acme-directory", "tls-cert", "tls-key"}
	for program, flags := range map[string][]string{
		"rendezvousd": {
			"jwt-secret", "jwt-secret-file", "jwt-public-key", "jwt-audience", "jwt-issuer", "key-file",
			"redis", "redis-file", "relay", "relay-secret", "relay-secret-file", "relays", "public-host", "node-host",
		},
		"relayd": {"secret", "secret-file", "public-ip", "ports"},
	} {
		for _, flag := range slices.Concat(flags, shared) {
			variable := strings.ToUpper(program + "_" + strings.ReplaceAll(flag, "-", "_"))
			for _, blank := range []string{"", " \r", `""`} {
				newDaemonCommand(t, program, "--"+flag, blank).startProcess().expectExit(usageStatus).waitForStderr("--" + flag + ": the value is blank")
				newDaemonCommand(t, program).withEnv(variable + "=" + blank).startProcess().expectExit(usageStatus).waitForStderr(variable + " is blank")
			}
		}
	}
}

func TestAddressWithUnsetHostOrPortIsRefused(t *testing.T) {
	t.Parallel()
	for program, settings := range map[string][]string{
		"rendezvousd": {"--public-host=https://", "--domain=https:///", "--node-host=[]", "--relay=/", "--listen=127.0.0.1:", "--tls-listen=127.0.0.1:"},
		"relayd":      {"--public-ip=[]", "--listen=127.0.0.1:"},
	} {
		for _, setting := range settings {
			flag, _, _ := strings.Cut(setting, "=")
			newDaemonCommand(t, program, setting).startProcess().expectExit(usageStatus).waitForStderr(flag + ": ")
		}
	}
}

func TestGamesCommandRefusesBlankName(t *testing.T) {
	t.Parallel()
	server := serverCommand(t).startProcess()
	server.runAdmin(0, "games", "tag", "--unnamed")
	server.runAdmin(1, "games", "").waitForStderr("name is blank.*--unnamed")
	server.runAdmin(0, "rules").waitForStdout(`"games": \[\s+"",\s+"tag"\s+\]`)
}

func TestBlankVariableIsAcceptedIfOverriddenOrHarmless(t *testing.T) {
	t.Parallel()
	serverCommand(t, "--jwt-secret", testSecret).withEnv("RENDEZVOUSD_JWT_SECRET=", "RENDEZVOUSD_LOG_LEVEL=", "RENDEZVOUSD_HTTP_LISTEN=").startProcess().serverURL()
}

func TestPunchHostRefusesBlankPasswordAndIdentity(t *testing.T) {
	t.Parallel()
	url := serverCommand(t).startProcess().serverURL()
	for _, flag := range []string{"password", "identity"} {
		args := []string{"host", "--server", url, "--udp", "5920", "--no-port-mapping"}
		variable := "PUNCH_" + strings.ToUpper(flag)
		newCommand(t, "punch", append(args, "--"+flag+"=")...).startProcess().expectExit(usageStatus).waitForStderr("--" + flag + ": the value is blank")
		newCommand(t, "punch", args...).withEnv(variable + "=").startProcess().expectExit(usageStatus).waitForStderr(variable + " is blank")
	}
}

func TestBlankFilesAreRefusedByName(t *testing.T) {
	t.Parallel()
	for _, content := range []string{"", "\ufeff \r\n\t\n"} {
		file := writeFile(t, "blank", content)
		for _, flag := range []string{"--jwt-secret-file", "--jwt-public-key", "--key-file", "--redis-file", "--relay-secret-file", "--relays"} {
			serverCommand(t, flag, file).startProcess().expectExit(1).waitForStderr("error: .*" + flag)
		}
	}
}

func TestStartupLineStatesTokensClusterKeyAndRuleCount(t *testing.T) {
	t.Parallel()
	state := newStateDirWithKey(t, goldenFile)
	first := serverCommand(t, "--state-dir", state).startProcess()
	first.waitForStderr(`"tokens":"not required: open to all","cluster":"none: single node","key":"` + goldenKey + `","key_file":".*server.key","rules":0`)
	first.stopWithSignal(syscall.SIGTERM)
	must(0, os.WriteFile(filepath.Join(state, "rules.json"), []byte(`{"version":1,"revision":1,"bans":{"subject:a":""},"games":["tag"]}`), 0o600))
	serverCommand(t, "--state-dir", state, "--jwt-secret", testSecret).startProcess().waitForStderr(`"tokens":"required: --jwt-secret".*"rules":2`)
}

func TestTLSListenOffKeepsTheDomainAsPublicHost(t *testing.T) {
	t.Parallel()
	serverCommand(t, "--domain", "play.test", "--tls-listen", "off", "--acme-directory", "https://127.0.0.1:1").startProcess().waitForStdout(`^punch://play\.test:\d+/\w+\n`)
}

func TestUsedStateDirectoryWithoutKeyIsRefused(t *testing.T) {
	t.Parallel()
	expectRefusal := func(state string) {
		t.Helper()
		serverCommand(t, "--state-dir", state).startProcess().expectExit(1).waitForStderr(`server.key" is missing.*restore.*start afresh.*rendezvousd keygen`)
		if _, err := os.Stat(filepath.Join(state, "server.key")); err == nil {
			t.Errorf("the refused start created a key in %s", state)
		}
	}
	for _, flags := range [][]string{nil, {"--budget", "0"}, {"--budget", "0", "--key-file", writeFile(t, "other.key", goldenFile)}} {
		state := t.TempDir()
		server := serverCommand(t, append(flags, "--state-dir", state)...).startProcess()
		server.serverURL()
		server.stopWithSignal(syscall.SIGTERM)
		key := filepath.Join(state, "server.key")
		must(0, os.RemoveAll(key))
		expectRefusal(state)
		newKey := startRendezvousd(t, "keygen", key).expectExit(0).waitForStdout(`\w+`)
		serverCommand(t, "--state-dir", state).startProcess().waitForStdout(newKey)
	}
	// Each of these can be all that the first release has left.
	for _, name := range []string{"budget.json", "budget.lock", "rules.json", "acme"} {
		expectRefusal(filepath.Dir(writeFile(t, name, "")))
	}
	expectRefusal(filepath.Dir(writeFile(t, "rules.json", `{"version":1,"revision":7}`)))
}

func TestFirstStartAcceptsUnrelatedFilesInStateDirectory(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"lost+found", "admin.token"} {
		serverCommand(t, "--state-dir", filepath.Dir(writeFile(t, name, ""))).startProcess().serverURL()
	}
	handWritten := writeFile(t, "rules.json", `{"version":1,"bans":{"subject:a":""}}`)
	serverCommand(t, "--state-dir", filepath.Dir(handWritten)).startProcess().serverURL()
}

func TestOmittedKeyFileIsRefusedWhenStateDirectoryHoldsAnotherKey(t *testing.T) {
	t.Parallel()
	state, keyFile := t.TempDir(), writeFile(t, "production.key", goldenFile)
	startServer := func(flags ...string) *process {
		return serverCommand(t, append(flags, "--state-dir", state)...).startProcess()
	}
	for _, flags := range [][]string{nil, {"--key-file", keyFile}} {
		server := startServer(flags...)
		server.serverURL()
		server.stopWithSignal(syscall.SIGTERM)
	}
	startServer().expectExit(1).waitForStderr(goldenKey + ".*give that --key-file")

	must(0, os.Rename(keyFile, filepath.Join(state, "server.key")))
	startServer().waitForStdout(goldenKey)
}

func TestFailedStartKeepsRecordOfLastServedKey(t *testing.T) {
	t.Parallel()
	state := newStateDirWithKey(t, goldenFile)
	serverCommand(t, "--state-dir", state).startProcess().serverURL()
	otherKey := filepath.Join(t.TempDir(), "other.key")
	startRendezvousd(t, "keygen", otherKey).expectExit(0)
	serverCommand(t, "--state-dir", state, "--key-file", otherKey).startProcess().expectExit(1).waitForStderr("another daemon")
	if record := string(must(os.ReadFile(filepath.Join(state, "last-served.pub")))); record != goldenKey+"\n" {
		t.Errorf("last-served.pub holds %q; expected %s", record, goldenKey)
	}
}

func TestMisplacedSecretIsNotEchoed(t *testing.T) {
	t.Parallel()
	certificate := newCertificate(t)
	var processes []*process
	for _, secret := range []string{
		testSecret, "/" + testSecret + "/x+y==", strings.Repeat(testSecret, 20), "redis://:" + testSecret + "@127.0.0.1:1",
		"punchthrough-server-key 1 " + testSecret, "-----BEGIN PRIVATE KEY-----\n" + testSecret + "\n-----END PRIVATE KEY-----",
	} {
		for _, flag := range []string{"jwt-secret-file", "jwt-public-key", "key-file", "redis-file", "relay-secret-file", "relays"} {
			variable := "RENDEZVOUSD_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
			processes = append(processes, serverCommand(t, "--"+flag, secret), serverCommand(t).withEnv(variable+"="+secret))
		}
		processes = append(processes,
			relaydCommand(t, "--secret-file", secret),
			relaydCommand(t, "--tls-cert", certificate.chain, "--tls-key="+secret),
			relaydCommand(t, "--tls-key", certificate.key, "--tls-cert="+secret),
			relaydCommand(t, "--secret", "first", secret),
			relaydCommand(t, "--secret "+secret),
			relaydCommand(t, "--secret", "-"+secret),
			serverCommand(t, secret),
			newCommand(t, "rendezvousd", "issue", "--root="+secret, "--fresh", "next.key"),
			newCommand(t, "rendezvousd", "issue", "--root", writeFile(t, "root.key", goldenFile), "--renew="+secret, "next.key"),
		)
	}
	processes = append(processes,
		newCommand(t, "rendezvousd", "keygen", "punchthrough-server-key 1 "+testSecret),
		newCommand(t, "punch", "join", "K7QD-4MZX", "--password", "two", testSecret),
		serverCommand(t, "--relay", "redis://:"+testSecret+"@127.0.0.1:1"),
		serverCommand(t).withEnv("RENDEZVOUSD_NODE_HOST=redis://:"+testSecret+"@127.0.0.1:1"),
	)
	for _, p := range processes {
		p.Env = slices.DeleteFunc(p.Env, func(v string) bool { return v == "RELAYD_SECRET=s" && slices.Contains(p.Args, "--secret-file") })
		p.startProcess().waitForStderr("error: ")
		<-p.exited
		if strings.Contains(p.stdout.String()+p.stderr.String(), testSecret) {
			t.Errorf("%q echoed the secret: %s", p.Args, p.stderr)
		}
	}
}

func TestEveryPEMBlockIsReadOrRefusedByLine(t *testing.T) {
	t.Parallel()
	first, second := newCertificate(t), newCertificate(t)
	firstPEM, secondPEM := string(must(os.ReadFile(first.chain))), string(must(os.ReadFile(second.chain)))
	indented := firstPEM + "  " + strings.ReplaceAll(secondPEM, "\n", "\n  ")
	truncated := firstPEM + secondPEM[:len(secondPEM)/2]

	chain := writeFile(t, "chain.pem", indented)
	relay := relaydCommand(t, "--tls-listen", "127.0.0.1:0", "--tls-cert", chain, "--tls-key", first.key).startProcess()
	if count := countPresentedCertificates(relay.waitForStderr(`"tls_listen":"(.*?)"`)); count != 2 {
		t.Errorf("the chain has %d certificates; expected 2", count)
	}
	must(0, os.WriteFile(chain, []byte(truncated), 0o600))
	must(0, relay.Process.Signal(syscall.SIGHUP))
	relay.waitForStderr(`reload failed.*--tls-cert.*chain.pem.*line \d+ is truncated`)

	keys := writeFile(t, "keys.pem", firstPEM)
	server := serverCommand(t, "--jwt-public-key", keys).startProcess()
	server.serverURL()
	must(0, os.WriteFile(keys, []byte(truncated), 0o600))
	must(0, server.Process.Signal(syscall.SIGHUP))
	server.waitForStderr(`reload failed.*--jwt-public-key.*line \d+ is truncated`)

	must(0, os.WriteFile(keys, []byte(indented), 0o600))
	must(0, server.Process.Signal(syscall.SIGHUP))
	server.waitForStderr("reloaded the keys for JWTs")
	key := must(jwt.ParseECPrivateKeyFromPEM(must(os.ReadFile(second.key))))
	token := must(jwt.NewWithClaims(jwt.SigningMethodES256, jwt.MapClaims{"sub": "a", "exp": time.Now().Add(time.Hour).Unix()}).SignedString(key))
	newCommand(t, "punch", "list", "--server", server.serverURL(), "--token", token).startProcess().expectExit(0)

	serverCommand(t, "--redis", "rediss://127.0.0.1:1?ca_file="+chain).startProcess().expectExit(1).waitForStderr(`ca_file.*line \d+ is truncated`)
}

func countPresentedCertificates(address string) int {
	conn := must(tls.Dial("tcp", address, &tls.Config{InsecureSkipVerify: true}))
	defer conn.Close()
	return len(conn.ConnectionState().PeerCertificates)
}
