//go:build !js

package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/signal"
	"syscall"

	"github.com/gdamore/tcell/v3"
	"golang.org/x/term"

	_ "github.com/punchthrough-net/punchthrough/pkg/punchweb" // direct paths to browsers
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

// version is set by the linker in a release.
var version = "(devel)"

const usage = `Dodgeball for the terminal. A round begins with two ready players a side.

Play, with the URL that rendezvousd prints:

    dodgeball --server URL --name Zoë

Add a bot, from another terminal:

    dodgeball --server URL --bot

Join a match by its code or a browser's invite link, instead of by quick match:

    dodgeball --server URL --join K7QD-4MZX

Flags:
`

func main() {
	if err := runGame(); err != nil {
		fmt.Fprintln(os.Stderr, "dodgeball:", sanitizeText(err.Error()))
		os.Exit(1)
	}
}

// enterSession hosts a session named hostedName or joins that of invite. If both are empty, it quick-matches.
func enterSession(ctx context.Context, serverURL, hostedName, invite string, options session.Options) (*session.Session, error) {
	switch {
	case hostedName != "":
		options.Name = hostedName
		return session.Host(ctx, serverURL, options)
	case invite != "":
		return session.Join(ctx, serverURL, trimPageURL(invite), options)
	}
	return session.QuickMatch(ctx, serverURL, options)
}

func runGame() error {
	server := flag.String("server", os.Getenv("PUNCH_SERVER"), "the `URL` that rendezvousd prints (or set PUNCH_SERVER)")
	name := flag.String("name", "", "the `name` that other players see")
	hostedName := flag.String("host", "", "create a public match with this `name`")
	invite := flag.String("join", "", "join the match with this `code` or invite link")
	relayOnly := flag.Bool("relay-only", false, "use the relay, and reveal no address to other players")
	isBot := flag.Bool("bot", false, "play by itself; without a terminal, print what happens")
	rounds := flag.Uint("rounds", 0, "exit after `N` rounds (default: play on)")
	showVersion := flag.Bool("version", false, "print the version and exit")
	flag.Usage = func() {
		fmt.Fprint(flag.CommandLine.Output(), usage)
		flag.PrintDefaults()
	}
	flag.Parse()
	hasTerminal := term.IsTerminal(int(os.Stdout.Fd()))
	switch {
	case *showVersion:
		fmt.Println("dodgeball", version)
		return nil
	case flag.NArg() > 0:
		return fmt.Errorf("unexpected argument %q; see --help", flag.Arg(0))
	case *server == "":
		return errors.New("no server; give the URL that rendezvousd prints, with --server or PUNCH_SERVER")
	case *hostedName != "" && *invite != "":
		return errors.New("--host and --join exclude each other")
	case !hasTerminal && !*isBot:
		return errors.New("standard output is not a terminal; only --bot plays without one")
	}

	ctx, quit := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer quit()
	options := sessionOptions(*name, *isBot)
	options.Endpoint.RelayOnly = *relayOnly
	s, err := enterSession(ctx, *server, *hostedName, *invite, options)
	if err != nil {
		return err
	}
	defer s.Close() // a host hands over at once, instead of after a timeout

	g := &game{session: s, rounds: *rounds, announce: func(line string) { fmt.Println(line) }}
	var players []func(*game)
	if *isBot {
		players = append(players, (&bot{random: rand.New(rand.NewPCG(rand.Uint64(), 0))}).playTick)
	}
	if hasTerminal {
		screen, err := tcell.NewScreen()
		if err != nil {
			return err
		}
		if err := screen.Init(); err != nil {
			return err
		}
		defer screen.Fini()
		t := &terminal{screen: screen, quit: quit}
		g.announce, players = t.showNews, append(players, t.playTick)
	}
	return g.runLoop(ctx, players...)
}
