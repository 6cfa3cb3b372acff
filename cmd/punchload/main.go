// Punchload runs simulated players against a rendezvous server that you operate. docs/capacity.md
// is its manual.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/alecthomas/kong"

	"github.com/punchthrough-net/punchthrough/internal/platform/buildinfo"
	"github.com/punchthrough-net/punchthrough/internal/platform/cmdline"
	"github.com/punchthrough-net/punchthrough/internal/platform/files"
	"github.com/punchthrough-net/punchthrough/internal/platform/spool"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/tool/load"
)

const description = `Put simulated players on a rendezvous server of your own, and report how it takes them.

A thousand players in sessions of four, who stay for a minute:

    punchload --server URL

A full node. Restart the server meanwhile, to see them come back:

    punchload --server URL --players 100000 --rate 1000 --hold 10m

Unless the server is on 127.0.0.1, all players come from this machine's address: start the server with --max-per-ip 0. The exit status is 1 unless every player is in at the end.`

type command struct {
	Server      string           `required:"" placeholder:"URL" help:"The URL that rendezvousd prints."`
	Players     int              `default:"1000" placeholder:"N" help:"How many players (default: ${default})."`
	SessionSize int              `default:"4" placeholder:"N" help:"Players in each session (default: ${default}). With 0 they only connect."`
	Playing     int              `default:"50" placeholder:"PERCENT" help:"The share of sessions that start a round (default: ${default})."`
	Rate        int              `default:"500" placeholder:"N" help:"Players who arrive each second (default: ${default})."`
	Hold        time.Duration    `default:"1m" placeholder:"TIME" help:"How long they stay once all have arrived (default: ${default})."`
	Game        string           `default:"punchload" placeholder:"NAME" help:"The game that their sessions are listed under (default: ${default})."`
	Tokens      string           `type:"path" placeholder:"FILE" blank:"refuse" help:"JWTs for a server that wants them, one a line, which are dealt out in turn. Members of a session need different subjects."`
	JSON        bool             `help:"Print the final report as JSON."`
	Version     kong.VersionFlag `env:"-" help:"Print the version and exit."`
}

func main() {
	cmdline.NormalizeEnvironment("PUNCH")
	var c command
	parser := cmdline.NewParser(&c, "PUNCH", kong.Name("punchload"), kong.Description(description), kong.Vars{"version": "punchload " + buildinfo.Version()})
	_, err := cmdline.Parse(parser, cmdline.NormalizeCommand(os.Args[1:]))
	parser.FatalIfErrorf(err)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the program at once
	parser.FatalIfErrorf(c.runLoad(ctx))
}

func (c *command) runLoad(ctx context.Context) error {
	url, err := wire.ParseServerURL(c.Server)
	if err != nil {
		return fmt.Errorf("--server: %w", err)
	}
	config := load.Config{
		URL: url, Game: wire.Game{Name: c.Game}, Players: c.Players, SessionSize: c.SessionSize, PlayingPercent: c.Playing, Rate: c.Rate,
	}
	config.Tokens, err = c.readTokens()
	if err != nil {
		return fmt.Errorf("--tokens: %w", err)
	}
	progress := spool.NewWriter(os.Stderr)
	report, err := load.Run(ctx, config, c.Hold, progress)
	progress.Drain(time.Now().Add(spool.DrainTimeout))
	if err != nil {
		return err
	}
	if err := report.Print(os.Stdout, c.JSON); err != nil {
		return err
	}
	if report.In < report.Players {
		return fmt.Errorf("%d of %d players were not in at the end", report.Players-report.In, report.Players)
	}
	return nil
}

// maxTokensFileSize allows 1 KiB for each of a million players.
const maxTokensFileSize = 1 << 30

func (c *command) readTokens() ([]string, error) {
	if c.Tokens == "" {
		return nil, nil
	}
	text, err := files.ReadText(c.Tokens, maxTokensFileSize)
	if err != nil {
		return nil, err
	}
	tokens := strings.Fields(strings.ReplaceAll(text, "Bearer ", ""))
	if len(tokens) == 0 {
		return nil, fmt.Errorf("%q is empty", c.Tokens)
	}
	return tokens, nil
}
