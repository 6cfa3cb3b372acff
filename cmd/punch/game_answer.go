package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/punchthrough-net/punchthrough/pkg/tunnel"
)

// gameArguments are the arguments of punch host that name a game or its ports.
type gameArguments []string

// getInvitePort returns the port that an invite for a has.
func (a gameArguments) getInvitePort() uint16 {
	var cli commands
	_, _ = newParser(&cli).Parse(append([]string{"host"}, a...)) // parseGameAnswer has validated them
	return cli.Host.getInvitePort()
}

// parseGameAnswer returns the arguments of punch host for answer, which is a game's name, or
// addresses with "tcp" or "udp" before or after them.
func parseGameAnswer(answer string) (args gameArguments, err error) {
	if game, err := tunnel.FindGamePreset(answer); err == nil {
		return []string{game.Name}, nil
	}
	answer = strings.NewReplacer(" - ", "-", " – ", "-").Replace(normalizeAnswer(answer))
	words := strings.FieldsFunc(answer, func(r rune) bool { return strings.ContainsRune(" \t\n,;/()+&", r) })
	words = slices.DeleteFunc(words, func(word string) bool { return word == "and" || word == "port" || word == "ports" })
	isProtocol := func(word string) bool { return word == "tcp" || word == "udp" }
	hasSuffixes := len(words) > 0 && !isProtocol(words[0])
	if hasSuffixes {
		slices.Reverse(words)
	}
	var protocols []string
	for index, word := range words {
		if isProtocol(word) {
			if index > 0 && !isProtocol(words[index-1]) {
				protocols = nil
			}
			protocols = append(protocols, word)
			continue
		}
		var flag gameAddresses
		if err := flag.UnmarshalText([]byte(word)); err != nil || flag.addresses[0].Port() == 0 {
			return nil, newGameAnswerError(answer)
		}
		for _, protocol := range selectProtocols(protocols, flag.addresses[0].Port()) {
			args = append(args, "--"+protocol+"="+word)
		}
	}
	if hasSuffixes {
		slices.Reverse(args)
	}
	if len(args) == 0 {
		return nil, newGameAnswerError(answer)
	}
	return args, nil
}

// selectProtocols returns given or, if that is empty, the protocols on which a program has bound port. The default is UDP.
func selectProtocols(given []string, port uint16) []string {
	switch {
	case len(given) > 0:
		return given
	case !tunnel.IsPortInUse(tunnel.TCP, port):
		return []string{"udp"}
	case tunnel.IsPortInUse(tunnel.UDP, port):
		return []string{"udp", "tcp"}
	}
	return []string{"tcp"}
}

func newGameAnswerError(answer string) error {
	var names []string
	for _, game := range tunnel.ListGamePresets() {
		names = append(names, game.Name)
	}
	return fmt.Errorf("%.64q is not a port from 1 to 65535, or one of these games: %s.\n  The game's settings or manual will name its port; answer as in 5920 or tcp 25565",
		answer, strings.Join(names, ", "))
}
