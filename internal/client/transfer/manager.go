// Package transfer sends files between the members of a session, beside the game's messages.
// docs/session-protocol.md specifies the messages.
//
//	Source → upload ⇢ router (⇢ the host's router) ⇢ download → Sink
//
// The receiver grants a window of bytes, so each transfer runs at its own pace and no queue
// outgrows its limit. A [dataQueue] for each link keeps the data from delaying the game's packets.
// Nothing is retained for retransmission: after a change of link or host the
// receiver finds the gap, and the sender reads that part of the file again.
//
// The session's lock guards all state. Each upload and each accepted download has a goroutine,
// which reads or writes without that lock.
package transfer

import (
	"crypto/sha256"
	"fmt"
	"sync"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/client/membership"
	"github.com/punchthrough-net/punchthrough/internal/client/subprotocol"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// The limits of transfers. Package session documents them.
const (
	MaxFileSize   = 4 << 30
	MaxNameLength = 255
	MaxTransfers  = 8
)

const (
	// pollInterval is how often a sender repeats its offer, and timeouts are checked.
	pollInterval = time.Second
	// silenceTimeout is how long the other member may send nothing, and offerTimeout how long its game may take to decide.
	silenceTimeout = time.Minute
	offerTimeout   = 2 * time.Minute
	// keepAliveInterval is how often a sender repeats its offer on the control channel, which queued data does not delay.
	keepAliveInterval = silenceTimeout / 6
	// confirmationTimeout is how long a receiver waits for the sender to confirm that a transfer is complete.
	confirmationTimeout = 5 * time.Second
)

// An ID identifies, at one member, a file that it sends or has been offered. IDs start at 1.
type ID uint32

// An Offer describes a file that a member wants to send to this one.
type Offer struct {
	ID     ID
	From   wire.MemberID
	Name   string
	Size   int64
	Digest [sha256.Size]byte
}

// An Observer receives a [Manager]'s events, with the port's lock held. Package session documents them.
type Observer interface {
	OnOffer(offer Offer)
	OnProgress(id ID, member wire.MemberID, byteCount, size int64)
	OnEnded(id ID, member wire.MemberID, remainingCount int, err error)
}

// A Manager runs one member's transfers. Unless a method says otherwise, its caller holds the port's lock.
type Manager struct {
	port     subprotocol.Port
	observer Observer
	router   router
	lastID   ID
	// files and downloads hold the transfers whose end has not been reported.
	files     map[ID]*outgoingFile
	downloads map[ID]*download
	senders   map[wire.MemberID]*sender
	// blocked has the uploads that wait for room on each link.
	blocked map[*subprotocol.Link][]*upload
	// pollTimer is nil while there is no transfer.
	pollTimer *time.Timer
	// fileWorkers are the goroutines that hold a file that this package has opened.
	fileWorkers sync.WaitGroup
}

// NewManager attaches a manager to the session of port, which has just joined.
func NewManager(now time.Time, port subprotocol.Port, observer Observer) *Manager {
	m := &Manager{
		port: port, observer: observer, router: router{port: port, queues: map[*subprotocol.Link]*dataQueue{}, budgets: map[wire.MemberID]*forwardBudget{}},
		files: map[ID]*outgoingFile{}, downloads: map[ID]*download{}, senders: map[wire.MemberID]*sender{}, blocked: map[*subprotocol.Link][]*upload{},
	}
	port.Mux().AddHandler(now, wire.RouteTransfer, managerAdapter{m})
	return m
}

// Cancel ends transfer id with member, or with every member if that is 0. It declines an offer.
func (m *Manager) Cancel(now time.Time, id ID, member wire.MemberID) error {
	isFound := false
	for u := range m.files[id].allUploads {
		if member == 0 || u.peer == member {
			isFound = true
			u.endUpload(now, stateCancelled, ErrCancelled)
		}
	}
	if d := m.downloads[id]; d != nil && (member == 0 || d.peer == member) {
		isFound = true
		d.cancelDownload(now)
	}
	if !isFound {
		return fmt.Errorf("%w: transfer %d does not exist, has ended, or is not with that member", membership.ErrNotAllowed, id)
	}
	return nil
}

// WaitForFiles waits until the files of a session that has ended are closed, and the incomplete
// ones removed. The caller does not hold the lock.
func (m *Manager) WaitForFiles() { m.fileWorkers.Wait() }

// startWorker calls work on a new goroutine, which WaitForFiles waits for if ownsFile.
func (m *Manager) startWorker(ownsFile bool, work func()) {
	if ownsFile {
		m.fileWorkers.Go(work)
	} else {
		go work()
	}
}

// allocateID returns the ID of a new transfer, and starts the poll timer.
func (m *Manager) allocateID() ID {
	if m.pollTimer == nil {
		m.pollTimer = time.AfterFunc(pollInterval, m.pollTransfers)
	}
	m.lastID++
	return m.lastID
}

// pollTransfers runs on the poll timer, and takes the lock.
func (m *Manager) pollTransfers() {
	now := m.port.Lock()
	defer m.port.Unlock(true)
	for u := range m.allUploads {
		u.pollReceiver(now)
	}
	for _, d := range m.downloads {
		d.checkTimeouts(now)
	}
	if len(m.files)+len(m.downloads) == 0 {
		m.pollTimer = nil
	} else {
		m.pollTimer.Reset(pollInterval)
	}
}

func (m *Manager) allUploads(yield func(*upload) bool) {
	for _, file := range m.files {
		for u := range file.allUploads {
			if !yield(u) {
				return
			}
		}
	}
}

// checkPeer returns why no transfer with that incarnation of member id can go on, or nil.
func (m *Manager) checkPeer(id wire.MemberID, incarnation wire.Incarnation) error {
	state := m.port.Member().State()
	peer, host := state.Member(id), state.Member(state.HostState.Host)
	switch {
	case peer == nil || peer.Incarnation != incarnation:
		return errMemberGone
	case !peer.Profile.Acknowledges, !state.Settings.Mesh && host != nil && !host.Profile.Acknowledges:
		return errUnsupported
	}
	return nil
}

// A managerAdapter implements [subprotocol.Handler].
type managerAdapter struct{ *Manager }

func (a managerAdapter) OnMessage(now time.Time, from *subprotocol.Link, received subprotocol.Message) {
	m, err := parseMessage(received.Data)
	if err != nil {
		return
	}
	origin := a.port.Member().State().Member(a.router.routeMessage(now, from, wire.MemberID(received.Operand), &m))
	switch {
	case origin == nil || origin.ID == a.port.Member().ID():
	case m.kind == typeStatus:
		a.handleStatus(now, origin.ID, &m)
	case m.kind < typeStatus:
		a.getSender(origin).handleMessage(now, &m)
	}
}

func (a managerAdapter) OnLinkOpened(now time.Time, _ *subprotocol.Link) {
	for u := range a.allUploads {
		u.pollReceiver(now)
	}
}

func (a managerAdapter) OnLinkClosed(now time.Time, closed *subprotocol.Link) {
	a.router.removeLink(closed)
	a.OnLinkWritable(now, closed)
}

func (a managerAdapter) OnLinkWritable(now time.Time, writable *subprotocol.Link) {
	if !a.router.drainQueue(now, writable) {
		return
	}
	for _, u := range a.blocked[writable] {
		u.isBlocked = false
		u.wakeWorker()
	}
	delete(a.blocked, writable)
}

func (a managerAdapter) OnMembersChange(now time.Time) {
	for u := range a.allUploads {
		if err := a.checkPeer(u.peer, u.incarnation); err != nil {
			u.setResult(err)
		}
	}
	for id, s := range a.senders {
		if err := a.checkPeer(id, s.incarnation); err != nil {
			s.endDownloads(now, err)
			delete(a.senders, id)
		}
	}
}

func (managerAdapter) OnEpochStart()     {}
func (managerAdapter) OnTakeover([]byte) {}

// OnEnded reports the end of every transfer without waiting for its goroutine, since no event may follow the session's last.
func (a managerAdapter) OnEnded(err error) {
	for u := range a.allUploads {
		u.setResult(wrapFailure(err))
		u.reportEnd()
	}
	for _, d := range a.downloads {
		if d.commit != nil {
			d.setResult(d.commit()) // the only I/O under the lock: the result must say whether the destination was replaced
		}
		d.setResult(wrapFailure(err))
		d.reportEnd()
	}
	clear(a.router.queues)
	if a.pollTimer != nil {
		a.pollTimer.Stop()
	}
}
