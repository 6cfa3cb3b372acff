package tunnel

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/punchthrough-net/punchthrough/internal/platform/printable"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// A messageType is the first byte of every message except a flow's datagrams. A receiver ignores a
// type that it does not know, and bytes after the fields that it knows.
type messageType = byte

// The message types. The first release knows only the first two.
const (
	typeGameSilent messageType = iota
	typeGameAnswering
	typeHello
	typePorts
	typeRemoval
	typeStreamOpen
	typeStreamData
	typeStreamFinish
	typeStreamClose
	typeStreamCredit
)

var (
	// controlChannel carries the reliable messages that belong to no stream.
	controlChannel = wire.Reliable
	// creditChannel is unordered, so that one stream's lost credit does not delay another's.
	creditChannel = wire.ReliableUnordered
	// typedDatagramChannel carries unreliable messages that start with a messageType.
	typedDatagramChannel = wire.Unreliable.Numbered(flowChannelCount)
)

var errTruncated = errors.New("the message is truncated")

// MaxNameLength is the maximum length of a player's name, in bytes.
const MaxNameLength = 64

// normalizeName returns name as one line of printable text with single spaces, truncated to
// MaxNameLength bytes.
func normalizeName(name string) string {
	name = printable.Line(strings.Join(strings.Fields(name), " "))
	for len(name) > MaxNameLength {
		_, size := utf8.DecodeLastRuneInString(name)
		name = name[:len(name)-size]
	}
	return strings.TrimSpace(name)
}

func encodeHello(name string) []byte {
	name = normalizeName(name)
	return append([]byte{typeHello, byte(len(name))}, name...)
}

// parseHello returns the normalized name in body.
func parseHello(body []byte) (string, error) {
	if len(body) == 0 || len(body)-1 < int(body[0]) {
		return "", errTruncated
	}
	return normalizeName(string(body[1:][:body[0]])), nil
}

func encodePorts(ports []Port) []byte {
	message := []byte{typePorts, byte(len(ports))}
	for _, port := range ports {
		message = binary.BigEndian.AppendUint16(append(message, byte(port.Protocol)), port.Number)
	}
	return message
}

// parsePorts returns the ports in body, which must be as normalizePorts returns them. It skips
// those of an unknown protocol.
func parsePorts(body []byte) ([]Port, error) {
	const entrySize = 3
	if len(body) == 0 || len(body)-1 < entrySize*int(body[0]) {
		return nil, errTruncated
	}
	var ports []Port
	for entry := range slices.Chunk(body[1:][:entrySize*int(body[0])], entrySize) {
		port := Port{Protocol(entry[0]), binary.BigEndian.Uint16(entry[1:])}
		if port.Protocol > TCP {
			continue
		}
		if port.Number == 0 || slices.Contains(ports, port) || len(ports) > 0 && port.Protocol < ports[len(ports)-1].Protocol {
			return nil, fmt.Errorf("%v port %d is zero, repeated or out of order", port.Protocol, port.Number)
		}
		ports = append(ports, port)
	}
	udpCount := countUDPPorts(ports)
	if len(ports) == 0 || max(udpCount, len(ports)-udpCount) > MaxPorts {
		return nil, fmt.Errorf("there are %d ports; expected at least 1, and at most %d of each protocol", len(ports), MaxPorts)
	}
	return ports, nil
}

// A streamOpen starts a stream to the TCP port with the number port. id distinguishes it from the
// earlier streams of its channel.
type streamOpen struct {
	id   uint32
	port uint16
}

func (m streamOpen) encodeMessage() []byte {
	return binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint32([]byte{typeStreamOpen}, m.id), m.port)
}

func parseStreamOpen(body []byte) (streamOpen, error) {
	if len(body) < 6 {
		return streamOpen{}, errTruncated
	}
	return streamOpen{binary.BigEndian.Uint32(body), binary.BigEndian.Uint16(body[4:])}, nil
}

// A streamCredit allows the stream with id, on the channel with the number channel, to send size more bytes.
type streamCredit struct {
	channel  uint8
	id, size uint32
}

func (m streamCredit) encodeMessage() []byte {
	return binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32([]byte{typeStreamCredit, m.channel}, m.id), m.size)
}

func parseStreamCredit(body []byte) (streamCredit, error) {
	if len(body) < 9 {
		return streamCredit{}, errTruncated
	}
	return streamCredit{body[0], binary.BigEndian.Uint32(body[1:]), binary.BigEndian.Uint32(body[5:])}, nil
}

// encodeFlag returns a message of type kind whose body is one boolean.
func encodeFlag(kind messageType, flag bool) []byte {
	if flag {
		return []byte{kind, 1}
	}
	return []byte{kind, 0}
}

func parseFlag(body []byte) bool { return len(body) > 0 && body[0] != 0 }
