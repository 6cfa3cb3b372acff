package tunnel

import (
	"encoding/binary"
	"errors"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/client/endpoint"
	"github.com/punchthrough-net/punchthrough/internal/client/subprotocol"
	"github.com/punchthrough-net/punchthrough/internal/platform/printable"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// The types of a carrierMessage.
const (
	// typeConnRequest asks the host for an offer.
	typeConnRequest messageType = iota
	// typeConnOffer says that the host's game listens. Its body is that of a ports message. The
	// member's first message on the connection accepts it.
	typeConnOffer
	// typeConnClose withdraws an offer or ends a connection. Its body is the reason.
	typeConnClose
)

const (
	// maxConnID makes an ID take at most three bytes in an envelope.
	maxConnID = 1<<21 - 1
	// maxReasonSize is how many bytes of the other side's reason for a close are kept.
	maxReasonSize = 256
)

// A carrierMessage offers or closes the connection with id on a session's link.
type carrierMessage struct {
	kind messageType
	id   uint32
	body []byte
}

// sendCarrierMessage sends message in order with the connections' control messages. The send fails
// only if the other side has gone or has stopped acknowledging.
func sendCarrierMessage(now time.Time, to *subprotocol.Link, message carrierMessage) {
	data := append(binary.BigEndian.AppendUint32([]byte{message.kind}, message.id), message.body...)
	_ = to.Send(now, subprotocol.Message{Route: wire.RouteTunnel, Channel: mapChannel(controlChannel), Data: data})
}

func parseCarrierMessage(data []byte) (carrierMessage, error) {
	if len(data) < 5 {
		return carrierMessage{}, errTruncated
	}
	return carrierMessage{data[0], binary.BigEndian.Uint32(data[1:]), data[5:]}, nil
}

// newClosedError returns an error that matches [endpoint.ErrClosed], with the untrusted text reason.
func newClosedError(reason string) error {
	return endpoint.Classify(endpoint.ErrClosed, errors.New(printable.Line(reason[:min(len(reason), maxReasonSize)])))
}
