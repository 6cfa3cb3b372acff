package transfer

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/client/endpoint"
	"github.com/punchthrough-net/punchthrough/internal/client/membership"
	"github.com/punchthrough-net/punchthrough/internal/protocol/link"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// hashBlockSize is how much of a file is hashed between two checks for cancellation.
const hashBlockSize = 256 << 10

// An outgoingFile is one file on its way to any number of members.
type outgoingFile struct {
	manager *Manager
	source  *Source
	// offerBody is the digest and the name. It is nil until the file has been hashed.
	offerBody []byte
	// uploads has those whose end has not been reported.
	uploads map[wire.MemberID]*upload
	// readerCount is the number of goroutines that may still read source.
	readerCount atomic.Int32
}

// An upload is the transfer of an outgoingFile to one member.
type upload struct {
	transferState
	file        *outgoingFile
	incarnation wire.Incarnation
	// nextOffset is where the next data message starts. The receiver allows data up to limit.
	nextOffset, limit int64
	isPollDue         bool
	lastKeepAlive     time.Time
	// isBlocked says that the upload is in [Manager.blocked].
	isBlocked bool
}

// Send starts to offer source to member to, or to every other member if that is 0. Unless it
// fails, it closes source when that is done.
func (m *Manager) Send(source *Source, to wire.MemberID) (ID, error) {
	self, state := m.port.Member().ID(), m.port.Member().State()
	var recipients []*wire.Member
	for index := range state.Members {
		if member := &state.Members[index]; member.ID != self && member.Incarnation != 0 && (to == 0 || member.ID == to) {
			recipients = append(recipients, member)
		}
	}
	switch {
	case len(recipients) == 0 && to == 0:
		return 0, fmt.Errorf("%w: there is no other member", membership.ErrNotAllowed)
	case len(recipients) == 0:
		return 0, fmt.Errorf("%w: %d is not the ID of another member that has joined", membership.ErrNotAllowed, to)
	case to != 0 && m.checkCapacity(to) != nil:
		return 0, m.checkCapacity(to)
	}
	id, file := m.allocateID(), &outgoingFile{manager: m, source: source, uploads: map[wire.MemberID]*upload{}}
	wireID := uint64(state.Member(self).Incarnation)<<32 | uint64(id)
	var uploads []*upload
	for _, member := range recipients {
		u := &upload{file: file, incarnation: member.Incarnation, isPollDue: true}
		u.transferState = transferState{manager: m, id: id, peer: member.ID, size: source.size, wireID: wireID, changed: make(chan struct{}, 1)}
		if err := m.checkPeer(member.ID, member.Incarnation); err != nil {
			u.setResult(err)
		} else if err := m.checkCapacity(member.ID); err != nil {
			u.setResult(wrapFailure(err))
		}
		file.uploads[member.ID], uploads = u, append(uploads, u)
	}
	m.files[id] = file
	m.startWorker(source.file != nil, func() { file.startUploads(uploads) })
	return id, nil
}

// checkCapacity returns an error that matches [endpoint.ErrBusy] if MaxTransfers files are on their way to member.
func (m *Manager) checkCapacity(member wire.MemberID) error {
	count := 0
	for _, file := range m.files {
		if u := file.uploads[member]; u != nil && !u.hasEnded {
			count++
		}
	}
	if count >= MaxTransfers {
		return endpoint.Classify(endpoint.ErrBusy, fmt.Errorf("%d transfers to member %d have not ended, which is the limit", count, member))
	}
	return nil
}

// handleStatus handles a status from member origin. It aborts a transfer that it does not know.
func (m *Manager) handleStatus(now time.Time, origin wire.MemberID, status *message) {
	if file := m.files[ID(status.id)]; file != nil && file.offerBody != nil {
		if u := file.uploads[origin]; u != nil && u.wireID == status.id {
			u.handleStatus(now, status)
			return
		}
	}
	if status.state <= stateAccepted {
		_, _ = m.router.sendMessage(now, origin, &message{kind: typeAbort, state: stateCancelled, id: status.id}) // the status is repeated
	}
}

// allUploads yields the uploads of f, which may be nil.
func (f *outgoingFile) allUploads(yield func(*upload) bool) {
	if f == nil {
		return
	}
	for _, u := range f.uploads {
		if !yield(u) {
			return
		}
	}
}

// startUploads hashes the file without the lock, and then starts a goroutine for each of uploads.
func (f *outgoingFile) startUploads(uploads []*upload) {
	digest, err := f.hashContent()
	f.readerCount.Store(int32(len(uploads)))
	now := f.manager.port.Lock()
	defer f.manager.port.Unlock(false)
	f.offerBody = slices.Concat(digest, []byte(f.source.name))
	for _, u := range uploads {
		if err != nil {
			u.setResult(err)
		}
		u.offeredAt, u.lastReceived, u.lastKeepAlive = now, now, now
		f.manager.startWorker(f.source.file != nil, u.runUpload)
	}
}

// hashContent returns the SHA-256 of the file. It stops early once every upload has ended.
func (f *outgoingFile) hashContent() ([]byte, error) {
	hash, buffer := sha256.New(), make([]byte, min(hashBlockSize, f.source.size))
	for offset := int64(0); offset < f.source.size; offset += hashBlockSize {
		if !f.hasActiveUpload() {
			return nil, ErrCancelled
		}
		block := buffer[:min(hashBlockSize, f.source.size-offset)]
		if err := f.source.readChunk(block, offset); err != nil {
			return nil, newReadError(offset, err)
		}
		hash.Write(block)
	}
	return hash.Sum(nil), nil
}

func newReadError(offset int64, cause error) error {
	return wrapFailure(fmt.Errorf("read the file at offset %d: %w", offset, cause))
}

// hasActiveUpload takes the lock, and reports whether some upload has not ended.
func (f *outgoingFile) hasActiveUpload() bool {
	f.manager.port.Lock()
	defer f.manager.port.Unlock(false)
	for u := range f.allUploads {
		if !u.hasEnded {
			return true
		}
	}
	return false
}

// A chunk is the part of a file that an upload's goroutine has read last.
type chunk struct {
	offset int64
	data   []byte
	err    error
}

// runUpload alternates between sending, with the lock, and reading or waiting, until the upload ends.
func (u *upload) runUpload() {
	port := u.manager.port
	var last chunk
	for {
		now := port.Lock()
		readSize := u.sendChunk(now, &last)
		hasEnded, offset := u.hasEnded, u.nextOffset
		port.Unlock(true)
		if hasEnded {
			break
		}
		if readSize == 0 {
			<-u.changed
			continue
		}
		if last.data == nil {
			last.data = make([]byte, chunkSize)
		}
		last.offset, last.data = offset, last.data[:readSize]
		last.err = u.file.source.readChunk(last.data, offset)
	}
	if u.file.readerCount.Add(-1) == 0 {
		u.file.source.Close()
	}
	port.Lock()
	defer port.Unlock(false)
	u.reportEnd()
}

// sendChunk sends a poll if one is due, and last if that is the next part of the file. It returns
// how many bytes to read at nextOffset, or 0 if the upload must wait.
func (u *upload) sendChunk(now time.Time, last *chunk) (readSize int64) {
	if last.err != nil {
		u.endUpload(now, stateIOFailed, newReadError(last.offset, last.err))
	}
	if u.hasEnded || u.isBlocked {
		return 0
	}
	if u.isPollDue && !u.trySend(now, u.buildOffer()) {
		return 0
	}
	u.isPollDue = false
	if len(last.data) > 0 && last.offset == u.nextOffset {
		if !u.trySend(now, &message{kind: typeData, body: last.data}) {
			return 0
		}
		u.nextOffset += int64(len(last.data))
	}
	return max(min(chunkSize, u.limit-u.nextOffset), 0)
}

// buildOffer returns the offer, with offset 0.
func (u *upload) buildOffer() *message {
	return &message{kind: typeOffer, id: u.wireID, limit: u.size, body: u.file.offerBody}
}

// trySend sends m with the upload's position, and reports whether a link took it. If not, the
// goroutine is woken when the link has room, or by the next poll.
func (u *upload) trySend(now time.Time, m *message) bool {
	m.id, m.generation, m.offset = u.wireID, u.generation, u.nextOffset
	next, err := u.manager.router.sendMessage(now, u.peer, m)
	if errors.Is(err, link.ErrFull) {
		u.isBlocked = true
		u.manager.blocked[next] = append(u.manager.blocked[next], u)
	}
	return err == nil
}

// pollReceiver has the offer repeated, or ends an upload that has timed out.
func (u *upload) pollReceiver(now time.Time) {
	if u.file.offerBody == nil {
		return
	}
	if err := u.findTimeout(now); err != nil {
		u.endUpload(now, stateTimedOut, err)
	}
	if !u.hasEnded && now.Sub(u.lastKeepAlive) >= keepAliveInterval {
		u.lastKeepAlive = now
		_, _ = u.manager.router.sendMessage(now, u.peer, u.buildOffer()) // the next one repairs a loss
	}
	u.isPollDue = true
	u.wakeWorker()
}

func (u *upload) handleStatus(now time.Time, status *message) {
	if u.hasEnded || status.offset > u.size {
		return
	}
	u.lastReceived = now
	u.reportProgress(now, status.offset)
	switch {
	case status.state == stateComplete:
		u.endUpload(now, stateComplete, nil) // the confirmation that the receiver waits for
	case status.state > stateAccepted:
		u.setResult(status.state.toError())
	case status.state == stateAccepted:
		u.isAccepted, u.limit = true, max(u.limit, min(status.limit, u.size))
		if status.generation > u.generation {
			u.generation, u.nextOffset = status.generation, status.offset
		}
		u.wakeWorker()
	}
}

// endUpload ends the upload with err and tells the receiver final, unless it has ended.
func (u *upload) endUpload(now time.Time, final state, err error) {
	if !u.hasEnded {
		u.setResult(err)
		_, _ = u.manager.router.sendMessage(now, u.peer, &message{kind: typeAbort, state: final, id: u.wireID}) // handleStatus repairs a loss
	}
}

// reportEnd reports the result and removes the upload, unless that has been done.
func (u *upload) reportEnd() {
	if u.file.uploads[u.peer] == nil {
		return
	}
	delete(u.file.uploads, u.peer)
	if len(u.file.uploads) == 0 {
		delete(u.manager.files, u.id)
	}
	u.manager.observer.OnEnded(u.id, u.peer, len(u.file.uploads), u.result)
}
