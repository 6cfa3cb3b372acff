package native

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"net/netip"
	"strings"

	"github.com/pion/stun/v4"

	"github.com/punchthrough-net/punchthrough/internal/platform/datachannel"
)

const (
	// ufragLength characters of base32 hold 60 bits.
	ufragLength = 12
	// transactionIDOffset follows the type, length and magic cookie of a STUN header.
	transactionIDOffset = 8
	// peerReflexivePriority is the PRIORITY of a check (RFC 8445 §7.1.1).
	peerReflexivePriority = 110<<24 | 65535<<8 | 255
)

// NewCredentials returns random ICE credentials.
func NewCredentials() (ufrag, password string) { return rand.Text()[:ufragLength], rand.Text() }

// A Check is an inbound ICE connectivity check (RFC 8445 §7.3). It is not authenticated
// until [Check.BuildResponse] succeeds.
type Check struct {
	// LocalUfrag is the recipient's username fragment, and RemoteUfrag the sender's.
	LocalUfrag, RemoteUfrag string
	// IsNomination is true if the check has USE-CANDIDATE.
	IsNomination bool

	request *stun.Message
}

// ParseCheck returns the check in packet. ok is false for any other packet, such as a Binding
// request without a username. The result does not refer to packet.
func ParseCheck(packet []byte) (check Check, ok bool) {
	if !hasMessageType(packet, stun.BindingRequest) {
		return Check{}, false
	}
	request := &stun.Message{Raw: bytes.Clone(packet)}
	var username stun.Username
	if request.Decode() != nil || username.GetFrom(request) != nil {
		return Check{}, false
	}
	check = Check{IsNomination: request.Contains(stun.AttrUseCandidate), request: request}
	check.LocalUfrag, check.RemoteUfrag, ok = strings.Cut(username.String(), ":")
	return check, ok
}

// BuildResponse returns the success response to a check that came from the address from. ok is
// false if the check is not authenticated by password, the recipient's.
func (c Check) BuildResponse(password string, from netip.AddrPort) (response []byte, ok bool) {
	integrity := stun.NewShortTermIntegrity(password)
	if integrity.Check(c.request) != nil {
		return nil, false
	}
	mapped := &stun.XORMappedAddress{IP: from.Addr().Unmap().AsSlice(), Port: int(from.Port())}
	message, err := stun.Build(c.request, stun.BindingSuccess, mapped, integrity, stun.Fingerprint)
	if err != nil {
		return nil, false
	}
	return message.Raw, true
}

// BuildCheck returns a check from local, the controlled agent, to remote. Both must be valid.
func BuildCheck(local, remote datachannel.Parameters) []byte {
	tieBreaker := make([]byte, 8) // the lowest value, so that this side stays controlled
	return stun.MustBuild(stun.TransactionID, stun.BindingRequest, stun.NewUsername(remote.Ufrag+":"+local.Ufrag),
		stun.RawAttribute{Type: stun.AttrICEControlled, Value: tieBreaker},
		stun.RawAttribute{Type: stun.AttrPriority, Value: binary.BigEndian.AppendUint32(nil, peerReflexivePriority)},
		stun.NewShortTermIntegrity(remote.Password), stun.Fingerprint).Raw
}

// A TransactionID matches a response to its check.
type TransactionID [stun.TransactionIDSize]byte

// TransactionOf returns the transaction ID of message, which must be a STUN message.
func TransactionOf(message []byte) TransactionID { return TransactionID(message[transactionIDOffset:]) }

// ParseCheckResponse returns the transaction ID of packet. ok is false unless it is a Binding success response.
func ParseCheckResponse(packet []byte) (id TransactionID, ok bool) {
	if !hasMessageType(packet, stun.BindingSuccess) {
		return TransactionID{}, false
	}
	return TransactionOf(packet), true
}

func hasMessageType(packet []byte, messageType stun.MessageType) bool {
	return stun.IsMessage(packet) && binary.BigEndian.Uint16(packet) == messageType.Value()
}
