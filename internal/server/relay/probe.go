package relay

import (
	"crypto/hmac"
	"crypto/sha256"
	"slices"
	"time"

	"github.com/pion/stun/v4"
)

// A probe is a Binding request with attrStatus, which other servers ignore. In the request the
// attribute holds an authentication tag. In the response it holds a State, the percentage of
// today's quota that remains, and a tag over both.
const attrStatus stun.AttrType = 0xFA57 // in the comprehension-optional range

const statusSize, tagSize = 2, 16

// A State is a relay's health. Its values are part of the wire format.
type State uint8

const (
	// Answering is the state of a server that responds, but reports no status.
	Answering State = iota
	// Healthy accepts new allocations.
	Healthy
	// Draining rejects new allocations, and will soon end the existing ones.
	Draining
	// NearQuota rejects new allocations until the quota refills.
	NearQuota
	// Full rejects new allocations until some end.
	Full
	// WrongSecret does not have the probe's secret, so its response is unauthenticated.
	WrongSecret
)

func (s State) String() string {
	names := [...]string{"answering", "healthy", "draining", "near_budget", "full", "wrong_secret"}
	if int(s) >= len(names) {
		return "unknown"
	}
	return names[s]
}

// Usable reports whether to send new players to a relay in this state.
func (s State) Usable() bool { return s == Answering || s == Healthy }

// A Status is a relay's response to a [Probe].
type Status struct {
	State State
	// QuotaPercentLeft is the remaining percentage of today's allowance, rounded up. It is 0 when
	// existing allocations are suspended too, and 100 if the relay has or reports no quota.
	QuotaPercentLeft uint8
}

// A Probe is one status request to a relay. The caller retransmits it.
type Probe struct {
	secret string
	id     transactionID
}

// NewProbe returns a probe for a relay with this TURN REST secret.
func NewProbe(secret string) Probe { return Probe{secret, stun.NewTransactionID()} }

// Request returns the packet to send to the relay's UDP port.
func (p Probe) Request() []byte {
	packet := appendAttribute(appendHeader(nil, stun.BindingRequest, p.id), attrStatus, p.computeTag(nil))
	setLength(packet)
	return packet
}

// AllocateRequest returns an Allocate request for a server that ignores Binding requests, as coturn does with
// --no-stun. It has no attributes, so every server refuses it and allocates nothing.
func (p Probe) AllocateRequest() []byte {
	return appendHeader(nil, stun.NewType(stun.MethodAllocate, stun.ClassRequest), p.id)
}

// IsRefusal reports whether packet is an error response to a request of p.
func (p Probe) IsRefusal(packet []byte) bool {
	var m stun.Message
	return decodeMessage(&m, packet) && m.Type.Class == stun.ClassErrorResponse && m.TransactionID == p.id
}

// Status parses packet, and reports whether it is an authentic response to p.
func (p Probe) Status(packet []byte) (Status, bool) {
	var m stun.Message
	if !decodeMessage(&m, packet) || m.Type != stun.BindingSuccess || m.TransactionID != p.id {
		return Status{}, false
	}
	attribute, found := m.Attributes.Get(attrStatus)
	switch value := attribute.Value; {
	case !found:
		return Status{Answering, 100}, true
	case len(value) == 0:
		return Status{WrongSecret, 100}, true
	case len(value) < statusSize+tagSize:
		return Status{}, false
	default:
		// A later release may put more before the tag.
		status, tag := value[:len(value)-tagSize], value[len(value)-tagSize:]
		if !hmac.Equal(tag, p.computeTag(status)) {
			return Status{}, false
		}
		return Status{State(status[0]), status[1]}, true
	}
}

// computeTag authenticates a request if status is nil, and otherwise a response with status. No
// valid username starts with the signed prefix, so a tag is never a password.
func (p Probe) computeTag(status []byte) []byte {
	mac := hmac.New(sha256.New, []byte(p.secret))
	mac.Write(slices.Concat([]byte("punchthrough relay status"), p.id[:], status))
	return mac.Sum(nil)[:tagSize]
}

// buildProbeResponse returns the value of attrStatus for the probe with id and tag: the status at
// now, or an empty value if no secret matches tag. The caller holds the table's lock.
func (c *controlPlane) buildProbeResponse(now time.Time, id transactionID, tag []byte) []byte {
	for _, secret := range *c.auth.secrets.Load() {
		if probe := (Probe{secret, id}); hmac.Equal(tag, probe.computeTag(nil)) {
			status := c.table.statusAt(now)
			value := []byte{byte(status.State), status.QuotaPercentLeft}
			return append(value, probe.computeTag(value)...)
		}
	}
	return []byte{}
}

// Status returns the status that the server would send in response to a [Probe].
func (s *Server) Status() Status {
	s.table.mu.RLock()
	defer s.table.mu.RUnlock()
	return s.table.statusAt(time.Now())
}

// statusAt returns the relay's status at now. The caller holds the lock.
func (t *allocationTable) statusAt(now time.Time) Status {
	balance := t.accountant.quota.Balance(now)
	status := Status{State: Healthy, QuotaPercentLeft: balance.Percent()}
	switch {
	case t.drained != nil:
		status.State = Draining
	case balance.Low():
		status.State = NearQuota
	case t.isFull():
		status.State = Full
	}
	return status
}
