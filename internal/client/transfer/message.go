package transfer

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"strings"

	"github.com/punchthrough-net/punchthrough/internal/client/subprotocol"
	"github.com/punchthrough-net/punchthrough/internal/platform/printable"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// A messageType is the first byte of a message. A receiver ignores one that it does not know.
type messageType uint8

const (
	// typeOffer describes the file. The sender repeats it as a poll, with the offset that it has reached.
	typeOffer messageType = iota
	// typeData has the bytes at offset.
	typeData
	// typeAbort is the sender's end of a transfer, with a state. With stateComplete it confirms the receiver's status.
	typeAbort
	// typeStatus is the receiver's state, the offset that it expects, and its limit.
	typeStatus
)

// A state is how far a transfer has come. Every state after stateAccepted is final.
type state uint8

const (
	statePending state = iota
	stateAccepted
	stateComplete
	stateDeclined
	stateCancelled
	stateCorrupt
	stateIOFailed
	stateTimedOut
)

const (
	headerSize = 30
	// chunkSize is the most data in one message.
	chunkSize      = 16 << 10
	maxMessageSize = headerSize + chunkSize
)

var errMalformed = errors.New("the transfer message is truncated or exceeds a limit")

// A message is one of a transfer. Fields that its type does not use are zero.
type message struct {
	kind  messageType
	state state
	// id is chosen by the file's sender.
	id uint64
	// generation counts the receiver's requests to go back to its offset.
	generation uint32
	offset     int64
	// limit is the file's size in an offer. In a status it is the offset up to which data may be sent.
	limit int64
	// body is the digest and the name in an offer, and the data in a data message.
	body []byte
}

// selectChannel returns the channel of m. A poll follows the data whose end it reports.
func (m *message) selectChannel() wire.Channel {
	if m.kind == typeData || m.kind == typeOffer && m.offset > 0 {
		return subprotocol.TransferDataChannel
	}
	return subprotocol.TransferControlChannel
}

func (m *message) appendTo(buffer []byte) []byte {
	buffer = binary.BigEndian.AppendUint64(append(buffer, byte(m.kind), byte(m.state)), m.id)
	buffer = binary.BigEndian.AppendUint32(buffer, m.generation)
	buffer = binary.BigEndian.AppendUint64(buffer, uint64(m.offset))
	return append(binary.BigEndian.AppendUint64(buffer, uint64(m.limit)), m.body...)
}

// parseMessage returns the message in data, which its body refers to.
func parseMessage(data []byte) (message, error) {
	if len(data) < headerSize || len(data) > maxMessageSize {
		return message{}, errMalformed
	}
	offset, limit := binary.BigEndian.Uint64(data[14:]), binary.BigEndian.Uint64(data[22:])
	m := message{messageType(data[0]), state(data[1]), binary.BigEndian.Uint64(data[2:]), binary.BigEndian.Uint32(data[10:]), int64(offset), int64(limit), data[headerSize:]}
	if max(offset, limit) > MaxFileSize || m.kind == typeOffer && (len(m.body) < sha256.Size || len(m.body) > sha256.Size+MaxNameLength) {
		return message{}, errMalformed
	}
	return m, nil
}

// normalizeName returns name as one line of printable text of at most MaxNameLength bytes that
// has no path separator, and is neither empty nor a reference to a directory.
func normalizeName(name string) string {
	name = strings.NewReplacer("/", "_", "\\", "_", ":", "_").Replace(printable.Line(name))
	name = strings.TrimSpace(strings.ToValidUTF8(name[:min(len(name), MaxNameLength)], ""))
	if strings.Trim(name, ". ") == "" {
		return "_"
	}
	return name
}
