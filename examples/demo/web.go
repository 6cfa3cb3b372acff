package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"
)

// botMatches lists each match's bots. The first hosts, and the last uses the relay. Three bots
// cannot start a round, so their match waits for a player.
var botMatches = []struct {
	name     string
	botNames []string
}{
	{"Bot league", []string{"Ada", "Grace", "Linus", "Radia", "Vint"}},
	{"One more needed", []string{"Ken", "Dennis", "Barbara"}},
}

// runWebDemo runs a server and bots, and serves the page in pageDirectory, until a signal arrives.
func runWebDemo(pageDirectory string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	return runWithServer(ctx, func(ctx context.Context, url string) error {
		for _, match := range botMatches {
			matchFlags := []string{"--host", match.name}
			for i, name := range match.botNames {
				isLast := i == len(match.botNames)-1
				bot, err := startProcess(ctx, "dodgeball", append(matchFlags, "--server", url, "--bot", "--name", name, fmt.Sprint("--relay-only=", isLast))...)
				if err != nil {
					return err
				}
				defer bot.killAndWait()
				code, err := readSessionCode(bot)
				if err != nil {
					return err
				}
				matchFlags = []string{"--join", code}
			}
		}
		return servePage(ctx, pageDirectory, url)
	})
}

// readSessionCode returns the code in bot's first line, and discards its later output.
func readSessionCode(bot *process) (string, error) {
	bot.lines.Scan()
	code, ok := strings.CutPrefix(bot.lines.Text(), "joined session ")
	if !ok {
		return "", fmt.Errorf("%v joined no session", bot.command.Args)
	}
	go func() {
		for bot.lines.Scan() { // a full pipe would block the bot
		}
	}()
	return code, nil
}

// servePage serves pageDirectory on loopback until ctx ends, with serverURL as its server.txt.
func servePage(ctx context.Context, pageDirectory, serverURL string) error {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	routes := http.NewServeMux()
	routes.Handle("GET /", http.FileServer(http.Dir(pageDirectory)))
	routes.HandleFunc("GET /server.txt", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, serverURL) })
	server := &http.Server{Handler: routes, ReadHeaderTimeout: 10 * time.Second}
	defer server.Close()
	failures := make(chan error, 1)
	go func() { failures <- server.Serve(listener) }()
	fmt.Printf("\nTo play, open http://%s/\n\nOr in a terminal:\n  %s/dodgeball --server '%s'\n\nCtrl-C stops the demo.\n", listener.Addr(), os.Args[1], serverURL)
	select {
	case <-ctx.Done():
		return nil
	case err := <-failures:
		return err
	}
}
