package channels

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/punchthrough-net/punchthrough/internal/platform/datachannel/native"
	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

const (
	// lookupTTL is how long the addresses of the public hosts are cached.
	lookupTTL, lookupTimeout = time.Minute, time.Second
	// passwordSize is the length of an ICE password before it is encoded, in bytes.
	passwordSize = 18
	// intervalSize is the length of an interval's number in a username fragment before that is encoded, in bytes.
	intervalSize = 4
	// validIntervalCount is how many intervals after its own an offer still opens channels.
	validIntervalCount = 2
)

// iceEncoding produces only characters that ICE credentials allow.
var iceEncoding = base64.RawStdEncoding.Strict()

// An offerIssuer makes offers, whose ICE credentials it can verify without state: the username fragment is
// the number of the current interval and the address of the WebSocket's client, and the password is its MAC.
type offerIssuer struct {
	network     socket.Network
	publicHosts []string
	secret      []byte
	createdAt   time.Time
	// loadCertificate generates the certificate on its first call.
	loadCertificate func() (native.Certificate, error)

	// The one running call of lookups owns publicAddrs and lookupExpiry.
	lookups      singleflight.Group
	publicAddrs  []netip.Addr
	lookupExpiry time.Time
}

func newOfferIssuer(config Config) *offerIssuer {
	return &offerIssuer{
		network: config.Network, publicHosts: config.PublicHosts, secret: []byte(rand.Text()), createdAt: time.Now(),
		loadCertificate: sync.OnceValues(native.NewCertificate),
	}
}

// buildOffer implements [Listener.BuildOffer].
func (o *offerIssuer) buildOffer(ctx context.Context, bound netip.AddrPort, local, remote netip.Addr) (wire.ChannelOffer, error) {
	certificate, err := o.loadCertificate()
	if err != nil {
		return wire.ChannelOffer{}, err
	}
	offer := wire.ChannelOffer{Port: bound.Port()}
	offer.Ufrag, offer.Fingerprint = o.formatUfrag(remote), certificate.Fingerprint
	offer.Password = o.derivePassword(offer.Ufrag)
	if !bound.Addr().IsUnspecified() {
		local = bound.Addr()
	}
	// A client on the Internet cannot reach a private address, and need not learn it.
	if socket.IsPublic(local) || !socket.IsPublic(remote) {
		offer.AddCandidate(local)
	}
	for _, addr := range o.resolvePublicHosts(ctx) {
		offer.AddCandidate(addr)
	}
	return offer, nil
}

// countIntervals returns how many times wire.ChannelOfferInterval has elapsed since o was created.
func (o *offerIssuer) countIntervals() uint32 {
	return uint32(time.Since(o.createdAt) / wire.ChannelOfferInterval)
}

func (o *offerIssuer) formatUfrag(account netip.Addr) string {
	return iceEncoding.EncodeToString(append(binary.BigEndian.AppendUint32(nil, o.countIntervals()), account.Unmap().AsSlice()...))
}

// parseUfrag returns the address in ufrag, the username fragment of an offer, and whether that offer has expired.
func (o *offerIssuer) parseUfrag(ufrag string) (account netip.Addr, isExpired, ok bool) {
	decoded, err := iceEncoding.DecodeString(ufrag)
	if err != nil || len(decoded) < intervalSize {
		return account, false, false
	}
	account, ok = netip.AddrFromSlice(decoded[intervalSize:])
	return account, o.countIntervals()-binary.BigEndian.Uint32(decoded) > validIntervalCount, ok
}

func (o *offerIssuer) derivePassword(ufrag string) string {
	mac := hmac.New(sha256.New, o.secret)
	mac.Write([]byte(ufrag))
	return iceEncoding.EncodeToString(mac.Sum(nil)[:passwordSize])
}

// resolvePublicHosts returns the cached addresses of the public hosts, and refreshes them after lookupTTL.
// If no lookup succeeds, the previous addresses stay.
func (o *offerIssuer) resolvePublicHosts(ctx context.Context) []netip.Addr {
	result, _, _ := o.lookups.Do("", func() (any, error) {
		if time.Now().Before(o.lookupExpiry) {
			return o.publicAddrs, nil
		}
		ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
		defer cancel()
		var addrs []netip.Addr
		for _, host := range o.publicHosts {
			resolved, _ := o.network.Lookup(ctx, host)
			addrs = append(addrs, resolved...)
		}
		if len(addrs) > 0 {
			o.publicAddrs = addrs
		}
		o.lookupExpiry = time.Now().Add(lookupTTL)
		return o.publicAddrs, nil
	})
	return result.([]netip.Addr)
}
