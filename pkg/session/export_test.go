package session

import (
	"math"

	"github.com/punchthrough-net/punchthrough/internal/protocol/lobby"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// SendRaw sends every peer a message that need follow no rule. An envelope
// without a revision gets the present one, which no fuzzer would guess.
func (s *Session) SendRaw(channel wire.Channel, message []byte) {
	c := s.core.Load()
	now := c.client.lockEngine()
	defer c.client.port.Unlock(true)
	state := c.member.State()
	if envelope, data, err := wire.ParseEnvelope(message); err == nil && envelope.Revision == 0 {
		envelope.Epoch, envelope.Revision = state.HostState.Epoch, c.member.ResumeRequest(false).Revision
		message = append(envelope.Append(nil), data...)
	}
	for _, peer := range state.Members {
		if conn := c.member.Conn(peer.ID); conn != nil {
			_ = conn.Send(now, channel, message)
		}
	}
}

// SaveCopy returns a function that offers the server the session as it is now,
// on a handle of its own, and claims that it is later than any other.
func (s *Session) SaveCopy() (offer func()) {
	c := s.core.Load()
	c.client.port.Lock()
	defer c.client.port.Unlock(false)
	own := c.member.ResumeRequest(true)
	resume := wire.ResumeSessionRequest{
		Handle: own.Handle + 1, Session: own.Session, Code: own.Code, Incarnation: own.Incarnation, Revision: own.Revision,
		Records: own.Records, Ticket: own.Ticket, ModerationRevision: math.MaxUint64, Epoch: math.MaxUint64,
	}
	return func() {
		now := c.client.lockEngine()
		defer c.client.port.Unlock(true)
		c.client.port.Request(now, wire.ClientMessage{ResumeSession: &resume})
	}
}

// HeldSnapshotTime returns the time of the snapshot that this member holds, or zero.
func (s *Session) HeldSnapshotTime() wire.SessionTime {
	return readView(s, func(c *sessionCore, _ *lobby.State) (snapshotTime wire.SessionTime) {
		if replicator := c.member.Replicator(); replicator != nil {
			snapshotTime, _ = replicator.SnapshotTimes()
		}
		return snapshotTime
	})
}

// CopyServerData returns the records and the ticket that this member holds, and the settings' password field.
func (s *Session) CopyServerData() (data []byte, password wire.Password) {
	c := s.core.Load()
	c.client.port.Lock()
	defer c.client.port.Unlock(false)
	resume := c.member.ResumeRequest(true)
	return append(wire.Encode(resume.Records), resume.Ticket...), c.member.State().Settings.Password
}

// StartJoinWithHash is StartJoin with hash in place of a password's hash.
func (c *Client) StartJoinWithHash(code string, hash wire.Password) *Session {
	parsed, err := wire.ParseCode(code)
	return c.backend.(*serverClient).startSession("join", Options{}, wire.JoinSessionRequest{Code: parsed, Password: hash}, err)
}

// EndNow ends the session with err before it returns, as the server's message would.
func (s *Session) EndNow(err error) {
	c := s.core.Load()
	now := c.client.lockEngine()
	defer c.client.port.Unlock(true)
	c.member.End(now, err)
}
