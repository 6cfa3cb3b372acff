package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/punchthrough-net/punchthrough/pkg/punch"
)

// newHostStep returns the step that hosts gameAnswer on server, and prompts for whichever is empty.
func (w *wizard) newHostStep(gameAnswer, server string) step {
	return func(ctx context.Context) error {
		game, server, err := w.askForGameAndServer(ctx, gameAnswer, server)
		if err != nil {
			return err
		}
		w.printText("Starting...")
		err = w.runCommand(ctx, append([]string{"host", "--server=" + server}, game...)...)
		if errors.Is(err, punch.ErrNoPublicPort) {
			return errors.New("friends cannot reach this machine without a server; host again and paste a server's URL, or let a friend host")
		}
		return err
	}
}

// askForGameAndServer prompts for gameAnswer and knownServer if they are empty, and saves both.
func (w *wizard) askForGameAndServer(ctx context.Context, gameAnswer, knownServer string) (game gameArguments, server string, err error) {
	acceptGame := func(answer string) (err error) {
		gameAnswer = strings.Join(strings.Fields(answer), " ")
		game, err = parseGameAnswer(gameAnswer)
		return err
	}
	if gameAnswer != "" {
		err = acceptGame(gameAnswer)
	} else {
		w.printText("Type the game's name, such as minetest, or its port, as in 5920 or tcp 25565.")
		err = w.askQuestion(ctx, "Which UDP port, TCP port or game?", w.getDefaultGame(), acceptGame)
	}
	server = knownServer
	if err == nil && server == "" {
		server, err = w.askForServer(ctx)
	}
	if err != nil {
		return nil, "", err
	}
	w.saveSettings(server, gameAnswer)
	return game, server, nil
}

// getDefaultGame returns the answer that the prompt for the game offers.
func (w *wizard) getDefaultGame() string {
	if w.saved.Game == "" && w.saved.Port != 0 {
		return fmt.Sprint(w.saved.Port)
	}
	return cmp.Or(w.saved.Game, builtInPort)
}
