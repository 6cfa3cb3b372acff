package wire

import "encoding/binary"

// ChannelHeaderSize is the length of TURN's ChannelData header: a channel
// number and a payload length, two bytes each (RFC 8656 §12.4).
const ChannelHeaderSize = 4

// AppendChannelHeader appends the header for size bytes of payload to packet.
func AppendChannelHeader(packet []byte, channel uint16, size int) []byte {
	return binary.BigEndian.AppendUint32(packet, uint32(channel)<<16|uint32(size))
}

// ParseChannelData returns the channel and payload of packet, without padding.
func ParseChannelData(packet []byte) (channel uint16, payload []byte, err error) {
	if len(packet) < ChannelHeaderSize || ProtocolOf(packet) != ChannelData {
		return 0, nil, ErrMalformed
	}
	end := ChannelHeaderSize + int(binary.BigEndian.Uint16(packet[2:]))
	if end > len(packet) {
		return 0, nil, ErrMalformed
	}
	return binary.BigEndian.Uint16(packet), packet[ChannelHeaderSize:end], nil
}
