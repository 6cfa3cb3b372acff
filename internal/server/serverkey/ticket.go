package serverkey

import (
	"crypto/hmac"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

const (
	ticketFormat = 1
	// TicketTTL is how long a ticket is valid: several times the interval at which clients renew them.
	TicketTTL = 7 * 24 * time.Hour
)

func (k *Keys) computeTicketMAC(ticket wire.Ticket, subject any) [16]byte {
	return [16]byte(wire.MAC(k.ticketKey, ticket.Format, ticket.Code, ticket.Expires, subject))
}

// IssueTicket returns a ticket that binds code to subject, which is a listener's key or a lobby's revision.
func (k *Keys) IssueTicket(now time.Time, code wire.Code, subject any) []byte {
	ticket := wire.Ticket{Format: ticketFormat, Code: code, Expires: now.Add(TicketTTL).Unix()}
	ticket.MAC = k.computeTicketMAC(ticket, subject)
	return wire.Encode(ticket)
}

// VerifyTicket returns the code in encoded, and reports whether that ticket was
// issued for subject and has not expired at now.
func (k *Keys) VerifyTicket(now time.Time, encoded []byte, subject any) (wire.Code, bool) {
	ticket, err := wire.Decode[wire.Ticket](encoded)
	expected := k.computeTicketMAC(ticket, subject)
	return ticket.Code, err == nil && hmac.Equal(ticket.MAC[:], expected[:]) && now.Unix() < ticket.Expires
}
