// Command game is one player of a session, driven by commands on standard
// input. It prints each event as a line. It is built against both the released
// tree and the current one, so it uses only the API that the released manual shows.
package main

import (
	"bufio"
	"context"
	"encoding/hex"
	"errors"
	"flag"
	"fmt"
	"os"
	"time"

	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

var (
	serverURL    = flag.String("server", "", "the server URL")
	code         = flag.String("code", "", "the session to join; empty hosts one")
	identityFile = flag.String("identity", "", "the identity file; a host with one has a stable code")
	signedResult = flag.String("verify", "", "a signed result, in hexadecimal, to verify instead of playing")
)

func main() {
	options := session.Options{
		Teams:      []session.Team{{Name: "red", Size: 4}, {Name: "blue", Size: 4}},
		LateJoins:  true,
		HostChoice: session.ByScore,
		// The timeouts allow for a loaded machine, on which a process can stall.
		HostTimeout: 3 * time.Second,
		Endpoint:    punch.Config{NoPortMapping: true, JoinTimeout: 30 * time.Second},
	}
	flag.StringVar(&options.Game, "game", "counter", "Options.Game")
	flag.StringVar(&options.Version, "version", "2", "Options.Version")
	flag.StringVar(&options.PlayerName, "player", "player", "Options.PlayerName")
	flag.StringVar(&options.Name, "name", "", "Options.Name; a session with a name is public")
	flag.StringVar(&options.Password, "password", "", "Options.Password")
	flag.StringVar(&options.Endpoint.Token, "token", "", "Config.Token")
	flag.Int64Var(&options.Score, "score", 0, "Options.Score")
	flag.BoolVar(&options.Mesh, "mesh", false, "Options.Mesh")
	flag.Parse()
	options.Public = options.Name != ""

	if *signedResult != "" {
		result := must(session.VerifyResult(*serverURL, must(hex.DecodeString(*signedResult))))
		fmt.Printf("verified outcome=%s players=%d\n", result.Outcome, len(result.Roster))
		return
	}
	newPlayer(must(enterSession(options))).run(readCommands())
}

// enterSession joins the session that -code names, or hosts one.
func enterSession(options session.Options) (*session.Session, error) {
	if *identityFile != "" {
		options.Endpoint.Identity = must(punch.LoadIdentity(*identityFile))
		options.StableCode = true
	}
	if *code != "" {
		return session.Join(context.Background(), *serverURL, *code, options)
	}
	return session.Host(context.Background(), *serverURL, options)
}

// readCommands returns the lines of standard input.
func readCommands() <-chan string {
	commands := make(chan string)
	go func() {
		for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
			commands <- lines.Text()
		}
	}()
	return commands
}

// exitOnError prints err, after the name of the exported error that it matches,
// and exits with status 1. It does nothing if err is nil.
func exitOnError(err error) {
	if err == nil {
		return
	}
	name := "other"
	switch {
	case errors.Is(err, punch.ErrWrongPassword):
		name = "ErrWrongPassword"
	case errors.Is(err, punch.ErrBarred):
		name = "ErrBarred"
	case errors.Is(err, punch.ErrOutdated):
		name = "ErrOutdated"
	}
	fmt.Printf("error %s: %v\n", name, err)
	os.Exit(1)
}

func must[T any](value T, err error) T {
	exitOnError(err)
	return value
}
