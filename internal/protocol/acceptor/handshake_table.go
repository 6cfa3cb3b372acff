package acceptor

import (
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/timer"
	"github.com/punchthrough-net/punchthrough/internal/protocol/link"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

const handshakeTimeout = 5 * time.Second

// A handshakeTable holds the handshakes whose Reply has been sent and that await their Finish. Each
// is keyed by its source, so that completing it validates that address. The zero value is empty.
type handshakeTable[S Source] struct {
	pending  map[handshakeKey[S]]*handshake[S]
	expiries timer.Queue[*handshake[S]]
}

type handshakeKey[S Source] struct {
	from S
	id   wire.LinkID
}

// A handshake is the state of one handshake that awaits its Finish.
type handshake[S Source] struct {
	key       handshakeKey[S]
	responder *link.Responder
	// repliedAt is when the Reply was last sent, from which the link's first RTT is measured.
	repliedAt time.Time
	expiry    timer.Entry[*handshake[S]]

	hasCookie, hasFailedFinish bool
}

// addHandshake stores h until handshakeTimeout after now. It replaces any handshake with the same key.
func (t *handshakeTable[S]) addHandshake(now time.Time, h *handshake[S]) {
	if t.pending == nil {
		t.pending = map[handshakeKey[S]]*handshake[S]{}
	}
	if earlier := t.pending[h.key]; earlier != nil {
		t.removeHandshake(earlier)
	}
	h.expiry.Owner = h
	t.pending[h.key] = h
	t.expiries.ScheduleAt(&h.expiry, now.Add(handshakeTimeout))
}

// findHandshake returns the pending handshake for from and id, or nil.
func (t *handshakeTable[S]) findHandshake(from S, id wire.LinkID) *handshake[S] {
	return t.pending[handshakeKey[S]{from, id}]
}

// restartTimeout makes h expire handshakeTimeout after now.
func (t *handshakeTable[S]) restartTimeout(now time.Time, h *handshake[S]) {
	t.removeHandshake(h)
	t.addHandshake(now, h)
}

// removeExpired removes the handshakes that have timed out at now, and returns the next timeout or
// the zero time.
func (t *handshakeTable[S]) removeExpired(now time.Time) time.Time {
	for h, ok := t.expiries.PopDue(now); ok; h, ok = t.expiries.PopDue(now) {
		t.removeHandshake(h)
	}
	return t.expiries.Deadline()
}

func (t *handshakeTable[S]) removeOldest() {
	oldest, _ := t.expiries.PopDue(t.expiries.Deadline())
	t.removeHandshake(oldest)
}

func (t *handshakeTable[S]) removeHandshake(h *handshake[S]) {
	t.expiries.Remove(&h.expiry)
	delete(t.pending, h.key)
}
