package transfer

import (
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// Progress is reported at most once per progressInterval and per 1/maxProgressReports of the file.
const (
	progressInterval   = 100 * time.Millisecond
	maxProgressReports = 1000
)

// A transferState is what an upload and a download have in common.
type transferState struct {
	manager *Manager
	id      ID
	peer    wire.MemberID
	size    int64
	// wireID is the sender's identifier, which no other run of its game uses.
	wireID uint64
	// generation is that of [message].
	generation uint32
	isAccepted bool
	// hasEnded is set with result, which is nil for a complete transfer.
	hasEnded bool
	result   error
	// offeredAt is when the offer was first sent or received.
	offeredAt, lastReceived time.Time
	// changed has a token when the transfer's goroutine may have work.
	changed chan struct{}

	reportedAt    time.Time
	reportedBytes int64
}

func (t *transferState) wakeWorker() {
	select {
	case t.changed <- struct{}{}:
	default:
	}
}

// setResult ends the transfer with err, unless it has ended.
func (t *transferState) setResult(err error) {
	if !t.hasEnded {
		t.hasEnded, t.result = true, err
		t.wakeWorker()
	}
}

// findTimeout returns the error of a timeout that has passed at now, or nil.
func (t *transferState) findTimeout(now time.Time) error {
	switch {
	case now.Sub(t.lastReceived) >= silenceTimeout:
		return errSilent
	case !t.isAccepted && now.Sub(t.offeredAt) >= offerTimeout:
		return errUnanswered
	}
	return nil
}

// reportProgress reports that byteCount bytes have arrived, unless the last report is too recent.
// The whole size is always reported.
func (t *transferState) reportProgress(now time.Time, byteCount int64) {
	isDue := now.Sub(t.reportedAt) >= progressInterval && byteCount-t.reportedBytes >= t.size/maxProgressReports
	if byteCount > t.reportedBytes && (isDue || byteCount == t.size) {
		t.reportedAt, t.reportedBytes = now, byteCount
		t.manager.observer.OnProgress(t.id, t.peer, byteCount, t.size)
	}
}
