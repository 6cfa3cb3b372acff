//go:build unix

package cli

import (
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func startHost(t *testing.T, url string, flags ...string) (host *process, code string) {
	t.Helper()
	host = newCommand(t, "punch", append([]string{"host", "--server", url, "--udp", startGame(t, "127.0.0.1:0").LocalAddr().String(), "--json"}, flags...)...).startProcess()
	return host, host.waitForStdout(`"code":"(.*?)"`)
}

func listSessions(t *testing.T, url string, flags ...string) string {
	t.Helper()
	return newCommand(t, "punch", append([]string{"list", "--server", url}, flags...)...).withEnv("PUNCH_NAME=a host's").startProcess().expectExit(0).stdout.String()
}

func TestPublicSessionEnforcesPasswordAndCapacity(t *testing.T) {
	t.Parallel()
	url := serverCommand(t).startProcess().serverURL()
	host, code := startHost(t, url, "--name", "Friday", "--password", "sesame", "--max-players", "1")
	join := func(variables ...string) *process {
		return session{t: t}.joinCommand(code, "--server", url).withEnv(variables...).startProcess()
	}
	expect := func(pattern string) {
		t.Helper()
		actual := strings.Join(strings.Fields(listSessions(t, url)), " ")
		if !regexp.MustCompile(code + " " + pattern + " Friday port=").MatchString(actual) {
			t.Fatalf("the list is %q, expected %q", actual, pattern)
		}
	}
	expect(`0/1 password`)
	join().expectExit(1).waitForStderr("the password is wrong or missing.* as --password")
	player := join("PUNCH_PASSWORD=sesame\r\n")
	expectEchoes(t, player.listenAddress())
	expect(`1/1 full`)
	join("PUNCH_PASSWORD=sesame").expectExit(1).waitForStderr("the session is full: 1 of its 1 seats are taken")

	player.stopWithSignal(os.Interrupt)
	host.waitForStdout(`"event":"left"`)
	expectEchoes(t, session{t: t}.joinCommand(code, "--server", url, "--password", "sesame").startProcess().listenAddress())
}

func TestAnIdentityKeepsItsCode(t *testing.T) {
	t.Parallel()
	url, file := serverCommand(t).startProcess().serverURL(), filepath.Join(t.TempDir(), "host.key")
	crashed, code := startHost(t, url, "--identity", file)
	_ = crashed.Process.Kill()
	if _, again := startHost(t, url, "--identity", file); again != code {
		t.Fatalf("the code went from %s to %s", code, again)
	}
	expectEchoes(t, session{t: t}.joinCommand(code, "--server", url).startProcess().listenAddress())
	if actual := listSessions(t, url); actual != "No sessions found.\n" {
		t.Errorf("a game with no name is listed: %s", actual)
	}
}

var pingField = regexp.MustCompile(`,"ping_ms":\d+`)

func TestPunchListEstimatesPing(t *testing.T) {
	t.Parallel()
	url := serverCommand(t).startProcess().serverURL()
	startHost(t, url, "--name", "Friday")
	// The ping is unknown if the server answers late.
	waitUntil(t, "a listing with a ping", func() bool {
		return pingField.MatchString(listSessions(t, url, "--order", "Ping", "--max-ping", "1m", "--json"))
	})
}

func TestPunchListMatchesHTTPList(t *testing.T) {
	t.Parallel()
	server := serverCommand(t, "--http-listen", "127.0.0.1:0").startProcess()
	url := server.serverURL()
	startHost(t, url, "--name", "Ash", "--property", "level=1")
	startHost(t, url, "--name", "Bé 🎮 <i>\x1b[31m", "--property", "level=20", "--property", "maps=a,b;c")
	startHost(t, url, "--name", "Cedar", "--property", "level=3")

	flags := []string{"--filter", "level > 1", "--order", "property:level", "--reverse", "--limit", "1"}
	if actual := listSessions(t, url, flags...); !strings.Contains(actual, "Bé 🎮 <i>�[31m  level=20 maps=a,b;c port=") || !strings.Contains(actual, "1 to 1 of 2. For more, add --offset 1") {
		t.Errorf("the list is %q", actual)
	}
	response, err := http.Get("http://" + server.waitForStderr(`"http":"(.*?)"`) + "/sessions?filter=level>1&order=property:level&reverse&limit=1")
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	web, printed := string(must(io.ReadAll(response.Body))), listSessions(t, url, append(flags, "--json")...)
	if web != pingField.ReplaceAllString(printed, "") || !strings.Contains(web, `"total":2`) || strings.Contains(web, "127.0.0.1") {
		t.Errorf("HTTP gave %s and punch list %s", web, printed)
	}
	if actual := listSessions(t, url, "--game", "chess", "--game-version", "2", "--json"); actual != `{"total":0,"sessions":[]}`+"\n" {
		t.Errorf("another game's list is %s", actual)
	}
}

func TestBadListingFlagsAreExplained(t *testing.T) {
	t.Parallel()
	url := serverCommand(t).startProcess().serverURL()
	for words, args := range map[string][]string{
		"such as map=dust":   {"list", "--filter", "map"},
		"players, name, age": {"list", "--order", "size"},
		"expected 0 to 50":   {"list", "--limit", "51"},
		"at least 1ms":       {"list", "--max-ping", "80us"},
		"limit is 64":        {"host", "--udp", "9", "--name", strings.Repeat("n", 65)},
		"expected 1 to 250":  {"host", "--udp", "9", "--max-players", "251"},
		"give --name":        {"host", "--udp", "9", "--property", "map=dust"},
	} {
		newCommand(t, "punch", append(args, "--server", url)...).startProcess().expectExit(1).waitForStderr(words)
	}
	newCommand(t, "punch", "list").startProcess().expectExit(usageStatus).waitForStderr("--server=URL, or --lan")
}
