package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/tunnel"
)

// A wizard is the interactive mode, for a player who double-clicked punch. It prompts for a
// command's arguments and runs the command. It repeats until the player quits, because the window
// closes with the program and would hide any error.
type wizard struct {
	*prompter
	console *console
	saved   settings
}

func runWizard(ctx context.Context, out *console) {
	w := wizard{prompter: &prompter{out.input, sanitizingWriter{out.stdout}}, console: out}
	w.printText("Punch lets you play a game with friends, with no port forwarding.\nKeep this window open while you play. Close it, or press Ctrl+C, to stop.\n\n" +
		"To join, paste your friend's invite. To host, type the game's name, such as minetest, or paste a server's URL.\n" +
		"You can also type doctor to test this network, or name and the name that hosts will see.")
	var err error
	w.saved, err = loadSettings()
	if err != nil {
		w.printText("Your saved answers cannot be used: %v", err)
	}
	for {
		w.printText("")
		err = w.runOnce(ctx)
		if errors.Is(err, errInputClosed) || ctx.Err() != nil {
			w.printText("")
			return
		} else if err != nil {
			w.printText("That did not work: %v", err)
		}
		w.readPendingLines(ctx) // Discard input typed during the game.
	}
}

// A step is the action that an answer selects.
type step func(context.Context) error

// runOnce runs the step that the first answer selects.
func (w *wizard) runOnce(ctx context.Context) error {
	var next step
	var invites inviteReader
	err := w.askQuestion(ctx, "Do you want to host or join?", "", func(answer string) (err error) {
		next, err = w.parseFirstAnswer(&invites, answer)
		return err
	})
	if err != nil {
		return err
	}
	return next(ctx)
}

func (w *wizard) parseFirstAnswer(invites *inviteReader, answer string) (step, error) {
	command, argument, _ := strings.Cut(answer, " ")
	command, argument = normalizeAnswer(command), strings.TrimSpace(argument)
	switch {
	case (command == "h" || command == "host") && !hasURL(argument):
		return w.newHostStep(argument, ""), nil
	case (command == "j" || command == "join") && argument == "":
		return w.askForInvite, nil
	case command == "doctor":
		return func(ctx context.Context) error { return w.runDoctor(ctx, argument) }, nil
	case command == "name" && argument != "":
		return func(context.Context) error { return w.setPlayerName(argument) }, nil
	}
	// A game's name comes first, because some are valid codes too.
	if _, err := tunnel.FindGamePreset(answer); err == nil {
		return w.newHostStep(answer, ""), nil
	}
	next, err := w.parseAnswer(invites, answer)
	if server, notURL := findURL(answer, parseServerURL); err != nil && notURL == nil {
		return w.newHostStep("", server), nil
	}
	if _, notPorts := parseGameAnswer(answer); errors.Is(err, errNoURL) && notPorts == nil {
		return w.newHostStep(answer, ""), nil
	} else if errors.Is(err, errNoURL) {
		return nil, errors.New("type host if the game's server runs on this machine, or join if a friend has sent you an invite")
	}
	return next, err
}

// runDoctor tests the network against the server in text, the default one, or one that it prompts for.
func (w *wizard) runDoctor(ctx context.Context, text string) (err error) {
	server := cmp.Or(text, w.defaultServer())
	if server == punch.NoServer {
		server, err = w.askForServer(ctx)
	}
	if err != nil {
		return err
	}
	w.printText("Testing...")
	return w.runCommand(ctx, "doctor", "--server="+server)
}

func (w *wizard) setPlayerName(name string) error {
	if len(name) > tunnel.MaxNameLength {
		return fmt.Errorf("the name has %d bytes; the limit is %d", len(name), tunnel.MaxNameLength)
	}
	w.saved.PlayerName = name
	w.printText("Hosts will see you as %q.", name)
	return w.saved.saveToFile()
}

// normalizeAnswer lowercases a one-word answer, and strips its quotes and punctuation.
func normalizeAnswer(answer string) string { return strings.ToLower(strings.Trim(answer, "\"'`.!")) }

// defaultServer returns the server that the prompt offers.
func (w *wizard) defaultServer() string {
	return cmp.Or(os.Getenv("PUNCH_SERVER"), w.saved.Server, builtInServer, punch.NoServer)
}

func (w *wizard) askForServer(ctx context.Context) (server string, err error) {
	w.printText("Friends meet through a Punchthrough server. The game's makers or community may run one, and anyone can\n" +
		"with the program rendezvousd, on a machine with a public address. Paste its URL, or an old invite.\n" +
		"With none, the host needs a public address or a router that forwards a port.")
	err = w.askQuestion(ctx, "Which server?", w.defaultServer(), func(answer string) (err error) {
		server = normalizeAnswer(answer)
		if server == punch.NoServer {
			return nil
		}
		server, err = findURL(answer, func(text string) (string, error) {
			if invite, err := tunnel.ParseInvite(text); err == nil {
				return invite.Server(), nil
			}
			return parseServerURL(text)
		})
		return err
	})
	return server, err
}

// parseServerURL returns the normalized form of the server URL text.
func parseServerURL(text string) (string, error) {
	url, err := wire.ParseServerURL(text)
	return url.String(), err
}

// saveSettings saves server and game, the answer that names a game or its ports, as the next defaults.
func (w *wizard) saveSettings(server, game string) {
	updated := w.saved
	switch server {
	case punch.NoServer: // One game without a server does not erase the saved URL.
	case extractServerURL(builtInServer): // A saved copy would override a later build's server.
		updated.Server = ""
	default:
		updated.Server = server
	}
	switch port, notPort := wire.ParsePort(game); {
	case game == builtInPort:
		updated.Port, updated.Game = 0, ""
	case notPort == nil:
		updated.Port, updated.Game = port, ""
	default:
		updated.Game = game
	}
	if updated == w.saved {
		return
	}
	w.saved = updated
	if err := w.saved.saveToFile(); err != nil {
		w.printText("Your answers cannot be saved for next time: %v", err)
	}
}

func (w *wizard) runCommand(ctx context.Context, args ...string) error {
	command, err := newParser(new(commands)).Parse(args)
	if err != nil {
		return err
	}
	return runCommand(ctx, command, w.console)
}
