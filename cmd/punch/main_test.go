package main

import (
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/punchthrough-net/punchthrough/pkg/punch"
)

var pastedAddress = pastedServer + "/direct"

func TestNormalizeArguments(t *testing.T) {
	for typed, expected := range map[string]string{
		"": "--help", "/?": "--help", "Help join": "join --help", "version": "--version",
		"HOST --name X": "host --name X", "--server=X list": "--server=X list",
		pastedInvite + " --listen 1":    "join " + pastedInvite + " --listen 1",
		"doctor " + pastedServer:        "doctor --server " + pastedServer,
		"list --server=" + pastedServer: "list --server=" + pastedServer,
	} {
		if got := normalizeArguments(strings.Fields(typed)); !slices.Equal(got, strings.Fields(expected)) {
			t.Errorf("%q read as %q, expected %q", typed, got, expected)
		}
	}
}

func TestJoinAcceptsListedAddress(t *testing.T) {
	var cli commands
	if _, err := newParser(&cli).Parse([]string{"join", strings.ToUpper(pastedAddress), "--listen=5920", "--server=" + pastedServer}); err != nil {
		t.Fatal(err)
	}
	if code, err := cli.Join.resolveInvite(); err != nil || code != pastedAddress || cli.Join.Server != punch.NoServer {
		t.Errorf("it dials %q through %q (%v)", code, cli.Join.Server, err)
	}
}

func TestJoinFindsInviteAmongOtherArguments(t *testing.T) {
	for _, args := range [][]string{
		{"join me: " + pastedInvite + " thanks!"},
		{pastedInvite, "2", "seats", "left"},
		{pastedInvite[:len(pastedInvite)-2], "20"},
		{"> " + pastedInvite[:50] + "\r\n> " + pastedInvite[50:] + "\r\n> see you"},
	} {
		join := joinCommand{Invite: args}
		if code, err := join.resolveInvite(); err != nil || code != "K7QD-4MZX" || join.Server != pastedServer || join.invitePort != 5920 {
			t.Errorf("%q: it dials %q through %q for %v (%v)", args, code, join.Server, join.invitePort, err)
		}
	}
}

// Each of these fails before it opens a socket.
func TestConflictingFlagsAreRejected(t *testing.T) {
	out := newConsole(strings.NewReader(""), io.Discard, io.Discard, false)
	defer out.close()
	for line, expected := range map[string]string{
		"host --udp 5920 --port 5920":                "--port is punch's own",
		"host --udp 5920 --name x --server None":     "--name, which lists the game, needs --server",
		"join K7QD-4MZX --listen 5920 --server none": "a code needs --server",
		"join K7QD-4MZX --lan":                       "a code needs --listen",
		"join " + pastedAddress:                      "give --listen PORT",
		"list --server " + pastedAddress:             "a list needs --server",
		"doctor --server " + pastedAddress + "/5920": "the doctor needs --server",
	} {
		command, err := newParser(new(commands)).Parse(strings.Fields(line))
		if err == nil {
			err = runCommand(t.Context(), command, out)
		}
		if err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("punch %s: got %v, expected %q", line, err, expected)
		}
	}
}
