package transfer

import (
	"crypto/sha256"
	"slices"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// maxFinalStatuses is how many of one member's ended transfers are remembered, to answer its late polls.
const maxFinalStatuses = 8 * MaxTransfers

// A sender is one incarnation of a member that offers files to this one.
type sender struct {
	manager     *Manager
	id          wire.MemberID
	incarnation wire.Incarnation
	// downloads has those that have not ended, by wireID.
	downloads map[uint64]*download
	// unconfirmed has the complete ones whose end is reported once the member has their status, by wireID.
	unconfirmed   map[uint64]*download
	finalStatuses []message
}

// getSender returns the sender for member, which it adds if necessary.
func (m *Manager) getSender(member *wire.Member) *sender {
	if m.senders[member.ID] == nil {
		m.senders[member.ID] = &sender{
			manager: m, id: member.ID, incarnation: member.Incarnation, downloads: map[uint64]*download{}, unconfirmed: map[uint64]*download{},
		}
	}
	return m.senders[member.ID]
}

// handleMessage handles an offer, data or an abort.
func (s *sender) handleMessage(now time.Time, m *message) {
	if d := s.downloads[m.id]; d != nil {
		d.handleMessage(now, m)
		return
	}
	index := slices.IndexFunc(s.finalStatuses, func(status message) bool { return status.id == m.id })
	switch {
	case m.kind == typeOffer && index >= 0:
		s.sendStatus(now, &s.finalStatuses[index])
	case m.kind == typeOffer && len(s.downloads) < MaxTransfers: // otherwise it is repeated
		s.addDownload(now, m)
	case m.kind == typeAbort && s.unconfirmed[m.id] != nil:
		s.unconfirmed[m.id].reportEnd()
	case m.kind == typeAbort && index < 0: // it may have overtaken its offer
		s.recordFinalStatus(message{kind: typeStatus, state: stateCancelled, id: m.id})
	}
}

// addDownload reports offer to the game.
func (s *sender) addDownload(now time.Time, offer *message) {
	m := s.manager
	d := &download{sender: s, digest: [sha256.Size]byte(offer.body), window: receiveWindow{size: initialWindow}}
	d.transferState = transferState{
		manager: m, id: m.allocateID(), peer: s.id, size: offer.limit, wireID: offer.id, offeredAt: now, lastReceived: now, changed: make(chan struct{}, 1),
	}
	s.downloads[d.wireID], m.downloads[d.id] = d, d
	m.observer.OnOffer(Offer{d.id, s.id, normalizeName(string(offer.body[sha256.Size:])), d.size, d.digest})
	d.sendStatus(now)
}

// sendStatus sends status. The sender's next poll repairs a loss.
func (s *sender) sendStatus(now time.Time, status *message) {
	_, _ = s.manager.router.sendMessage(now, s.id, status)
}

func (s *sender) recordFinalStatus(status message) {
	if len(s.finalStatuses) == maxFinalStatuses {
		s.finalStatuses = slices.Delete(s.finalStatuses, 0, 1)
	}
	s.finalStatuses = append(s.finalStatuses, status)
}

// endDownloads ends, with err, each download that still needs data, and stops waiting for confirmations.
func (s *sender) endDownloads(now time.Time, err error) {
	for _, d := range s.unconfirmed {
		d.reportEnd()
	}
	for _, d := range s.downloads {
		if !d.hasAllData() {
			d.endDownload(now, stateCancelled, err)
		}
	}
}
