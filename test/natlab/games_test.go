//go:build lab && linux

package natlab

import (
	"bytes"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/testing/testenv"
)

// gameTimeout allows for several games loading on two cores.
const gameTimeout = 60 * time.Second

// A gameTunnel is punch host for a real game, with friends behind the same kind of NAT.
type gameTunnel struct {
	*testing.T
	lab    *Lab
	server *Server
	nat    NAT
	path   Path
	home   *Machine
	host   Player
	invite string
}

func newGameTunnel(t *testing.T, path Path) *gameTunnel {
	g := &gameTunnel{T: t, lab: New(t), path: path, nat: map[Path]NAT{Direct: PortRestricted, Relay: Random}[path]}
	g.server, g.home = g.lab.Server(), g.lab.Site(g.nat).Machine()
	return g
}

// startHost runs punch host with args.
func (g *gameTunnel) startHost(args ...string) {
	g.Helper()
	g.host = g.server.startPunch(g.home, []string{"host"}, args)
	g.invite = waitForMatch(g.host.Process, `"invite":"([^"]+)"`)
}

// addFriend returns a new machine that has joined.
func (g *gameTunnel) addFriend(args ...string) Player {
	g.Helper()
	m := g.lab.Site(g.nat).Machine()
	m.Env = []string{"SDL_VIDEODRIVER=dummy", "SDL_AUDIODRIVER=dummy", "XDG_CONFIG_HOME=" + g.TempDir()}
	return g.joinFrom(m, args...)
}

func (g *gameTunnel) joinFrom(m *Machine, args ...string) Player {
	g.Helper()
	friend := g.server.startPunch(m, []string{"join", g.invite}, args)
	if !friend.awaitPath(WaitTimeout, g.path) {
		g.Fatalf("the friend is on the path %q; expected %q", friend.Path().Path, g.path)
	}
	return friend
}

// startGame starts one of Debian's games with its output unbuffered.
func startGame(m *Machine, program string, args ...string) *Process {
	m.t.Helper()
	return m.Start("stdbuf", append([]string{"-oL", testenv.NeedProgram(m.t, filepath.Join("/usr/games", program))}, args...)...)
}

// waitForMatch waits for a line of p that matches pattern, and returns the last submatch.
func waitForMatch(p *Process, pattern string) string {
	p.t.Helper()
	expression, match := regexp.MustCompile(pattern), []string(nil)
	p.waitUntil(gameTimeout, func() bool {
		return slices.ContainsFunc(slices.Concat(p.stdout, p.stderr), func(line Line) bool {
			match = expression.FindStringSubmatch(line.Text)
			return match != nil
		}) || p.state != nil
	})
	if match == nil {
		p.t.Fatalf("%s printed nothing that matches %s", p.name, pattern)
	}
	return match[len(match)-1]
}

// expectPlayerAddress checks that address, which a game printed, is the one that the host reports for the player with name.
func (g *gameTunnel) expectPlayerAddress(name, address string) {
	g.Helper()
	if reported := waitForMatch(g.host.Process, `"name":"`+name+`".*"address":"([^"]+)"`); address != reported || address == "127.0.0.1" {
		g.Errorf("the game sees %s at %s; punch reports %s", name, address, reported)
	}
}

// The games load the processor, so this test does not run beside those that measure time.
func TestRealGames(t *testing.T) {
	for name, play := range map[string]func(*gameTunnel){
		"Minetest": playMinetest, "Chocolate Doom": playDoom, "OpenTTD": playOpenTTD, "BZFlag": playBZFlag, "Cube 2": playCube2,
	} {
		t.Run(name, func(t *testing.T) {
			paths := []string{string(Direct), string(Relay)}
			runAll(t, len(paths), paths, func(t *testing.T, index int) { play(newGameTunnel(t, Path(paths[index]))) })
		})
	}
}

// playMinetest has the game ban one of three players by address. The others play on, and the ban
// holds when that player joins again under another name.
func playMinetest(g *gameTunnel) {
	world := g.TempDir()
	must(g, os.CopyFS(world, os.DirFS("testdata/minetest")))
	server := startGame(g.home, "minetestserver", "--world", world, "--config", filepath.Join(world, "server.conf"))
	waitForMatch(server, "listening on")
	g.startHost("minetest")
	startClient := func(m *Machine, name string) *Process {
		config := m.WriteFile("client.conf", "video_driver = null\nenable_sound = false\nenable_shaders = false\nviewing_range = 20\nfps_max = 5\nfps_max_unfocused = 5\n")
		return startGame(m, "minetest", "--config", config, "--go", "--address", "localhost", "--port", "30000", "--name", name)
	}
	names := []string{"ann", "bob", "cat"}
	var friends []Player
	for _, name := range names {
		friends = append(friends, g.addFriend("--player-name", name))
		startClient(friends[len(friends)-1].Machine, name)
	}
	for _, name := range names {
		g.expectPlayerAddress(name, waitForMatch(server, name+` \[(?:::ffff:)?(\S+)\] joins game`))
	}
	waitForMatch(server, "after the ban: ann cat$")

	friends[1].Stop(os.Interrupt)
	waitForMatch(startClient(g.joinFrom(friends[1].Machine).Machine, "robert"), "(?i)your ip is banned")
}

// playDoom finds the game by LAN search, and has two players record the same moves.
func playDoom(g *gameTunnel) {
	const wad, demoHeaderSize = "/usr/share/games/doom/freedoom1.wad", 13
	waitForMatch(startGame(g.home, "chocolate-server", "-privateserver"), "dedicated server")
	g.startHost("chocolate-doom")
	friends := []Player{g.addFriend(), g.addFriend()}
	waitForMatch(startGame(friends[0].Machine, "chocolate-doom", "-iwad", wad, "-nogui", "-localsearch"), `127\.0\.0\.1 +0/8 Unnamed server`)

	var clients []*Process
	var demos [2][]byte
	directory := g.TempDir()
	for index, friend := range friends {
		// The game ends when its demo has 1 KiB, after 3.5 s in lockstep.
		clients = append(clients, startGame(friend.Machine, "chocolate-doom", "-iwad", wad, "-nogui", "-nosound", "-nodraw",
			"-autojoin", "-nodes", "2", "-maxdemo", "1", "-record", filepath.Join(directory, fmt.Sprint(index))))
	}
	for index, client := range clients {
		waitForMatch(client, `player . of 2`)
		waitForMatch(client, `Demo .* recorded`)
		var err error
		demos[index], err = os.ReadFile(filepath.Join(directory, fmt.Sprint(index, ".lmp")))
		must(g, err)
	}
	if len(demos[0]) < 900 || !bytes.Equal(demos[0][demoHeaderSize:900], demos[1][demoHeaderSize:900]) {
		g.Errorf("the players recorded different games:\n%x\n%x", demos[0], demos[1])
	}
}

// playOpenTTD downloads the map over TCP and founds a company.
func playOpenTTD(g *gameTunnel) {
	const settings = "[network]\nclient_name = %s\nserver_game_type = local\n[game_creation]\nmap_x = 6\nmap_y = 6\n"
	server := startGame(g.home, "openttd", "-D", "-x", "-d", "net=3", "-c", g.home.WriteFile("server.cfg", fmt.Sprintf(settings, "host")))
	waitForMatch(server, "starting game")
	g.startHost("OpenTTD")
	m := g.addFriend("--player-name", "ann").Machine
	startGame(m, "openttd", "-x", "-v", "sdl", "-s", "null", "-m", "null", "-n", "127.0.0.1", "-c", m.WriteFile("client.cfg", fmt.Sprintf(settings, "ann")))
	g.expectPlayerAddress("ann", waitForMatch(server, `\((\S+)\) joined as ann`))
	waitForMatch(server, "ann has started a new company")
}

// startEmptyResolver answers each of m's DNS queries with NXDOMAIN, as a home's resolver does for a loopback address.
func startEmptyResolver(m *Machine) {
	const headerSize, responseFlag, recursionAndNameError = 12, 0x80, 0x83
	m.NFT("table ip dns {\n chain output {\n type nat hook output priority -100\n udp dport 53 redirect\n }\n}")
	conn := m.ListenUDP(netip.MustParseAddrPort("127.0.0.1:53"))
	go func() {
		for message := make([]byte, 512); ; {
			size, source, err := conn.ReadFromUDPAddrPort(message)
			if err != nil || size < headerSize {
				return
			}
			message[2], message[3] = message[2]|responseFlag, recursionAndNameError
			_, _ = conn.WriteToUDPAddrPort(message[:size], source) // the query is repeated
		}
	}()
}

// playBZFlag passes a chat message between two text clients.
func playBZFlag(g *gameTunnel) {
	startEmptyResolver(g.home) // bzfs admits a player only after a reverse lookup
	server := startGame(g.home, "bzfs", "-d", "-d")
	waitForMatch(server, "listening on")
	g.startHost("bzflag")
	listener := startGame(g.addFriend("--player-name", "ann").Machine, "bzadmin", "-ui", "stdout", "ann@127.0.0.1")
	g.expectPlayerAddress("ann", waitForMatch(server, `ann .* has joined from (\S+)`))
	startGame(g.addFriend().Machine, "bzadmin", "-ui", "stdout", "bob@127.0.0.1", "hello ann")
	waitForMatch(listener, "bob: hello ann")
}

// playCube2 has the server browser find the game. The server responds to that query from its second port.
func playCube2(g *gameTunnel) {
	server := startGame(g.home, "cube2-server", "-m") // no master server
	waitForMatch(server, "waiting for clients")
	g.startHost("Cube", "2")
	m, home := g.addFriend("--player-name", "ann").Machine, g.TempDir()
	display := waitForMatch(m.Start(testenv.NeedProgram(g, "Xvfb"), "-displayfd", "1", "-nolisten", "unix", "-screen", "0", "320x240x24"), `^\d+$`)
	m.Env = append(m.Env, "SDL_VIDEODRIVER=x11", "DISPLAY=:"+display, "HOME="+home)
	const script = "maxfps 5; menufps 5; name ann; autoupdateservers 0; searchlan 1; showgui servers; " +
		"sleep 6000 [connect 127.0.0.1; sleep 4000 [say hello; sleep 3000 quit]]"
	client := startGame(m, "cube2", "-w320", "-h240", "-t0", "-x"+script)
	g.expectPlayerAddress("ann", waitForMatch(server, `client connected \((\S+)\)`))
	waitForMatch(server, "ann: hello")
	client.Wait()
	if list, err := os.ReadFile(filepath.Join(home, ".cube2", "servers.cfg")); !bytes.Contains(list, []byte("127.0.0.1")) {
		g.Errorf("the server browser saved %q (%v); expected 127.0.0.1", list, err)
	}
}
