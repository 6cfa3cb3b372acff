package turn

import (
	"net/netip"

	"github.com/punchthrough-net/punchthrough/internal/protocol/stun"
)

// A Binding is one STUN Binding transaction, which asks a server for the request's source address.
// The caller retransmits the request.
type Binding struct {
	id stun.TransactionID
}

// NewBinding returns a transaction with a random ID.
func NewBinding() Binding { return Binding{stun.NewTransactionID()} }

// Request returns the packet to send.
func (b Binding) Request() []byte {
	return stun.NewRequest(stun.MethodBinding, b.id)
}

// ParseResponse returns the server-reflexive address in response. It returns false unless response is a
// success response to this transaction.
func (b Binding) ParseResponse(response []byte) (netip.AddrPort, bool) {
	message, ok := stun.Parse(response)
	if !ok || message.ID() != b.id || message.Method() != stun.MethodBinding || message.Class() != stun.ClassSuccessResponse {
		return netip.AddrPort{}, false
	}
	return message.XORAddress(stun.AttrXORMappedAddress)
}
