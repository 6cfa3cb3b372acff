package transfer

import (
	"crypto/sha256"
	"fmt"
	"sync"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/client/membership"
)

// A download is a file that has been offered to this member.
type download struct {
	transferState
	sender *sender
	digest [sha256.Size]byte
	window receiveWindow
	// The data up to writtenBytes has been written, that up to receivedBytes has arrived, and that up to limit may be sent.
	writtenBytes, receivedBytes, limit int64
	// announcedBytes is writtenBytes at the last status.
	announcedBytes int64
	// unwritten has arrived, and the goroutine has not taken it.
	unwritten []byte
	// commit is set while the verified file is renamed, which cannot be cancelled. Each call returns the
	// result of the one rename, and waits for it if necessary.
	commit func() error
	// confirmationDeadline is set when the download enters [sender.unconfirmed].
	confirmationDeadline time.Time
}

// Accept starts to write the offered file id to sink. Unless it fails, it closes sink when that is done.
func (m *Manager) Accept(now time.Time, id ID, sink *Sink) error {
	d := m.downloads[id]
	if d == nil || d.isAccepted {
		return fmt.Errorf("%w: transfer %d is no offer, or has already been accepted or has ended", membership.ErrNotAllowed, id)
	}
	d.isAccepted, d.window.sampleStart, d.limit = true, now, min(d.window.size, d.size)
	d.sendStatus(now)
	m.startWorker(sink.temporary != nil, func() { d.runDownload(sink) })
	return nil
}

// countAccepted returns how many downloads have been accepted.
func (m *Manager) countAccepted() (count int) {
	for _, d := range m.downloads {
		if d.isAccepted {
			count++
		}
	}
	return count
}

func (d *download) hasAllData() bool { return d.isAccepted && d.receivedBytes == d.size }

func (d *download) buildStatus(current state) message {
	return message{kind: typeStatus, state: current, id: d.wireID, generation: d.generation, offset: d.receivedBytes, limit: d.limit}
}

// sendStatus sends the status of a download that has not ended.
func (d *download) sendStatus(now time.Time) {
	status := d.buildStatus(statePending)
	if d.isAccepted {
		status.state = stateAccepted
	}
	d.announcedBytes = d.writtenBytes
	d.sender.sendStatus(now, &status)
}

func (d *download) handleMessage(now time.Time, m *message) {
	d.lastReceived = now
	if m.kind == typeAbort {
		d.endDownload(now, stateCancelled, max(m.state, stateCancelled).toError())
		return
	}
	isAfterGap := d.isAccepted && m.generation == d.generation && m.offset > d.receivedBytes
	if isAfterGap {
		d.generation++
	}
	if isAfterGap || m.kind == typeOffer {
		d.sendStatus(now)
		return
	}
	if end := m.offset + int64(len(m.body)); m.offset <= d.receivedBytes && end > d.receivedBytes && end <= d.limit {
		d.unwritten, d.receivedBytes = append(d.unwritten, m.body[d.receivedBytes-m.offset:]...), end
		d.wakeWorker()
	}
}

// checkTimeouts ends a download that has timed out, and repeats the status if the sender is silent.
func (d *download) checkTimeouts(now time.Time) {
	switch err := d.findTimeout(now); {
	case !d.confirmationDeadline.IsZero() && !now.Before(d.confirmationDeadline):
		d.reportEnd()
	case d.hasEnded || d.hasAllData():
	case err != nil:
		d.endDownload(now, stateTimedOut, err)
	case now.Sub(d.lastReceived) > 2*pollInterval:
		d.sendStatus(now)
	}
}

func (d *download) cancelDownload(now time.Time) {
	if d.isAccepted {
		d.endDownload(now, stateCancelled, ErrCancelled)
	} else {
		d.endDownload(now, stateDeclined, ErrDeclined)
	}
}

// endDownload ends the download with err and tells the sender final, unless it has ended or is
// being committed. The goroutine of an accepted download reports the end.
func (d *download) endDownload(now time.Time, final state, err error) {
	if d.hasEnded || d.commit != nil {
		return
	}
	d.setResult(err)
	status := d.buildStatus(final)
	delete(d.sender.downloads, d.wireID)
	d.sender.recordFinalStatus(status)
	d.sender.sendStatus(now, &status)
	if !d.isAccepted {
		d.reportEnd()
	}
}

// runDownload writes the file to sink, closes that and ends the download. It takes the lock.
func (d *download) runDownload(sink *Sink) {
	sink.removeAbandonedFiles()
	final, err := d.writeFile(sink)
	sink.Close()
	now := d.manager.port.Lock()
	defer d.manager.port.Unlock(true)
	d.commit = nil
	d.endDownload(now, final, err)
	if d.result != nil || d.manager.senders[d.peer] != d.sender {
		d.reportEnd()
		return
	}
	// A game may leave as soon as it reads the end, which would fail the transfer at a sender that lacks the status.
	d.sender.unconfirmed[d.wireID], d.confirmationDeadline = d, now.Add(confirmationTimeout)
}

// writeFile writes, verifies and commits the file, and returns the result.
func (d *download) writeFile(sink *Sink) (state, error) {
	hash := sha256.New()
	var data []byte
	for remaining := d.size; remaining > 0; remaining -= int64(len(data)) {
		data = d.waitForData(data)
		if data == nil {
			return stateCancelled, ErrCancelled
		}
		hash.Write(data)
		if _, err := sink.writer.Write(data); err != nil {
			return stateIOFailed, wrapFailure(fmt.Errorf("write the file: %w", err))
		}
	}
	if [sha256.Size]byte(hash.Sum(nil)) != d.digest {
		return stateCorrupt, errCorrupt
	}
	if err := sink.flushFile(); err != nil {
		return stateIOFailed, err
	}
	commit := sync.OnceValue(sink.commitFile)
	if !d.startCommit(commit) {
		return stateCancelled, ErrCancelled
	}
	if err := commit(); err != nil {
		return stateIOFailed, err
	}
	return stateComplete, nil
}

// waitForData records that written has been written, and returns the next data, or nil if the
// download has ended. It takes the lock, and reuses written.
func (d *download) waitForData(written []byte) []byte {
	port := d.manager.port
	for {
		now := port.Lock()
		if d.hasEnded {
			port.Unlock(false)
			return nil
		}
		hasSent := len(written) > 0 && d.extendLimit(now, int64(len(written)))
		data := d.unwritten
		written = written[:0]
		if len(data) > 0 {
			d.unwritten = written
		}
		port.Unlock(hasSent)
		if len(data) > 0 {
			return data
		}
		<-d.changed
	}
}

// extendLimit records byteCount more written bytes, and reports whether it has sent a status.
func (d *download) extendLimit(now time.Time, byteCount int64) (hasSent bool) {
	d.writtenBytes += byteCount
	d.reportProgress(now, d.writtenBytes)
	d.window.recordWrite(now, byteCount, d.manager.countAccepted())
	d.limit = max(d.limit, min(d.writtenBytes+d.window.size, d.size))
	isDue := d.writtenBytes-d.announcedBytes >= d.window.size/8
	if isDue {
		d.sendStatus(now)
	}
	return isDue
}

// startCommit records commit and returns true, unless the download has ended. It takes the lock.
func (d *download) startCommit(commit func() error) bool {
	now := d.manager.port.Lock()
	defer d.manager.port.Unlock(false)
	if d.hasEnded {
		return false
	}
	d.commit = commit
	d.reportProgress(now, d.size)
	return true
}

// reportEnd reports the result and removes the download, unless that has been done.
func (d *download) reportEnd() {
	if d.manager.downloads[d.id] != nil {
		delete(d.manager.downloads, d.id)
		delete(d.sender.unconfirmed, d.wireID)
		d.manager.observer.OnEnded(d.id, d.peer, 0, d.result)
	}
}
