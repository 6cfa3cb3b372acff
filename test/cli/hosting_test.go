package cli

import (
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"testing"

	"github.com/punchthrough-net/punchthrough/internal/testing/testenv"
)

// startWithInput starts p, and returns its standard input.
func startWithInput(p *process) io.Writer {
	reader, writer := newPipe(p.t)
	p.Stdin = reader
	p.startProcess()
	return writer
}

func TestHostListsKicksAndBansPlayers(t *testing.T) {
	t.Parallel()
	url, port := serverCommand(t).startProcess().serverURL(), fmt.Sprint(startGame(t, "127.0.0.1:0").LocalAddr().(*net.UDPAddr).Port)
	hostsHome, annsHome, bobsHome := "HOME="+t.TempDir(), "HOME="+t.TempDir(), "HOME="+t.TempDir()
	startHost := func() (host *process, keyboard io.Writer, invite string) {
		host = newCommand(t, "punch", "host", "--server", url, "--udp", port).withEnv(hostsHome)
		keyboard = startWithInput(host)
		return host, keyboard, host.waitForStdout(`punch join (\S+)\n`)
	}
	host, keyboard, invite := startHost()
	join := func(home, name string) *process {
		return newCommand(t, "punch", "join", invite, "--listen", "0", "--player-name", name).withEnv(home).startProcess()
	}
	ann := join(annsHome, "Ann Lee")
	host.waitForStdout(`Player 1 "Ann Lee" joined`)
	bob := join(bobsHome, "1")
	host.waitForStdout(`Player 2 "1" joined`)

	fmt.Fprint(keyboard, " LIST \r\nkick carl\n")
	host.waitForStdout(`1  "Ann Lee" at 127\.\S+\n +2  "1" at 127\.`)
	host.waitForStdout(`no player has the number or name "carl"`)
	fmt.Fprintln(keyboard, "kick 1 be nice") // the number counts, not the other player's name
	ann.expectExit(1).waitForStderr("kicked by the host: be nice")
	ann = join(annsHome, "Ann Lee")
	expectEchoes(t, ann.listenAddress())
	fmt.Fprintln(keyboard, "/ban ann lee cheating")
	ann.expectExit(1).waitForStderr("banned by the host: cheating")
	expectEchoes(t, bob.listenAddress())

	host.stopWithSignal(os.Interrupt)
	host, keyboard, invite = startHost()
	join(annsHome, "Someone else").expectExit(1).waitForStderr("banned by the host")
	fmt.Fprintln(keyboard, "bans\nunban Ann Lee")
	host.waitForStdout(`1  "Ann Lee"\nNo player is banned`)
	expectEchoes(t, join(annsHome, "Ann Lee").listenAddress())
}

func TestHostSaysAtOnceWhereTheGameListens(t *testing.T) {
	t.Parallel()
	url := serverCommand(t).startProcess().serverURL()
	getPort := func(address net.Addr) string { return address.String()[strings.LastIndex(address.String(), ":")+1:] }
	startHost := func(args ...string) *process {
		return newCommand(t, "punch", append([]string{"host", "--server", url}, args...)...).startProcess()
	}
	free := fmt.Sprint(testenv.Address(t).Port())
	startHost("--udp", free).waitForStdout(`no game is listening at 127.0.0.1:` + free + ` \(udp\)\.`)

	udp := getPort(startGame(t, "127.0.0.1:0").LocalAddr())
	startHost("--tcp", udp).waitForStdout(`listens on that port for udp instead`)
	startHost("--udp", "[::1]:"+udp).waitForStdout(`listens at 127.0.0.1:` + udp + ` instead`)

	for _, address := range []string{"127.0.0.1:0", "[::1]:0"} {
		host := startHost("--udp", getPort(startGame(t, address).LocalAddr()))
		if host.waitForStdout(`(?s)^(.*)Type list`); strings.Contains(host.stdout.String(), "no game") {
			t.Errorf("a game listens at %s, but the host printed:\n%s", address, host.stdout)
		}
	}
}

func TestHostTakesAGamesName(t *testing.T) {
	t.Parallel()
	url := serverCommand(t).startProcess().serverURL()
	for name, expected := range map[string]string{
		"minetest": `at 127.0.0.1:30000 under(?s:.*)/30000\n`,
		"Cube 2":   `127.0.0.1:28785-28786 \(UDP\)(?s:.*)/28785\n`,
		"OpenTTD":  `127.0.0.1:3979 \(UDP\), 127.0.0.1:3979 \(TCP\)`,
	} {
		newCommand(t, "punch", append([]string{"host", "--server", url}, strings.Fields(name)...)...).startProcess().waitForStdout(expected)
	}
	newCommand(t, "punch", "host", "--server", url, "pong").startProcess().expectExit(usageStatus).waitForStderr(`no preset for the game "pong"; punch games`)
	newCommand(t, "punch", "games").startProcess().expectExit(0).waitForStdout(`\nminecraft +Minecraft: Java Edition +25565 \(TCP\)\n`)
}
