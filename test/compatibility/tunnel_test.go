//go:build linux

package compatibility

import (
	"bytes"
	"fmt"
	"net"
	"os"
	"regexp"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// startEchoServer returns the address of a UDP echo server that runs until t ends.
func startEchoServer(t *testing.T) string {
	conn := must(net.ListenPacket("udp", "127.0.0.1:0"))
	t.Cleanup(func() { conn.Close() })
	go func() {
		packet := make([]byte, 8192)
		for {
			size, from, err := conn.ReadFrom(packet)
			if err != nil {
				return
			}
			_, _ = conn.WriteTo(packet[:size], from) // the client resends
		}
	}()
	return conn.LocalAddr().String()
}

// hostTunnel shares an echo server with punch host, and returns its code.
func (v version) hostTunnel(t *testing.T, url string, flags ...string) (host *process, code string) {
	t.Helper()
	host = v.startProcess(t, "punch", append([]string{"host", "--json", "--server", url, "--udp", startEchoServer(t)}, flags...)...)
	return host, host.waitForOutput(`"event":"hosting".*"code":"(.*?)"`)
}

// joinTunnel starts punch join, whose args give an invite, or a code and a server.
func (v version) joinTunnel(t *testing.T, args ...string) *process {
	t.Helper()
	return v.startProcess(t, "punch", append([]string{"join", "--json", "--listen", "127.0.0.1:0"}, args...)...)
}

// requireEchoes requires that datagrams of up to 8,000 bytes return through joiner's tunnel.
func requireEchoes(joiner *process) {
	joiner.t.Helper()
	conn := must(net.Dial("udp", joiner.waitForOutput(`"listen":"(.*?)"`)))
	defer conn.Close()
	response := make([]byte, 8192)
	for size := 400; size <= 8000; size += 400 {
		request := bytes.Repeat([]byte{byte(size / 400)}, size)
		waitUntil(joiner.t, 0, func() error {
			_, _ = conn.Write(request) // a failure shows as a read timeout
			_ = conn.SetReadDeadline(time.Now().Add(250 * time.Millisecond))
			for {
				length, err := conn.Read(response)
				if err != nil {
					return fmt.Errorf("no echo of %d bytes: %w", size, err)
				}
				if bytes.Equal(response[:length], request) {
					return nil
				}
			}
		})
	}
}

func TestTunnelWorksBetweenVersions(t *testing.T) {
	requireBuilds(t)
	for _, serverVersion := range []version{current, released} {
		for _, pair := range versionPairs {
			t.Run(fmt.Sprintf("server=%s,host=%s", serverVersion, pair[0]), func(t *testing.T) {
				t.Parallel()
				url := serverVersion.startServer(t).url
				host, code := pair[0].hostTunnel(t, url, "--name", "Friday night", "--password", "sesame")
				invite := host.waitForOutput(`"invite":"(.*?)"`)
				pair[1].startProcess(t, "punch", "list", "--server", url).waitForOutput(code + `.*password.*Friday night`)

				refused := pair[1].joinTunnel(t, invite, "--password", "guess")
				refused.waitForOutput(`"event":"error".*password`)
				refused.waitForExit(1)

				direct := pair[1].joinTunnel(t, invite, "--password", "sesame")
				direct.waitForOutput(`"path":"direct"`)
				requireEchoes(direct)
				relayed := pair[1].joinTunnel(t, invite, "--password", "sesame", "--relay-only")
				relayed.waitForOutput(`"path":"relay"`)
				requireEchoes(relayed)

				host.stop()
				direct.waitForExit(0)
			})
		}
	}
}

func TestTunnelWorksBetweenVersionsWithoutServer(t *testing.T) {
	requireBuilds(t)
	for _, pair := range versionPairs {
		host := pair[0].startProcess(t, "punch", "host", "--json", "--udp", startEchoServer(t), "--public-host", "127.0.0.1", "--password", "sesame")
		requireEchoes(pair[1].joinTunnel(t, host.waitForOutput(`"invite":"(.*?)"`), "--password", "sesame"))
	}
}

func TestReleasedJoinerIsToldToUpgradeForTCPOrSeveralPorts(t *testing.T) {
	requireBuilds(t)
	url := current.startServer(t).url
	var joiners []*process
	for _, flag := range []string{"--tcp", "--udp"} {
		host, _ := current.hostTunnel(t, url, flag, startEchoServer(t))
		invite := host.waitForOutput(`"invite":"(.*?)"`)
		joiners = append(joiners, released.startProcess(t, "punch", "join", invite, "--listen", "0"))
		requireEchoes(current.joinTunnel(t, invite))
	}
	for _, joiner := range joiners {
		joiner.waitForOutput(`TCP or several ports.*upgrade punch`)
	}
}

// startInteractive starts punch with no arguments and a pseudoterminal as its
// standard input, so that it prompts and uses the punch.json under home.
func (v version) startInteractive(t *testing.T, home string) *process {
	t.Helper()
	master := must(os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0))
	t.Cleanup(func() { master.Close() })
	if err := unix.IoctlSetPointerInt(int(master.Fd()), unix.TIOCSPTLCK, 0); err != nil {
		t.Fatal(err)
	}
	number := must(unix.IoctlGetInt(int(master.Fd()), unix.TIOCGPTN))
	terminal := must(os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0))
	defer terminal.Close()
	p := v.newProcess(t, "punch").withEnv("HOME=" + home)
	p.command.Stdin, p.stdin = terminal, master
	return p.start()
}

func TestReleasedSettingsFileSuppliesServerAndPort(t *testing.T) {
	requireBuilds(t)
	url, home := current.startServer(t).url, t.TempDir()
	_, port, _ := net.SplitHostPort(startEchoServer(t))
	// hostInteractively answers the prompts, and returns the invite.
	hostInteractively := func(v version, portAnswer, serverAnswer string) (*process, string) {
		p := v.startInteractive(t, home)
		for _, step := range [][2]string{{`host or join\? `, "host"}, {`Which UDP port.*\? `, portAnswer}, {`Which server\? `, serverAnswer}} {
			p.waitForOutput(step[0])
			p.writeLine(step[1])
		}
		return p, p.waitForOutput(`punch join (` + regexp.QuoteMeta(url) + `/\S+/` + port + `)\n`)
	}
	first, _ := hostInteractively(released, port, url)
	first.stop()

	_, invite := hostInteractively(current, "", "")
	requireEchoes(current.joinTunnel(t, invite))
}
