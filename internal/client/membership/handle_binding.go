package membership

import (
	"maps"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/timer"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

const (
	// ticketRenewalInterval is well inside the lifetime of a ticket.
	ticketRenewalInterval = 24 * time.Hour
	maxRetryInterval      = 5 * time.Second
)

// A handleBinding gets a member admitted at the server, and gets it back in on each new link.
type handleBinding struct {
	member *Member

	// These matter until the first update.
	operation    string
	joinRequest  *wire.JoinSessionRequest
	joinDeadline time.Time
	// earlyConn is the connection whose Hello went with joinRequest, for whichever member turns out to host.
	earlyConn Conn
	// hostLink is the link that earlyConn was given to.
	hostLink *memberLink
	// isJoinPending is true while joinRequest awaits its response on the present link.
	isJoinPending bool

	// isBound is true if the server has admitted the member on the present link.
	isBound bool
	// sendAt is when to send the next join or resume request, or zero while waiting for a response.
	sendAt time.Time
	// retryingSince is when the server first responded that it is restoring the session.
	retryingSince time.Time
	// records and ticket let a server that has lost the session restore it.
	records wire.Records
	ticket  []byte
}

// checkJoinFailure ends a member that has not joined if the server rejects the player or joinDeadline has passed.
func (b *handleBinding) checkJoinFailure(now time.Time) {
	m, transport := b.member, b.member.client.transport
	if err := transport.FatalHandshakeError(); err != nil {
		m.End(now, err)
	} else if m.checkDeadline(now, transport.ExtendDeadline(b.joinDeadline, m.client.config.JoinTimeout)) {
		m.End(now, transport.Diagnose())
	}
}

// sendIfDue sends, at sendAt, the JoinSessionRequest or, after the first update, a ResumeSessionRequest.
func (b *handleBinding) sendIfDue(now time.Time) {
	m := b.member
	if m.err != nil || !m.checkDeadline(now, b.sendAt) {
		return
	}
	if m.state == nil && b.joinRequest.Match != nil {
		rtts, isReady := m.client.transport.MeasureRTTs(now)
		if !isReady {
			return
		}
		b.joinRequest.Match.RTTs = rtts
	}
	b.sendAt = time.Time{}
	if m.state == nil {
		b.sendJoinRequest(now)
	} else {
		b.sendResume(now, false)
	}
}

func (b *handleBinding) sendJoinRequest(now time.Time) {
	transport, join := b.member.client.transport, *b.joinRequest
	b.closeEarlyConn(now)
	if join.Create == nil || join.Match != nil {
		b.earlyConn, join.Link, join.Hello = transport.Dial(now, func(now time.Time) {
			if b.hostLink != nil {
				b.hostLink.handleConnChange(now)
			}
		})
	}
	join.Reachability = transport.Reach()
	b.isJoinPending = true
	transport.Request(now, wire.ClientMessage{JoinSession: &join})
}

// sendResume asks for the handle to be bound again. includesState is as for [Member.ResumeRequest].
func (b *handleBinding) sendResume(now time.Time, includesState bool) {
	resume := b.member.ResumeRequest(includesState)
	b.member.client.transport.Request(now, wire.ClientMessage{ResumeSession: &resume})
}

// ResumeRequest returns the request that binds m's handle again. If includesState, it has
// the records and ticket from which a server can restore the session. m must have joined.
func (m *Member) ResumeRequest(includesState bool) wire.ResumeSessionRequest {
	state := m.state
	resume := wire.ResumeSessionRequest{
		Handle: m.handle, Session: state.Origin.ID, Code: state.Origin.Code, Incarnation: m.ownRecord().Incarnation, Revision: m.revision,
		Hidden: m.client.config.IsHidden, ModerationRevision: state.HostState.ModerationRevision, Epoch: state.HostState.Epoch,
	}
	if resume.ModerationRevision != 0 {
		resume.ModerationDigest = state.Moderation.Digest()
	}
	if m.CheckActive() == nil {
		resume.Profile = &m.ownRecord().Profile
	}
	if includesState {
		resume.Records, resume.Ticket = maps.Clone(m.binding.records), m.binding.ticket
	}
	return resume
}

// retryAfterRejection sends or schedules another request if statusCode allows one, and reports whether it does.
func (b *handleBinding) retryAfterRejection(now time.Time, statusCode wire.StatusCode) bool {
	b.isJoinPending = false
	switch {
	case statusCode == wire.StatusRestoring:
		b.retryingSince = timer.Earliest(b.retryingSince, now)
		b.sendAt = timer.NextRetryTime(now, b.retryingSince, 4, maxRetryInterval)
	case statusCode == wire.StatusRecordsRequired && b.member.state != nil:
		b.sendResume(now, true)
	case statusCode == wire.StatusExpired && b.isBound && b.member.CheckActive() == nil:
		b.isBound, b.sendAt = false, now // a roster member may be readmitted
	default:
		return false
	}
	return true
}

func (b *handleBinding) resetForNewLink(now time.Time) {
	b.isBound, b.isJoinPending = false, false
	b.retryingSince, b.sendAt = time.Time{}, now
}

func (b *handleBinding) markBound(now time.Time) {
	b.isBound = true
	b.retryingSince, b.sendAt = time.Time{}, now.Add(ticketRenewalInterval)
}

// saveRecords keeps update's ticket and records, which replace all earlier ones if isFullState.
func (b *handleBinding) saveRecords(update *wire.SessionUpdate, isFullState bool) {
	if isFullState {
		b.records = wire.Records{}
	}
	for key, record := range update.Records {
		if len(record) == 0 {
			delete(b.records, key)
		} else {
			b.records[key] = record
		}
	}
	b.ticket = update.Ticket
}

// transferEarlyConn gives earlyConn, if there is one, to hostLink. If hostLink is nil it closes earlyConn.
func (b *handleBinding) transferEarlyConn(now time.Time, hostLink *memberLink) {
	if b.earlyConn != nil && hostLink != nil {
		b.hostLink, hostLink.conn = hostLink, b.earlyConn
		b.earlyConn = nil
	}
	b.closeEarlyConn(now)
}

func (b *handleBinding) closeEarlyConn(now time.Time) {
	if b.earlyConn != nil {
		b.earlyConn.Close(now)
		b.earlyConn = nil
	}
}
