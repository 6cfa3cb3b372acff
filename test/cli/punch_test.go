//go:build unix

package cli

import (
	"fmt"
	"net"
	"os"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"unicode"

	"github.com/punchthrough-net/punchthrough/internal/testing/testenv"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/tunnel"
)

// usageStatus is the exit status for an invalid command line.
const usageStatus = 80

func TestTextOutputReportsJoinPathAndGameState(t *testing.T) {
	t.Parallel()
	game := testenv.Address(t).String()
	host := newCommand(t, "punch", "host", "--server", serverCommand(t).startProcess().serverURL(), "--udp", game).startProcess()
	host.waitForStdout(`under the code \w{4}-\w{4}`)
	joiner := newCommand(t, "punch", append(strings.Fields(host.waitForStdout(`\n    punch (join \S+)\n`)), "--listen", "0")...).startProcess()
	host.waitForStdout(`Player 1 joined\.(?s:.*)Player 1: path direct, ping \d+ ms`)
	joiner.waitForStdout(`The host: path direct, ping \d+ ms`)

	sendDatagram(joiner.listenAddress())
	host.waitForStdout("The game at " + game + " is not answering")
	joiner.waitForStdout("the host's game is not answering")
	startGame(t, game)
	expectEchoes(t, joiner.listenAddress())
	host.waitForStdout("The game is answering again")
	joiner.waitForStdout("The game is answering again")

	host.stopWithSignal(os.Interrupt)
	joiner.expectExit(0).waitForStdout("The host left")
	if errorOutput := host.stderr.String() + joiner.stderr.String(); errorOutput != "" {
		t.Errorf("on standard error: %s", errorOutput)
	}
}

func TestJSONOutputReportsEvents(t *testing.T) {
	t.Parallel()
	s := startSession(t)
	for path, flags := range map[string][]string{"direct": nil, "relay": {"--relay-only"}} {
		joiner := s.joinCommand(append(flags, s.code, "--server", s.url)...).startProcess()
		joiner.waitForStdout(`\{"event":"path","path":"` + path + `"`)
		player := s.host.waitForStdout(`\{"event":"path","path":"` + path + `".*"peer":"(\w+)"`)
		expectEchoes(t, joiner.listenAddress())
		if events := joiner.stopWithSignal(syscall.SIGTERM).parseEvents(); events[0] != "joined" || events[len(events)-1] != "left" {
			t.Errorf("the joiner's events: %q", events)
		}
		s.host.waitForStdout(`"event":"left".*` + player)
	}
	if events := s.host.stopWithSignal(os.Interrupt).parseEvents(); events[0] != "hosting" || slices.Contains(events, "error") {
		t.Errorf("the host's events: %q", events)
	}
}

func TestJoinListensOnInvitePortByDefault(t *testing.T) {
	t.Parallel()
	// Both ends have the same port, so on one machine the game takes another address.
	port := fmt.Sprint(testenv.Address(t).Port())
	game := startGame(t, "[::1]:"+port).LocalAddr().String()
	host := newCommand(t, "punch", "host", "--server", serverCommand(t).startProcess().serverURL(), "--udp", game, "--json").startProcess()
	joiner := newCommand(t, "punch", "join", host.waitForStdout(`"invite":"(.*?)"`)).startProcess()
	joiner.waitForStdout("Connect your game to 127.0.0.1:" + port + "\n")
	expectEchoes(t, joiner.listenAddress())
}

func TestJoiningOnTheGamesOwnPortIsExplained(t *testing.T) {
	t.Parallel()
	host := newCommand(t, "punch", "host", "--server", serverCommand(t).startProcess().serverURL(), "--udp", testenv.Address(t).String(), "--json").startProcess()
	joiner := newCommand(t, "punch", "join", host.waitForStdout(`"invite":"(.*?)"`)).startProcess()
	sendDatagram(joiner.listenAddress())
	joiner.waitForStdout("feeding itself: join with another --listen port")
}

func TestJoinAcceptsVariantInviteForms(t *testing.T) {
	t.Parallel()
	s := startSession(t)
	for _, joiner := range []*process{
		s.joinCommand(strings.ToUpper(s.invite)),
		s.joinCommand("“" + s.invite + "”."),
		s.joinCommand("punch", "join", s.invite),
		s.joinCommand(s.invite[:40], s.invite[40:]),
		s.joinCommand(s.url, s.code),
		s.joinCommand(strings.ToLower(s.code[:4]), s.code[5:]+".", "--server", " '"+s.url+"/' "),
		s.joinCommand(s.code, "--server", s.invite),
		s.joinCommand(s.code).withEnv("PUNCH_SERVER="+s.url+"\r", "PUNCH_PORT=", "PUNCH_RELAY_ONLY= "),
		s.joinCommand(s.invite).withEnv("PUNCH_SERVER=another"),
		newCommand(t, "punch", "join", s.invite).withEnv(`PUNCH_LISTEN="udp://localhost:0"`),
	} {
		expectEchoes(t, joiner.startProcess().listenAddress())
		joiner.stopWithSignal(os.Interrupt)
	}
	newCommand(t, "punch", "host").withEnv("PUNCH_SERVER="+s.invite, "PUNCH_UDP=5920").startProcess().waitForStdout(regexp.QuoteMeta(s.url) + `/\w{4}-\w{4}/5920\n`)
}

func TestPunchErrorsNameTheCause(t *testing.T) {
	t.Parallel()
	s := startSession(t)
	taken := startGame(t, "127.0.0.1:0").LocalAddr().(*net.UDPAddr)
	_, takenPort, _ := net.SplitHostPort(taken.String())
	for cause, p := range map[string]*process{
		"no such session; check the code":    s.joinCommand("AAAA-AAAA", "--server", s.url),
		"a code never contains '0'":          s.joinCommand("AAAA-AAA0", "--server", s.url),
		"a code needs --server":              s.joinCommand(s.code),
		"only a server's URL":                s.joinCommand(s.url),
		"a key has 52 characters":            s.joinCommand(s.invite[:50]),
		"does not start with punch://":       s.joinCommand(s.code, "--server", "127.0.0.1:3478"),
		"already in use; .* with --listen":   s.joinCommand(s.invite, "--listen", taken.String()),
		"open UDP port .* already in use":    s.joinCommand(s.invite, "--port", takenPort),
		"--udp needs the port that the game": newCommand(t, "punch", "host", "--json", "--server", s.url, "--udp", "0"),
	} {
		p.startProcess().expectExit(1).waitForStderr("^punch: .*" + cause)
		if events := p.parseEvents(); !slices.Equal(events, []string{"error"}) {
			t.Errorf("%s: events %q", cause, events)
		}
	}
	for cause, p := range map[string]*process{
		"missing flags: --udp":       newCommand(t, "punch", "host", "--json", "--server", s.url),
		"--listen: .*give HOST:PORT": s.joinCommand(s.invite, "--listen", "127.0.0.1"),
	} {
		p.startProcess().expectExit(usageStatus).waitForStderr(cause)
		if output := p.stdout.String(); output != "" {
			t.Errorf("%s: a program would read %q", cause, output)
		}
	}
}

func TestHelp(t *testing.T) {
	t.Parallel()
	for args, expected := range map[string]string{"": "punch join INVITE", "help": "punch join INVITE", "help join": `\$PUNCH_LISTEN`} {
		newCommand(t, "punch", strings.Fields(args)...).startProcess().expectExit(0).waitForStdout(expected)
	}
}

func TestInterruptEndsAJoinThatIsStillTrying(t *testing.T) {
	t.Parallel()
	unresponsive := must(net.ListenPacket("udp", "127.0.0.1:0"))
	defer unresponsive.Close()
	joiner := newCommand(t, "punch", "join", "punch://"+unresponsive.LocalAddr().String()+"/"+goldenKey+"/K7QD-4MZX/5920", "--listen", "0").startProcess()
	if _, _, err := unresponsive.ReadFrom(make([]byte, 2048)); err != nil {
		t.Fatal(err)
	}
	joiner.stopWithSignal(os.Interrupt)
}

func TestBrokenOutputNeverStallsTraffic(t *testing.T) {
	t.Parallel()
	for name, broken := range brokenOutputs {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, local, output := startSession(t), testenv.Address(t).String(), broken(t)
			joiner := s.joinCommand(s.invite, "--listen", local, "--verbose")
			joiner.Stdout, joiner.Stderr = output, output
			joiner.startProcess()
			s.host.waitForStdout(`"event":"joined"`)
			expectEchoes(t, local)
			joiner.stopWithSignal(os.Interrupt)
		})
	}
}

func TestControlCharactersAreEscapedInOutput(t *testing.T) {
	t.Parallel()
	const hostile = "\x1b]0;title\a\x1b[2J\u009b\u202e\r\nforged line"
	s := startSession(t)
	endpoint := must(punch.Open(s.url, punch.Config{Game: tunnel.Game}))
	defer endpoint.Close()
	listener := must(endpoint.Host(t.Context()))

	person := s.joinCommand(listener.Code(), "--server", s.url, "--json=false", "--verbose")
	program := s.joinCommand(listener.Code(), "--server", s.url)
	for _, joiner := range []*process{person, program} {
		joiner.startProcess().listenAddress()
		must(listener.Accept(t.Context())).CloseWithReason(hostile)
		joiner.expectExit(0).waitForStdout(`left.*forged line`)
	}
	program.parseEvents()

	for _, p := range []*process{
		person, program,
		s.joinCommand("punch://" + hostile + "/").startProcess().expectExit(1),
		s.joinCommand(hostile, "--server", s.url).startProcess().expectExit(1),
		s.joinCommand(s.invite, "--listen", hostile).startProcess().expectExit(usageStatus),
		newCommand(t, "punch", strings.ReplaceAll(hostile, "\n", "")).startProcess().expectExit(usageStatus),
	} {
		output := p.stdout.String() + p.stderr.String()
		if strings.Contains(output, "\nforged") || strings.ContainsFunc(output, func(r rune) bool { return r != '\n' && !unicode.IsGraphic(r) }) {
			t.Errorf("%q wrote %q", p.Args, output)
		}
	}
}

func TestHelloExample(t *testing.T) {
	t.Parallel()
	url := serverCommand(t).startProcess().serverURL()
	host := newCommand(t, "hello", url).startProcess()
	joiner := newCommand(t, "hello", url, host.waitForStdout(`join with (\S+)\n`)).startProcess()
	host.expectExit(0).waitForStdout(`the peer says "hello"`)
	joiner.expectExit(0).waitForStdout(`the peer says "hello"`)
}

func TestDemo(t *testing.T) {
	t.Parallel()
	newCommand(t, "demo", binaryDirectory).startProcess().expectExit(0).waitForStdout(`(?s)go direct.*through TURN`)
}
