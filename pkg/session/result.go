package session

import (
	"encoding/hex"
	"fmt"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/client/endpoint"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// ErrNotSigned means that a result is not the server's, or has been changed.
var ErrNotSigned = wire.ErrNotSigned

// A Result is what a round's players said of its outcome, counted by the server.
type Result struct {
	// Session and Round identify the match permanently, so a backend can count each once.
	Session       string
	Round         int
	Game, Version string
	Decided       time.Time
	// Disputed means that no outcome had most of the votes, and Outcome is empty.
	Disputed bool
	Outcome  string
	Roster   []Player
	// Dissented voted for another outcome, and Absent for none.
	Dissented, Absent []MemberID
	// Signed is all this with the server's signature, for [VerifyResult].
	Signed []byte
}

// VerifyResult is for a game's backend: it checks that Result.Signed is from
// the server at serverURL, and decodes it. It sends nothing.
func VerifyResult(serverURL string, signed []byte) (Result, error) {
	server, err := wire.ParseServerURL(serverURL)
	if err != nil {
		return Result{}, endpoint.Classify(ErrInvalid, err)
	}
	if err := wire.VerifyResult(server.Root, signed); err != nil {
		return Result{}, err
	}
	return decodeResult(signed)
}

func decodeResult(signed []byte) (Result, error) {
	r, err := wire.DecodeUnverifiedResult(signed)
	if err != nil {
		return Result{}, fmt.Errorf("%w: %w", ErrMalformed, err)
	}
	return Result{
		hex.EncodeToString(r.Origin.ID[:]), int(r.Round), r.Origin.Game.Name, r.Origin.Game.Version, time.UnixMilli(r.Decided),
		r.Disputed, r.Outcome, convertRoster(r.Roster), convertMemberIDs(r.Dissented), convertMemberIDs(r.Absent), append([]byte(nil), signed...),
	}, nil
}
