//go:build linux

package compatibility

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/session"
	"github.com/punchthrough-net/punchthrough/pkg/tunnel"
)

// waitForEvent skips to the next event of s that has type E.
func waitForEvent[E session.Event](t *testing.T, s *session.Session) E {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), waitTimeout)
	defer cancel()
	for {
		event, err := s.Next(ctx)
		if e, ok := event.(E); ok {
			return e
		} else if err != nil {
			t.Fatalf("there was no %T: %v", e, err)
		}
	}
}

// The released game exits if it gets a message that no game sent, or is told of a loss.
func TestReleasedMemberIgnoresSessionTunnelAndIsNotSentFiles(t *testing.T) {
	requireBuilds(t)
	url := current.startServer(t).url
	game := released.startGame(t, url, "-player", "old")
	s := must(session.Join(t.Context(), url, game.waitForCode(), session.Options{Game: "counter", Version: "2", PlayerName: "new", Endpoint: punch.Config{NoPortMapping: true}}))
	defer s.Close()
	carried, releasedMember := must(tunnel.Attach(s)), s.Host()
	// sendMarker sends a game message, and waits until the released game has printed it.
	sendMarker := func(phase string) {
		stream := phase + "/new/all/reliable"
		must(0, s.SendToAll([]byte(stream+" 1 0 "), punch.Reliable))
		game.waitForOutput("^message " + stream)
	}
	sendMarker("released-host")

	game.writeLine("handover new")
	must(0, carried.Serve(waitForEvent[tunnel.StartServer](t, s).Address.Port()))
	must(s.SendFileTo(releasedMember, session.File{Content: strings.NewReader("map"), Size: 3}))
	if err := waitForEvent[session.TransferEnded](t, s).Err; !errors.Is(err, session.ErrTransferFailed) || !strings.Contains(err.Error(), "version") {
		t.Errorf("the transfer ended with %v; expected a failure that names the version", err)
	}
	sendMarker("current-host")
	game.writeLine("close")
	game.waitForExit(0)
}
