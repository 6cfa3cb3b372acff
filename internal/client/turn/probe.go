package turn

import "github.com/punchthrough-net/punchthrough/internal/protocol/stun"

// A Probe is one STUN transaction that measures the round trip to a server. Any response completes it.
type Probe struct {
	method stun.Method
	id     stun.TransactionID
}

// NewBindingProbe returns a probe that is a Binding request.
func NewBindingProbe() Probe { return Probe{stun.MethodBinding, stun.NewTransactionID()} }

// NewAllocateProbe returns a probe for a server that ignores Binding requests, as coturn does with --no-stun.
// It is an Allocate request with no attributes, so every server refuses it and allocates nothing.
func NewAllocateProbe() Probe { return Probe{stun.MethodAllocate, stun.NewTransactionID()} }

// Request returns the packet to send.
func (p Probe) Request() []byte {
	return stun.NewRequest(p.method, p.id)
}

// IsResponse reports whether packet is a success or error response to p.
func (p Probe) IsResponse(packet []byte) bool {
	message, ok := stun.Parse(packet)
	return ok && message.ID() == p.id && (message.Class() == stun.ClassSuccessResponse || message.Class() == stun.ClassErrorResponse)
}
