package main

import (
	"context"
	"errors"
	"net"
	"testing"

	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/tunnel"
)

func TestDepartureIsPrintedOnlyIfOtherSideHasLeft(t *testing.T) {
	for _, test := range []struct {
		playerNumber int
		err          error
		isPrinted    bool
	}{
		{0, punch.ErrClosed, true}, {1, tunnel.ErrKicked, true},
		{0, tunnel.ErrKicked, false}, {0, tunnel.ErrBanned, false}, {1, context.Canceled, false},
		{0, &net.OpError{Op: "listen", Err: errors.New("address already in use")}, false},
	} {
		text := new(peer).describeDeparture(tunnel.Event{Kind: tunnel.Left, Err: test.err, Player: tunnel.Player{Number: test.playerNumber}})
		if (text != "") != test.isPrinted {
			t.Errorf("for player %d and the error %v, the text is %q", test.playerNumber, test.err, text)
		}
	}
}
