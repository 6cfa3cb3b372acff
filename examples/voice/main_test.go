package main

import (
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestFailedJoinKeepsExistingOutputFile(t *testing.T) {
	const recording = "an earlier call"
	out := filepath.Join(t.TempDir(), "heard.wav")
	if err := os.WriteFile(out, []byte(recording), 0o600); err != nil {
		t.Fatal(err)
	}
	args, flags := os.Args, flag.CommandLine
	defer func() { os.Args, flag.CommandLine = args, flags }()
	os.Args = []string{"voice", "--server", "punch://", "--out", out, "K7QD-4MZX"}
	flag.CommandLine = flag.NewFlagSet("voice", flag.ContinueOnError)

	if err := runVoice(); err == nil || !strings.Contains(err.Error(), "server URL") {
		t.Fatalf("got %v, expected an error about the server URL", err)
	}
	if kept, err := os.ReadFile(out); err != nil || string(kept) != recording {
		t.Errorf("the file now holds %q, %v", kept, err)
	}
}
