package facade

import (
	"encoding/hex"
	"fmt"

	"github.com/punchthrough-net/punchthrough/pkg/session"
)

// convertFileOffer returns the event for offer, and retains its digest for [Session.FindFileDigest].
func (s *Session) convertFileOffer(offer session.FileOffered) Event {
	if s.fileDigests == nil {
		s.fileDigests = map[session.TransferID]string{}
	}
	s.fileDigests[offer.Transfer] = hex.EncodeToString(offer.SHA256[:])
	e := NewTextEvent(EventFileOffered, offer.Name)
	e.Transfer, e.Member, e.Total = uint32(offer.Transfer), uint32(offer.From), offer.Size
	return e
}

// convertTransferEnd returns the event for ended, and forgets its digest.
func (s *Session) convertTransferEnd(ended session.TransferEnded) Event {
	delete(s.fileDigests, ended.Transfer)
	e := NewTextEvent(EventTransferEnded, "")
	if ended.Err != nil {
		e = NewErrorEvent(EventTransferEnded, ended.Err)
	}
	e.Transfer, e.Member, e.Remaining = uint32(ended.Transfer), uint32(ended.Member), uint32(ended.Remaining)
	return e
}

// FindFileDigest returns, in hexadecimal, the SHA-256 of the file that was offered as transfer, until that has ended.
func (s *Session) FindFileDigest(transfer uint32) (string, error) {
	s.Root.mu.Lock()
	defer s.Root.mu.Unlock()
	digest, ok := s.fileDigests[session.TransferID(transfer)]
	if !ok {
		return "", fmt.Errorf("%w: transfer %d is no offer to this member, or has ended", ErrNotFound, transfer)
	}
	return digest, nil
}
