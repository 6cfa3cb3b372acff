package wire

import (
	"encoding/base64"
	"strings"
)

// firstPacketPrefix starts the WebSocket subprotocol that carries a stream's first packet. The list of
// subprotocols is the only request header that a page can set, and proxies do not log it as they do the URL.
const firstPacketPrefix = "packet."

// FormatFirstPacket returns the subprotocol that carries packet, a link packet of at most [MaxPacket] bytes.
func FormatFirstPacket(packet []byte) string {
	return firstPacketPrefix + base64.RawURLEncoding.EncodeToString(packet)
}

// ParseFirstPacket returns the packet in the first of subprotocols that carries one, or nil if none does.
// It returns [ErrMalformed] unless that is a link packet of at most [MaxPacket] bytes.
func ParseFirstPacket(subprotocols []string) ([]byte, error) {
	for _, subprotocol := range subprotocols {
		encoded, hasPacket := strings.CutPrefix(subprotocol, firstPacketPrefix)
		if !hasPacket {
			continue
		}
		packet, err := base64.RawURLEncoding.DecodeString(encoded)
		if err != nil || len(packet) > MaxPacket || ProtocolOf(packet) != Link {
			return nil, ErrMalformed
		}
		return packet, nil
	}
	return nil, nil
}
