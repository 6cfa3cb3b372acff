// Punch lets players behind NATs play any UDP or TCP game together.
// docs/tunnel.md is its manual.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/alecthomas/kong"
	"golang.org/x/term"

	"github.com/punchthrough-net/punchthrough/internal/platform/buildinfo"
	"github.com/punchthrough-net/punchthrough/internal/platform/cmdline"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
	_ "github.com/punchthrough-net/punchthrough/pkg/punchweb" // direct paths to browsers
	"github.com/punchthrough-net/punchthrough/pkg/tunnel"
)

// A game's distributor can set these with -ldflags "-X main.builtInServer=URL -X
// main.builtInPort=N". builtInServer is the default of every --server, and builtInPort is the
// default of the wizard's prompt.
var builtInServer, builtInPort string

const description = `Play any UDP or TCP game with friends behind NATs, with no port forwarding.
With no arguments, or on a double click, punch asks for what it needs.

The player who runs the game's server:

    punch host --server URL minetest
    punch host --server URL --udp 127.0.0.1:5920

Each friend, who then connects the game to 127.0.0.1:5920:

    punch join INVITE

To find a game, or what is wrong with a network:

    punch list --server URL
    punch doctor --server URL`

type commands struct {
	Host hostCommand `cmd:"" help:"Share the game server that runs on this machine."`
	Join joinCommand `cmd:"" help:"Reach a friend's game through a local port."`
	List listCommand `cmd:"" help:"Show the games that their hosts have listed."`

	Games  gamesCommand  `cmd:"" help:"Show the games that punch host knows by name."`
	Doctor doctorCommand `cmd:"" help:"Find out what this network allows, and what to do about it."`

	Sidecar sidecarCommand `cmd:"" help:"Serve the SDK as JSON-RPC on a loopback port, to the game that starts it."`

	JSON    bool             `help:"Print one JSON object a line, for programs."`
	Version kong.VersionFlag `env:"-" help:"Print the version and exit."`
}

func newParser(cli *commands) *kong.Kong {
	return cmdline.NewParser(cli, "PUNCH", kong.Name("punch"), kong.Description(description),
		kong.Vars{"version": "punch " + buildinfo.Version(), "tunnelGame": tunnel.Game}, kong.ShortUsageOnError())
}

// normalizeArguments returns args with the command or flag inserted that users omit before a URL.
func normalizeArguments(args []string) []string {
	isURL := func(arg string) bool { return !strings.HasPrefix(arg, "-") && hasURL(arg) }
	args = cmdline.NormalizeCommand(args)
	switch {
	case len(args) == 0:
		return []string{"--help"}
	case isURL(args[0]):
		return slices.Insert(args, 0, "join")
	case len(args) > 1 && isURL(args[1]) && slices.Contains([]string{"host", "list", "doctor"}, args[0]):
		return slices.Insert(args, 1, "--server")
	}
	return args
}

// parseArguments fills cli from args and the environment, or prints the error and exits.
func parseArguments(cli *commands, args []string) *kong.Context {
	if builtInServer != "" && os.Getenv("PUNCH_SERVER") == "" {
		os.Setenv("PUNCH_SERVER", builtInServer)
	}
	parser := newParser(cli)
	command, err := cmdline.Parse(parser, normalizeArguments(args))
	// A program that reads standard output expects only events there.
	parser.Stdout, parser.Stderr = os.Stderr, sanitizingWriter{os.Stderr}
	parser.FatalIfErrorf(err)
	return command
}

func runCommand(ctx context.Context, command *kong.Context, out *console) error {
	command.BindTo(ctx, (*context.Context)(nil))
	return command.Run(out)
}

// addFlagHint appends to err the flag that resolves it, which the SDK's error cannot name.
func addFlagHint(err error) error {
	switch {
	case errors.Is(err, punch.ErrWrongPassword):
		return fmt.Errorf("%w, and give it as --password", err)
	case errors.Is(err, punch.ErrToken):
		return fmt.Errorf("%w, and give the token as --token or PUNCH_TOKEN", err)
	}
	return err
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the program at once
	// A game continues after the reader of standard output exits.
	signal.Ignore(syscall.SIGPIPE)
	ignoreBackgroundReadSignal()
	cmdline.NormalizeEnvironment("PUNCH")

	if len(os.Args) == 1 && term.IsTerminal(int(os.Stdin.Fd())) {
		out := newConsole(os.Stdin, os.Stdout, os.Stderr, false)
		runWizard(ctx, out)
		out.close()
		return
	}

	var cli commands
	command := parseArguments(&cli, os.Args[1:])
	out := newConsole(os.Stdin, os.Stdout, os.Stderr, cli.JSON)
	err := runCommand(ctx, command, out)
	failed := err != nil && !errors.Is(err, context.Canceled)
	if failed {
		out.printError(addFlagHint(err))
	}
	out.close()
	if failed {
		os.Exit(1)
	}
}
