package relay

import (
	"crypto/aes"
	"crypto/cipher"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/pion/stun/v4"

	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
)

// A rendezvous server sends its ban list to a separate relay one page at a time,
// in STUN requests with a private method. A request's attrBanPayload holds a
// banPageHeader and banIDs, and the response's holds the offset to send next. Both
// are big-endian, and sealed with AES-GCM under a key derived from the relay's
// secret, with the transaction ID as additional data.
const (
	methodBanPage  stun.Method   = 0x0FA // below 0x100, as RFC 7983 §5 requires
	attrBanPayload stun.AttrType = 0xFA58

	requestPurpose, responsePurpose = "ban page requests", "ban page responses"

	// bansPerPage keeps a request under 1,200 bytes.
	bansPerPage = 64
	// maxBanPageAge bounds replay, and the difference between the two clocks.
	maxBanPageAge = time.Hour
)

// ErrBansRefused reports that a relay did not acknowledge a page of a ban list.
var ErrBansRefused = errors.New("the relay refuses the ban list; check that it runs this release, and its clock")

type banPageHeader struct {
	Service banID
	// Sender is random for each [BanSender], and Generation counts its lists from 1.
	Sender, Generation uint64
	// SentAt is in Unix seconds.
	SentAt int64
	// Total is the number of IDs in the list, and Offset the number before this page.
	Total, Offset uint32
}

type banPage struct {
	banPageHeader
	ids []banID
}

func (p banPage) encodePage() []byte {
	encoded, _ := binary.Append(nil, binary.BigEndian, p.banPageHeader) // A fixed-size struct cannot fail to encode.
	for _, id := range p.ids {
		encoded = append(encoded, id[:]...)
	}
	return encoded
}

func decodeBanPage(encoded []byte) (page banPage, ok bool) {
	headerSize, err := binary.Decode(encoded, binary.BigEndian, &page.banPageHeader)
	if err != nil || (len(encoded)-headerSize)%len(banID{}) != 0 {
		return page, false
	}
	for id := range slices.Chunk(encoded[headerSize:], len(banID{})) {
		page.ids = append(page.ids, banID(id))
	}
	return page, page.Total <= maxBansPerList && uint64(page.Offset)+uint64(len(page.ids)) <= uint64(page.Total)
}

func newBanCipher(secret, purpose string) cipher.AEAD {
	block, _ := aes.NewCipher(deriveKey(secret, purpose)) // the key size is valid
	aead, _ := cipher.NewGCMWithRandomNonce(block)        // block is AES
	return aead
}

// sealBanMessage returns a STUN message of class whose payload is plaintext, sealed with aead.
func sealBanMessage(aead cipher.AEAD, class stun.MessageClass, id transactionID, plaintext []byte) []byte {
	packet := appendHeader(nil, stun.NewType(methodBanPage, class), id)
	packet = appendAttribute(packet, attrBanPayload, aead.Seal(nil, nil, plaintext, id[:]))
	setLength(packet)
	return packet
}

func openBanMessage(aead cipher.AEAD, m *stun.Message) ([]byte, error) {
	payload, _ := m.Attributes.Get(attrBanPayload)
	return aead.Open(nil, nil, payload.Value, m.TransactionID[:])
}

// handleBanPage reports whether r is an authentic page of a ban list that is fresh at now. If so,
// it stores and acknowledges the page.
func (c *controlPlane) handleBanPage(now time.Time, r *request) bool {
	if r.message.Type.Method != methodBanPage {
		return false
	}
	for _, secret := range *c.auth.secrets.Load() {
		plaintext, err := openBanMessage(newBanCipher(secret, requestPurpose), &r.message)
		page, ok := decodeBanPage(plaintext)
		if err != nil || !ok || now.Sub(time.Unix(page.SentAt, 0)).Abs() > maxBanPageAge {
			continue
		}
		nextOffset, activated := c.bans.addPage(now, page)
		if activated && page.Total > 0 {
			c.removeBanned()
		}
		response := sealBanMessage(newBanCipher(secret, responsePurpose), stun.ClassSuccessResponse,
			r.message.TransactionID, binary.BigEndian.AppendUint32(nil, nextOffset))
		if r.transport.conn.Write([]socket.Packet{r.client.newPacket(response)}) != nil {
			c.metrics.writeErrors.Inc()
		}
		return true
	}
	return false
}

// A BanSender keeps one relay's copy of a [BanList] current. It does no I/O, and one goroutine owns it.
type BanSender struct {
	requests, responses cipher.AEAD
	header              banPageHeader
	id                  transactionID
	// list is the one being transferred, and outdated reports that NextRequest was given another.
	list     *BanList
	outdated bool
}

// NewBanSender returns a sender for a relay with this TURN REST secret.
func NewBanSender(secret string) *BanSender {
	return &BanSender{
		requests: newBanCipher(secret, requestPurpose), responses: newBanCipher(secret, responsePurpose),
		header: banPageHeader{Sender: rand.Uint64()},
	}
}

// NextRequest returns a packet, dated now, with the next page for the relay's UDP port. Once the
// relay has all of list the page is empty, and verifies that it still has.
//
// A partly acknowledged list is completed before the transfer of list starts. Otherwise no list
// would take effect while bans change more often than a transfer takes.
func (s *BanSender) NextRequest(now time.Time, list *BanList) []byte {
	s.outdated = s.list == nil || !slices.Equal(list.ids, s.list.ids)
	inProgress := s.header.Offset > 0 && s.header.Offset < s.header.Total
	if s.outdated && !inProgress {
		s.list, s.outdated = list, false
		s.header.Generation++
		s.header.Service, s.header.Total, s.header.Offset = list.service, uint32(len(list.ids)), 0
	}
	s.id, s.header.SentAt = stun.NewTransactionID(), now.Unix()
	unsent := s.list.ids[s.header.Offset:]
	page := banPage{s.header, unsent[:min(len(unsent), bansPerPage)]}
	return sealBanMessage(s.requests, stun.ClassRequest, s.id, page.encodePage())
}

// HandleResponse reports whether packet is the response to the last request. If that is
// not an acknowledgement, it returns [ErrBansRefused].
func (s *BanSender) HandleResponse(packet []byte) (matched bool, err error) {
	var m stun.Message
	if !decodeMessage(&m, packet) || m.TransactionID != s.id {
		return false, nil
	}
	plaintext, err := openBanMessage(s.responses, &m)
	if err != nil || len(plaintext) != 4 {
		return true, ErrBansRefused
	}
	s.header.Offset = min(binary.BigEndian.Uint32(plaintext), s.header.Total)
	return true, nil
}

// Done reports whether the relay has acknowledged all of the list last given to NextRequest.
func (s *BanSender) Done() bool { return !s.outdated && s.header.Offset == s.header.Total }
