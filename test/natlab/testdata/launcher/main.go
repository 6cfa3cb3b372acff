//go:build linux

// Command launcher joins a session that carries a tunnel, and runs an unmodified game as its server
// or its client, as the tunnel's events say.
//
//	launcher GAME URL [CODE]
//
// It prints "code CODE", "start STATE" and "join PORT", and the lines of the game.
package main

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"time"

	"github.com/punchthrough-net/punchthrough/pkg/session"
	"github.com/punchthrough-net/punchthrough/pkg/tunnel"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func enterSession() (*session.Session, error) {
	if len(os.Args) > 3 {
		return session.Join(context.Background(), os.Args[2], os.Args[3], session.Options{})
	}
	return session.Host(context.Background(), os.Args[2], session.Options{HostTimeout: 3 * time.Second})
}

// startGame starts the game in role on port, and copies its output. It calls onReady when a server listens.
func startGame(role string, port uint16, onReady func()) *exec.Cmd {
	game := exec.Command(os.Args[1], role, fmt.Sprint(port))
	game.Stderr, game.SysProcAttr = os.Stdout, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	lines := bufio.NewScanner(must(game.StdoutPipe()))
	must(0, game.Start())
	go func() {
		for lines.Scan() {
			if lines.Text() == "ready" {
				onReady()
			}
			fmt.Println(lines.Text())
		}
	}()
	return game
}

func main() {
	runtime.LockOSThread() // Pdeathsig follows the thread that started the game
	s := must(enterSession())
	carried := must(tunnel.Attach(s))
	fmt.Println("code", s.Code())
	var game *exec.Cmd
	for event := range s.Events() {
		switch e := event.(type) {
		case tunnel.StartServer:
			fmt.Printf("start %q\n", e.State)
			must(0, s.PublishState([]byte("level 2")))
			game = startGame("server", e.Address.Port(), func() { must(0, carried.Serve(e.Address.Port())) })
		case tunnel.JoinServer:
			port := must(carried.Connect()).Port()
			fmt.Println("join", port)
			game = startGame("client", port, nil)
		case tunnel.Disconnected:
			must(0, game.Process.Kill())
			_ = game.Wait() // it reports the signal
		}
	}
}
