package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/punchthrough-net/punchthrough/pkg/tunnel"
)

var (
	pastedServer = "punch://play.example.com:3478/" + strings.Repeat("a", 52)
	pastedInvite = pastedServer + "/K7QD-4MZX/5920"
)

func TestFindURLExtractsPastedInvites(t *testing.T) {
	for _, invite := range []string{pastedInvite, pastedInvite + "?tls=443", pastedServer + "/direct/5920"} {
		messages := []string{
			invite, strings.ToUpper(invite), "<" + invite + ">.", "“" + invite + "”", "`punch join " + invite + "`",
			"Hosting the game. Send a friend this line:\r\n\r\n    punch join \"" + invite + "\" --password PASSWORD\r\n",
			"[21:04] join me: " + invite + " 2 seats left :)", invite + "\n2 seats left", invite + "\nthanks!",
			"it starts with punch:// like this: " + invite,
		}
		for cut := len("punch://"); cut < len(invite); cut++ {
			messages = append(messages, "> see "+invite[:cut]+"\r\n> "+invite[cut:]+"\r\n> see you there")
		}
		for _, message := range messages {
			if got, err := findURL(message, tunnel.ParseInvite); err != nil || got.String() != invite {
				t.Errorf("%q: got %v (%v)", message, got, err)
			}
		}
	}
}

func TestInviteReaderJoinsSplitAnswers(t *testing.T) {
	var reader inviteReader
	if _, err := reader.parseLine(pastedInvite[:72]); err == nil || !strings.Contains(err.Error(), "52 characters") {
		t.Errorf("a part: %v", err)
	}
	if got, err := reader.parseLine(pastedInvite[72:]); err != nil || got.String() != pastedInvite {
		t.Errorf("the rest: %v (%v)", got, err)
	}
	if _, err := reader.parseLine("hello"); !errors.Is(err, errNoURL) {
		t.Errorf("no invite: %v", err)
	}
}

func TestWizardExplainsCodeWithoutServer(t *testing.T) {
	for _, variable := range []string{"HOME", "XDG_CONFIG_HOME", "AppData"} {
		t.Setenv(variable, t.TempDir())
	}
	synctest.Test(t, func(t *testing.T) {
		keys, typing := io.Pipe()
		go func() {
			defer typing.Close()
			for _, answer := range []string{"k7qd 4mzx", "5920", "None"} {
				fmt.Fprintln(typing, answer)
				time.Sleep(time.Second)
			}
		}()
		var screen strings.Builder
		out := newConsole(keys, &screen, io.Discard, false)
		runWizard(t.Context(), out)
		out.close()
		if !strings.Contains(screen.String(), "ask the host for the whole invite") {
			t.Error(screen.String())
		}
	})
}

func FuzzFindURL(f *testing.F) {
	f.Add("join me: " + pastedInvite[:60] + "\n> " + pastedInvite[60:] + " soon")
	f.Fuzz(func(t *testing.T, message string) {
		invite, err := findURL(message, tunnel.ParseInvite)
		if again, _ := findURL(invite.String(), tunnel.ParseInvite); err == nil && again != invite {
			t.Fatalf("%v came back as %v", invite, again)
		}
	})
}

func TestSettingsFiles(t *testing.T) {
	for _, variable := range []string{"HOME", "XDG_CONFIG_HOME", "AppData"} {
		t.Setenv(variable, t.TempDir())
	}
	path, err := settingsPath()
	if err := errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o700)); err != nil {
		t.Fatal(err)
	}
	version1, chosen := `{"version":1,"server":"`+pastedServer+`","port":5920}`, settings{Version: 1, Server: pastedServer, Port: 5920}
	for content, expectedError := range map[string]string{
		version1: "", "\ufeff" + version1 + "\r\n": "",
		"": "damaged", version1[:20]: "damaged", "{}": "version is missing", `{"version":1,"port":70000}`: "damaged",
		`{"version":1,"server":"x"}`: "bad server URL", `{"version":2,"port":"new"}`: "newer release",
	} {
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		got, err := loadSettings()
		if expectedError == "" && got != chosen || expectedError != "" && (err == nil || !strings.Contains(err.Error(), expectedError) || got != settings{}) {
			t.Errorf("%q: got %+v (%v), expected the problem %q", content, got, err, expectedError)
		}
		err, expected := chosen.saveToFile(), version1+"\n"
		if expectedError == "newer release" {
			expected = content
		}
		if after, _ := os.ReadFile(path); string(after) != expected {
			t.Errorf("%q: saving left %q (%v)", content, after, err)
		}
	}
}

func FuzzParseSettings(f *testing.F) {
	f.Add([]byte(`{"version":1,"server":"` + pastedServer + `","port":5920}`))
	f.Fuzz(func(t *testing.T, content []byte) {
		if s, err := parseSettings(content); err == nil && s.Version != settingsVersion {
			t.Fatalf("accepted %+v", s)
		}
	})
}
