package main

import (
	"context"
	"errors"
	"fmt"
	"regexp"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/tunnel"
)

// An inviteReader finds an invite in a player's answers. The last line of a pasted message arrives
// only when Enter is pressed, as a separate answer, so prefix holds an incomplete invite.
type inviteReader struct{ prefix string }

func (r *inviteReader) parseLine(answer string) (tunnel.Invite, error) {
	invite, err := findURL(answer, tunnel.ParseInvite)
	switch {
	case errors.Is(err, errNoURL) && r.prefix != "":
		answer, r.prefix = r.prefix+"\n"+answer, ""
		return findURL(answer, tunnel.ParseInvite)
	case err != nil && !errors.Is(err, errNoURL):
		r.prefix = answer
		return invite, fmt.Errorf("%w\n  If the rest of it is below, press Enter", err)
	}
	return invite, err
}

// lanInvite matches the line that punch host --lan prints instead of an invite.
var lanInvite = regexp.MustCompile(`(?i)(\w{4}-\w{4})\s+--lan\s+--listen\s+(\d+)`)

// parseAnswer returns the step that joins by the invite, LAN line or code in answer, or errNoURL if
// it has none.
func (w *wizard) parseAnswer(invites *inviteReader, answer string) (step, error) {
	invite, err := invites.parseLine(answer)
	if !errors.Is(err, errNoURL) {
		return func(ctx context.Context) error { return w.joinByInvite(ctx, invite) }, err
	}
	if parts := lanInvite.FindStringSubmatch(answer); parts != nil {
		return func(ctx context.Context) error { return w.joinGame(ctx, parts[1], "--lan", "--listen="+parts[2]) }, nil
	}
	if code, err := wire.ParseCode(answer); err == nil {
		return func(ctx context.Context) error { return w.joinByCode(ctx, code.String()) }, nil
	}
	return nil, errNoURL
}

func (w *wizard) askForInvite(ctx context.Context) error {
	var next step
	var invites inviteReader
	err := w.askQuestion(ctx, "Paste the invite and press Enter:", "", func(answer string) (err error) {
		next, err = w.parseAnswer(&invites, answer)
		if errors.Is(err, errNoURL) {
			return errors.New("an invite starts with punch://; copy the whole of it from the host's message")
		}
		return err
	})
	if err != nil {
		return err
	}
	return next(ctx)
}

func (w *wizard) joinByInvite(ctx context.Context, invite tunnel.Invite) error {
	// The first invite gives a player a default server to host on. Later invites do not change it.
	if w.defaultServer() == punch.NoServer {
		w.saveSettings(invite.Server(), fmt.Sprint(invite.Port()))
	}
	return w.joinGame(ctx, invite.String())
}

func (w *wizard) joinByCode(ctx context.Context, code string) error {
	game, server, err := w.askForGameAndServer(ctx, "", "")
	if err != nil {
		return err
	}
	if server == punch.NoServer {
		return errors.New("a code works only with the host's server; ask the host for the whole invite, which starts with punch://")
	}
	return w.joinGame(ctx, code, "--server="+server, fmt.Sprint("--listen=", game.getInvitePort()))
}

// joinGame runs the join command with args. It retries on another port if the local one is in use,
// and prompts for a password if the host requires one.
func (w *wizard) joinGame(ctx context.Context, args ...string) error {
	w.printText("Joining...")
	if w.saved.PlayerName != "" {
		args = append(args, "--player-name="+w.saved.PlayerName)
	}
	for portChanged := false; ; {
		err := w.runCommand(ctx, append([]string{"join"}, args...)...)
		switch {
		case isListenError(err) && !portChanged:
			w.printText("The game's usual port is not free on this machine, so another is used.")
			args, portChanged = append(args, "--listen=0"), true
		case errors.Is(err, punch.ErrWrongPassword):
			var password string
			if err := w.askQuestion(ctx, "The game needs the right password. Type it, or nothing to go back:", "", func(answer string) error {
				password = answer
				return nil
			}); err != nil || password == "" {
				return err
			}
			args = append(args, "--password="+password)
		default:
			return err
		}
	}
}
