package main

import (
	"bufio"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/alecthomas/kong"
	"github.com/golang-jwt/jwt/v5"

	"github.com/punchthrough-net/punchthrough/internal/platform/cmdline"
	"github.com/punchthrough-net/punchthrough/internal/testing/testenv"
	"github.com/punchthrough-net/punchthrough/internal/tool/load"
)

func TestAllPlayersJoinRealServer(t *testing.T) {
	const secret = "the backend's secret, of 32 bytes"
	var tokens []byte
	for _, subject := range []string{"a", "b", "c", "d", "e"} {
		token, err := jwt.NewWithClaims(jwt.SigningMethodHS256, jwt.MapClaims{"sub": subject, "exp": time.Now().Add(time.Hour).Unix()}).SignedString([]byte(secret))
		if err != nil {
			t.Fatal(err)
		}
		tokens = append(tokens, token+"\r\n"...)
	}
	tokenFile := filepath.Join(t.TempDir(), "tokens")
	if err := os.WriteFile(tokenFile, tokens, 0o600); err != nil {
		t.Fatal(err)
	}

	server := exec.CommandContext(t.Context(), testenv.Build(t, "cmd/rendezvousd"),
		"--jwt-secret", secret, "--listen", "127.0.0.1:0", "--admin", "", "--state-dir", t.TempDir())
	output, err := server.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := server.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = server.Wait() }) // Wait reports that the server was killed.
	url, err := bufio.NewReader(output).ReadString('\n')
	if err != nil {
		t.Fatal(err)
	}

	generator := exec.CommandContext(t.Context(), testenv.Build(t, "cmd/punchload"), "--players", "40", "--hold", "0s", "--json", "--tokens", tokenFile)
	generator.Env = []string{"PUNCH_SERVER=" + url, "PUNCH_RATE= "}
	printed, err := generator.Output()
	var report load.Report
	if err != nil || json.Unmarshal(printed, &report) != nil || report.In != 40 {
		t.Errorf("it printed %q: %v", printed, err)
	}
}

func TestBlankTokensFileIsRefusedByName(t *testing.T) {
	parser := cmdline.NewParser(new(command), "PUNCH", kong.Vars{"version": ""})
	_, err := cmdline.Parse(parser, []string{"--server", "unused", "--tokens", ""})
	if err == nil || !strings.Contains(err.Error(), "--tokens: the value is blank") {
		t.Errorf("got %v; expected a refusal of --tokens", err)
	}
}
