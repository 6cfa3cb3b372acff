package link

import (
	"crypto/cipher"
	"encoding/binary"
	"math"

	"golang.org/x/crypto/chacha20poly1305"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

const (
	// The packet number determines the key, so key rotation needs no signalling. Each key is
	// derived from the previous one, which is then discarded.
	packetsPerKey = 1 << 16
	// maxKeysAhead bounds the key derivations that a forged packet number can cause. It still lets
	// a link survive the loss of half a million consecutive packets.
	maxKeysAhead = 8
)

// A numberSpace is a sequence of packet numbers with its own keys.
type numberSpace uint8

const (
	frameSpace numberSpace = iota
	controlSpace
)

// A packetCrypto encrypts and decrypts a link's packets and rejects replays. Its arrays are indexed
// by numberSpace.
type packetCrypto struct {
	send [2]struct {
		key  cipher.AEAD
		next uint64
	}
	receive [2]struct {
		// key is the key of the highest packet received. previous is kept only while the replay
		// window covers packets that use it.
		key      cipher.AEAD
		previous *cipher.AEAD
		seen     replayWindow
	}
	// nonce is scratch space. A local variable would escape to the heap.
	nonce [chacha20poly1305.NonceSize]byte
}

func newCipher(key []byte) cipher.AEAD {
	aead, err := chacha20poly1305.New(key)
	if err != nil {
		panic(err) // the length is fixed
	}
	return aead
}

// installKeys derives each space's first keys from the handshake's send and receive keys.
func (k *packetCrypto) installKeys(send, receive [32]byte) {
	for _, s := range []numberSpace{frameSpace, controlSpace} {
		k.send[s].key = k.deriveNextKey(newCipher(send[:]), s)
		k.receive[s].key = k.deriveNextKey(newCipher(receive[:]), s)
	}
}

// nonceFor returns the nonce of packet number in space s. The next call overwrites it.
func (k *packetCrypto) nonceFor(s numberSpace, number uint64) []byte {
	k.nonce[0] = byte(s)
	binary.LittleEndian.PutUint64(k.nonce[4:], number)
	return k.nonce[:]
}

// deriveNextKey returns the successor of key: Noise's REKEY, with the space s in the nonce.
func (k *packetCrypto) deriveNextKey(key cipher.AEAD, s numberSpace) cipher.AEAD {
	const size = chacha20poly1305.KeySize
	next := make([]byte, size, size+chacha20poly1305.Overhead)
	defer clear(next)
	return newCipher(key.Seal(next[:0], k.nonceFor(s, math.MaxUint64), next, nil)[:size])
}

// appendHeader appends to buf the header of the next packet of link id in space s.
func (k *packetCrypto) appendHeader(buf []byte, id wire.LinkID, s numberSpace) []byte {
	return wire.SealedHeader{Link: id, IsControlDatagram: s == controlSpace, Number: uint32(k.send[s].next)}.Append(buf)
}

// sealPacket encrypts in place the packet that starts at buf[start], appends its tag, and advances
// the packet number of space s.
func (k *packetCrypto) sealPacket(buf []byte, start int, s numberSpace) []byte {
	send, body := &k.send[s], start+wire.SealedHeaderSize
	buf = send.key.Seal(buf[:body], k.nonceFor(s, send.next), buf[body:], buf[start:body])
	send.next++
	if send.next%packetsPerKey == 0 {
		send.key = k.deriveNextKey(send.key, s)
	}
	return buf
}

// An openedPacket is authenticated and not a replay, but has not changed any state yet.
type openedPacket struct {
	space   numberSpace
	number  uint64
	payload []byte
	// size is the length of the datagram, or the sum over the segments if isReassembled.
	size int
	// isInOrder is true if no packet number is missing directly before the packet.
	isInOrder, isReassembled, noAck bool
	// key and previous become the space's receive keys in commitPacket.
	key      cipher.AEAD
	previous *cipher.AEAD
}

// openPacket decrypts packet, whose parsed header is h, in place. It returns ErrReplayed or
// ErrForged on failure.
func (k *packetCrypto) openPacket(h wire.SealedHeader, packet []byte) (p openedPacket, err error) {
	if h.IsControlDatagram {
		p.space = controlSpace
	}
	receive := &k.receive[p.space]
	p.number = wire.ExpandPacketNumber(h.Number, receive.seen.next)
	if receive.seen.isTooOld(p.number) || receive.seen.containsNumber(p.number) {
		return p, ErrReplayed
	}
	ahead := int64(p.number/packetsPerKey) - int64(receive.seen.highestNumber()/packetsPerKey)
	if ahead > maxKeysAhead {
		return p, ErrForged
	}
	p.key, p.previous = receive.key, receive.previous
	for range ahead {
		p.key, p.previous = k.deriveNextKey(p.key, p.space), new(p.key)
	}
	key := p.key
	if ahead < 0 {
		key = *p.previous
	}
	header, body := packet[:wire.SealedHeaderSize], packet[wire.SealedHeaderSize:]
	p.payload, err = key.Open(body[:0], k.nonceFor(p.space, p.number), body, header)
	if err != nil {
		return p, ErrForged
	}
	return p, nil
}

// commitPacket adds p to the replay window and advances the receive keys to p's.
func (k *packetCrypto) commitPacket(p *openedPacket) {
	receive := &k.receive[p.space]
	receive.seen.addNumber(p.number)
	receive.key, receive.previous = p.key, p.previous
	if receive.seen.highestNumber()%packetsPerKey >= replayWindowSize {
		receive.previous = nil
	}
}
