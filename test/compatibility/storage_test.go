//go:build linux

package compatibility

import (
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/punchthrough-net/punchthrough/internal/testing/redistest"
)

const jwtSecret = "a secret for tests, of at least 32 bytes"

func signToken(subject string) string {
	claims := jwt.MapClaims{"sub": subject, "exp": time.Now().Add(time.Hour).Unix()}
	return must(jwt.NewWithClaims(jwt.SigningMethodHS256, claims).SignedString([]byte(jwtSecret)))
}

// createRules gives s, which must check tokens, a rule of every kind. It returns
// a function that requires a server to hold and enforce all of them.
func createRules(t *testing.T, s *server) (requireRules func(*server)) {
	t.Helper()
	token := signToken("allowed")
	bannedIdentity, closedIdentity := filepath.Join(t.TempDir(), "banned"), filepath.Join(t.TempDir(), "closed")
	bannedKey := released.startGame(t, s.url, "-token", token, "-identity", bannedIdentity).waitForOutput(`^entered .* key=(\S+)\n`)
	closedCode := released.startGame(t, s.url, "-token", token, "-identity", closedIdentity).waitForCode()
	s.runAdminCommand("ban", "key:"+bannedKey, "--message", "key reason")
	s.runAdminCommand("ban", "subject:1042", "--message", "subject reason")
	s.runAdminCommand("ban", "address:203.0.113.7", "--message", "IPv4 reason")
	s.runAdminCommand("ban", "address:2001:db8::7", "--message", "IPv6 reason")
	s.runAdminCommand("ban", "subject:pardoned")
	s.runAdminCommand("unban", "subject:pardoned")
	s.runAdminCommand("games", "counter", "punch tunnel")
	s.runAdminCommand("minimum", "counter", "1.4", "--message", "version reason")
	s.runAdminCommand("close", closedCode, "--message", "closure reason")

	return func(s *server) {
		t.Helper()
		waitUntil(t, pollInterval, func() error {
			rules := s.runAdminCommand("rules")
			for _, expected := range []string{
				bannedKey, "key reason", "subject:1042", "subject reason", "203.0.113.7", "IPv4 reason", "2001:db8::", "IPv6 reason",
				"counter", "punch tunnel", "1.4", "version reason", closedCode, "closure reason",
			} {
				if !strings.Contains(rules, expected) {
					return fmt.Errorf("the rules lack %q:\n%s", expected, rules)
				}
			}
			return nil
		})
		for expected, flags := range map[string][]string{
			"error ErrBarred: .*key reason":       {"-identity", bannedIdentity},
			"error ErrBarred: .*subject reason":   {"-token", signToken("1042")},
			"error ErrBarred: .*closure reason":   {"-identity", closedIdentity},
			"error ErrBarred: .*game":             {"-game", "unlisted"},
			"error ErrOutdated: .*version reason": {"-version", "1.3"},
			"entered ":                            {"-version", "1.4", "-token", signToken("pardoned")},
		} {
			current.startGame(t, s.url, append([]string{"-token", token}, flags...)...).waitForOutput("^" + expected)
		}
	}
}

func TestReleasedRulesFileStaysInForce(t *testing.T) {
	requireBuilds(t)
	s := released.startServer(t, "--jwt-secret", jwtSecret)
	requireRules := createRules(t, s)
	s.restartAs(current)
	requireRules(s)

	// A change rewrites the file, which must keep the earlier rules.
	s.runAdminCommand("ban", "subject:later")
	s.restartAs(current)
	requireRules(s)
	s.runAdminCommand("unban", "subject:later")
	s.runAdminCommand("unban", "address:203.0.113.7")
}

// readSpentBytes returns the month's traffic count, from the server's metrics.
func (s *server) readSpentBytes() float64 {
	response, err := http.Get("http://" + s.admin + "/metrics")
	if err != nil {
		s.t.Fatal(err)
	}
	defer response.Body.Close()
	match := regexp.MustCompile(`(?m)^budget_month_spent_bytes (\S+)$`).FindSubmatch(must(io.ReadAll(response.Body)))
	if match == nil {
		s.t.Fatal("the metrics lack budget_month_spent_bytes")
	}
	return must(strconv.ParseFloat(string(match[1]), 64))
}

func TestReleasedTrafficCountIsKept(t *testing.T) {
	requireBuilds(t)
	// A small budget makes the file hold a count for the players' address too.
	s := released.startServer(t, "--budget", "100MB")
	host, code := released.hostTunnel(t, s.url)
	joiner := released.joinTunnel(t, code, "--server", s.url, "--relay-only")
	joiner.waitForOutput(`"path":"relay"`)
	requireEchoes(joiner)
	joiner.kill()
	host.kill()
	s.restartAs(released)
	expected := s.readSpentBytes()
	if expected < 100_000 {
		t.Fatalf("the released server counted %.0f bytes; expected at least 100,000", expected)
	}
	// The second start reads what the current server has written.
	for range 2 {
		s.restartAs(current)
		if actual := s.readSpentBytes(); actual != expected {
			t.Fatalf("budget_month_spent_bytes is %.0f; expected %.0f", actual, expected)
		}
	}
}

// readStableCodes returns the codes that a tunnel and a session of version v get
// from the server at url, with the identity files in directory.
func (v version) readStableCodes(t *testing.T, url, directory string) [2]string {
	t.Helper()
	host, tunnelCode := v.hostTunnel(t, url, "--identity", filepath.Join(directory, "tunnel"), "--name", "Friday night")
	host.stop()
	game := v.startGame(t, url, "-identity", filepath.Join(directory, "session"), "-name", "Friday night")
	sessionCode := game.waitForCode()
	game.writeLine("close")
	game.waitForExit(0)
	return [2]string{tunnelCode, sessionCode}
}

func TestReleasedKeyFilesGiveSameURLAndCodes(t *testing.T) {
	requireBuilds(t)
	directory := t.TempDir()
	root, first, second := filepath.Join(directory, "root.key"), filepath.Join(directory, "first.key"), filepath.Join(directory, "second.key")
	fresh := filepath.Join(directory, "fresh.key")
	runKeyCommand := func(v version, args ...string) string {
		return v.startProcess(t, "rendezvousd", args...).waitForExit(0)
	}
	publicKey := regexp.MustCompile(`(?m)^\w{52}$`).FindString(runKeyCommand(released, "keygen", root))
	if output := runKeyCommand(current, "keygen", root); publicKey == "" || !strings.Contains(output, publicKey) {
		t.Fatalf("keygen printed %q for a released key file; expected %q", output, publicKey)
	}
	runKeyCommand(released, "issue", "--root", root, "--renew", root, first)
	runKeyCommand(released, "issue", "--root", root, "--fresh", fresh)
	runKeyCommand(current, "issue", "--root", root, "--renew", first, second)

	for name, flags := range map[string]struct{ before, after []string }{
		"key in the state directory": {},
		"server key":                 {[]string{"--key-file", root}, []string{"--key-file", root}},
		"fresh working key":          {[]string{"--key-file", fresh}, []string{"--key-file", fresh}},
		"renewed working key":        {[]string{"--key-file", first}, []string{"--key-file", second}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			identities := t.TempDir()
			s := released.startServer(t, flags.before...)
			expected := released.readStableCodes(t, s.url, identities)
			s.flags = flags.after
			s.restartAs(current)
			if actual := current.readStableCodes(t, s.url, identities); actual != expected {
				t.Errorf("the stable codes are %v; expected %v", actual, expected)
			}
		})
	}
}

// newClusterFlags starts a Redis, and returns the flags that its nodes share.
func newClusterFlags(t *testing.T) []string {
	t.Helper()
	keyFile := filepath.Join(t.TempDir(), "server.key")
	released.startProcess(t, "rendezvousd", "keygen", keyFile).waitForExit(0)
	return []string{"--key-file", keyFile, "--redis", redistest.Start(t).URL}
}

func TestReleasedRulesInRedisStayInForce(t *testing.T) {
	requireBuilds(t)
	flags := append(newClusterFlags(t), "--jwt-secret", jwtSecret)
	releasedNode := released.startServer(t, flags...)
	requireRules := createRules(t, releasedNode)
	releasedNode.stop()
	// This node's state directory is empty, so Redis is its only source.
	requireRules(current.startServer(t, flags...))
}

func TestNodesOfBothVersionsShareRedis(t *testing.T) {
	requireBuilds(t)
	flags := newClusterFlags(t)
	nodes := map[version]*server{}
	codes := map[version]string{}
	for _, v := range []version{released, current} {
		nodes[v] = v.startServer(t, flags...)
		codes[v] = v.startGame(t, nodes[v].url, "-name", "on "+string(v), "-password", "sesame").waitForCode()
	}
	for _, pair := range versionPairs {
		owner, other := pair[0], pair[1]
		url := nodes[other].url
		listing := regexp.MustCompile(codes[owner] + ` +1/8 +password +on ` + string(owner))
		waitUntil(t, 100*time.Millisecond, func() error {
			list := other.startProcess(t, "punch", "list", "--server", url, "--game", "counter", "--game-version", "2").waitForExit(0)
			if !listing.MatchString(list) {
				return fmt.Errorf("the %s node does not list %q:\n%s", other, listing, list)
			}
			return nil
		})
		other.startGame(t, url, "-code", codes[owner], "-password", "sesame").waitForOutput(`^snapshot `)

		target := "subject:banned-at-" + string(owner)
		nodes[owner].runAdminCommand("ban", target)
		waitUntil(t, 100*time.Millisecond, func() error {
			if rules := nodes[other].runAdminCommand("rules"); !strings.Contains(rules, target) {
				return fmt.Errorf("the %s node's rules lack %q:\n%s", other, target, rules)
			}
			return nil
		})
	}
}
