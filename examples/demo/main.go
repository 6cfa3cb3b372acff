// Demo plays two games on this machine through the real programs, which it
// finds in the directory named by its argument: one goes direct, and the other
// through the relay. Given the directory of Dodgeball's page too, it instead
// serves that page, with bots to play against.
package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
)

const pings = 1000

func main() {
	log.SetFlags(0)
	var err error
	switch len(os.Args) {
	case 2:
		ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
		err = runWithServer(ctx, playTunnelGames)
		cancel()
	case 3:
		err = runWebDemo(os.Args[2])
	default:
		log.Fatal("usage: demo BIN-DIRECTORY [PAGE-DIRECTORY]")
	}
	if err != nil {
		log.Fatal("demo: ", err)
	}
}

// runWithServer calls run with the URL of a rendezvousd on loopback, which it stops afterwards.
func runWithServer(ctx context.Context, run func(ctx context.Context, url string) error) error {
	state, err := os.MkdirTemp("", "punchthrough-demo")
	if err != nil {
		return err
	}
	defer os.RemoveAll(state)

	server, err := startProcess(ctx, "rendezvousd", "--listen", "127.0.0.1:0", "--state-dir", state, "--admin", "", "--log-level", "error")
	if err != nil {
		return err
	}
	defer server.killAndWait()
	if !server.lines.Scan() {
		return errors.New("rendezvousd printed no URL")
	}
	url := server.lines.Text()
	fmt.Println("rendezvousd is at", url)
	return run(ctx, url)
}

func playTunnelGames(ctx context.Context, url string) error {
	fmt.Println("\nA game that can go direct:")
	if err := playGame(ctx, url, "direct"); err != nil {
		return err
	}
	fmt.Println("\nA game that cannot (--relay-only stands in for two symmetric NATs), through TURN:")
	return playGame(ctx, url, "relay", "--relay-only")
}

// playGame tunnels an echo server to a client, and fails unless the game ends up on path.
func playGame(ctx context.Context, url, path string, joinFlags ...string) error {
	game, err := socket.ListenUDPConn("udp", netip.MustParseAddrPort("127.0.0.1:0"))
	if err != nil {
		return err
	}
	defer game.Close()
	go serveEcho(game)

	host, err := startProcess(ctx, "punch", "host", "--server", url, "--udp", game.LocalAddr().String(), "--json")
	if err != nil {
		return err
	}
	defer host.killAndWait()
	hosting, err := host.waitForEvent(func(e event) bool { return e.Event == "hosting" })
	if err != nil {
		return err
	}
	fmt.Println("  punch host has the code", hosting.Code)

	began := time.Now()
	step := func(what string) { fmt.Printf("  %6.1f ms  %s\n", time.Since(began).Seconds()*1000, what) }
	step("punch join starts")
	joiner, err := startProcess(ctx, "punch", append([]string{"join", hosting.Invite, "--listen", "127.0.0.1:0", "--json"}, joinFlags...)...)
	if err != nil {
		return err
	}
	defer joiner.killAndWait()
	joined, err := joiner.waitForEvent(func(e event) bool { return e.Event == "joined" })
	if err != nil {
		return err
	}
	player, err := socket.DialUDPConn(ctx, "udp", netip.AddrPort{}, joined.Listen)
	if err != nil {
		return err
	}
	defer player.Close()
	if _, err := measureRoundTrip(player, 1); err != nil {
		return err
	}
	step("first echo from the host's game")
	onPath, err := joiner.waitForEvent(func(e event) bool { return e.Path == path })
	if err != nil {
		return err
	}
	step(fmt.Sprintf("on the %s path (%s)", path, onPath.Reason))
	median, err := measureRoundTrip(player, pings)
	if err == nil {
		step(fmt.Sprintf("%d more echoes, with a median round trip of %v", pings, median.Round(time.Microsecond)))
	}
	return err
}

func serveEcho(game net.PacketConn) {
	for buffer := make([]byte, 1500); ; {
		n, from, err := game.ReadFrom(buffer)
		if err != nil {
			return
		}
		_, _ = game.WriteTo(buffer[:n], from) // measureRoundTrip detects a loss
	}
}

// measureRoundTrip returns the median of count round trips.
func measureRoundTrip(player net.Conn, count int) (time.Duration, error) {
	roundTrips, packet := make([]time.Duration, count), make([]byte, 100)
	for i := range roundTrips {
		sent := time.Now()
		_, writeErr := player.Write(packet)
		deadlineErr := player.SetReadDeadline(sent.Add(5 * time.Second))
		if _, err := player.Read(packet); err != nil {
			return 0, errors.Join(writeErr, deadlineErr, err)
		}
		roundTrips[i] = time.Since(sent)
	}
	slices.Sort(roundTrips)
	return roundTrips[count/2], nil
}

type event struct {
	Event, Code, Invite, Path, Reason string
	Listen                            netip.AddrPort
}

type process struct {
	command *exec.Cmd
	lines   *bufio.Scanner
}

func startProcess(ctx context.Context, name string, args ...string) (*process, error) {
	command := exec.CommandContext(ctx, filepath.Join(os.Args[1], name), args...)
	command.Stderr = os.Stderr
	output, err := command.StdoutPipe()
	if err != nil {
		return nil, err
	}
	return &process{command, bufio.NewScanner(output)}, command.Start()
}

func (p *process) waitForEvent(matches func(event) bool) (event, error) {
	for p.lines.Scan() {
		var e event
		if err := json.Unmarshal(p.lines.Bytes(), &e); err != nil || matches(e) {
			return e, err
		}
	}
	return event{}, fmt.Errorf("%v ended early", p.command.Args[:2])
}

func (p *process) killAndWait() { _, _ = p.command.Process.Kill(), p.command.Wait() }
