// Voice is a conference call. Each member sends its speech to the host, who
// mixes it and sends each member everyone else's. WAV files stand in for the
// microphone and the speaker.
//
//	go run ./examples/voice --server URL --in a.wav --out a-heard.wav
//	go run ./examples/voice --server URL --in b.wav --out b-heard.wav CODE
//
// The call begins when --members have come, and a member leaves once it has
// sent its file and the rest are silent. If that is the host, another takes over.
package main

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"

	"github.com/punchthrough-net/punchthrough/pkg/session"
)

func main() {
	if err := runVoice(); err != nil {
		fmt.Fprintf(os.Stderr, "voice: %s\n", err)
		os.Exit(1)
	}
}

func runVoice() error {
	server := flag.String("server", os.Getenv("PUNCH_SERVER"), "the `URL` that rendezvousd prints (or set PUNCH_SERVER)")
	in := flag.String("in", "", "the WAV `file` to say: 16-bit PCM, up to 10 minutes (default: only listen)")
	out := flag.String("out", "", "the WAV `file` to write what is heard to")
	members := flag.Int("members", 2, "when hosting, begin once `N` are in the call")
	flag.Parse()
	switch {
	case *server == "" || *out == "" || flag.NArg() > 1:
		return errors.New("usage: voice --server URL [--in FILE] --out FILE [--members N] [CODE]")
	case *members < 2 || *members > maxMembers:
		return fmt.Errorf("--members is %d; expected 2 to %d", *members, maxMembers)
	}
	var speech []int16
	if *in != "" {
		file, err := os.Open(*in)
		if err != nil {
			return err
		}
		defer file.Close()
		speech, err = readWAV(file)
		if err != nil {
			return fmt.Errorf("%s: %w", *in, err)
		}
	}
	// A bad path shows before the call, and a call that never starts erases nothing.
	recording, err := os.OpenFile(*out, os.O_WRONLY|os.O_CREATE, 0o666)
	if err != nil {
		return err
	}
	recording.Close()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	var s *session.Session
	if code := flag.Arg(0); code != "" {
		s, err = session.Join(ctx, *server, code, sessionOptions(*members))
	} else {
		s, err = session.Host(ctx, *server, sessionOptions(*members))
	}
	if err != nil {
		return err
	}
	defer s.Close()
	fmt.Println("join with", s.Code())

	received, err := runCall(ctx, s, speech)
	if err != nil {
		err = fmt.Errorf("the call was cut short: %q", err.Error()) // quoted, since it may hold the host's words
	}
	var wav bytes.Buffer
	return errors.Join(err, writeWAV(&wav, received), os.WriteFile(*out, wav.Bytes(), 0o666))
}
