package acceptor

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"hash"
	"net/netip"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// A cookie is valid for the cookiePeriod in which it was made, and the next.
const cookiePeriod = time.Minute

// A cookieSigner makes and verifies Retry cookies. A flood costs one for each packet, so it does not allocate.
type cookieSigner struct {
	startedAt time.Time
	mac       hash.Hash
	scratch   [sha256.Size]byte
}

// newCookieSigner returns a signer with a random key, whose first period starts at now.
func newCookieSigner(now time.Time) cookieSigner {
	return cookieSigner{startedAt: now, mac: hmac.New(sha256.New, []byte(rand.Text()))}
}

// computeCookie returns the cookie of remote for the period that contains now.
func (s *cookieSigner) computeCookie(now time.Time, remote netip.AddrPort) wire.Cookie {
	addr := remote.Addr().As16()
	input := append(s.scratch[:0], addr[:]...)
	input = binary.BigEndian.AppendUint16(input, remote.Port())
	input = binary.BigEndian.AppendUint64(input, uint64(now.Sub(s.startedAt)/cookiePeriod))
	s.mac.Reset()
	s.mac.Write(input)
	return wire.Cookie(s.mac.Sum(s.scratch[:0]))
}

// verifyCookie reports whether cookie was made for remote in the period of now or the one before.
func (s *cookieSigner) verifyCookie(now time.Time, remote netip.AddrPort, cookie wire.Cookie) bool {
	isValidAt := func(at time.Time) bool {
		expected := s.computeCookie(at, remote)
		return hmac.Equal(expected[:], cookie[:])
	}
	return cookie != (wire.Cookie{}) && (isValidAt(now) || isValidAt(now.Add(-cookiePeriod)))
}
