package lobbies

import (
	"cmp"
	"math"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

const (
	// neverRestorable is greater than any revision.
	neverRestorable wire.Revision = math.MaxUint64
	// tombstoneGenerationSize is the minimum number of closed lobbies that are remembered.
	tombstoneGenerationSize = 100_000
)

// A tombstone is the record of a closed lobby.
type tombstone struct {
	// minRevision is the oldest revision from which the lobby may be restored.
	minRevision wire.Revision
	// waitUntil is when a member with an older copy stops waiting for one with a newer copy.
	waitUntil time.Time
}

// A tombstoneSet keeps two generations of tombstones, and drops the older when the newer is full.
type tombstoneSet struct{ current, previous map[wire.SessionID]tombstone }

func (s *tombstoneSet) findTombstone(id wire.SessionID) tombstone {
	return cmp.Or(s.current[id], s.previous[id])
}

// AddTombstone records that session id has closed and may be restored only from
// minRevision or later. Members with older copies are told to retry until waitUntil.
func (t *Table) AddTombstone(id wire.SessionID, minRevision wire.Revision, waitUntil time.Time) {
	s := &t.tombstones
	if len(s.current) == tombstoneGenerationSize || s.current == nil {
		s.current, s.previous = map[wire.SessionID]tombstone{}, s.current
	}
	s.current[id] = tombstone{minRevision, waitUntil}
}
