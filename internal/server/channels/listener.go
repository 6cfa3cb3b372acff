// Package channels accepts browsers' WebRTC data channels on a server's UDP port. A channel is a browser's
// substitute for a UDP socket: each message is one STUN, TURN or link packet.
//
// The server is an ICE-lite agent (RFC 8445 §2.5) and the DTLS server. It sends its parameters in a
// WebSocket and keeps no state for them. It needs nothing from the browser, whose certificate it does not
// check: the link inside the channel authenticates both sides.
package channels

import (
	"context"
	"net/netip"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/punchthrough-net/punchthrough/internal/platform/datachannel/native"
	"github.com/punchthrough-net/punchthrough/internal/platform/ratelimit"
	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
)

const (
	maxChannels = 4096
	// These limit the channels whose handshake is in progress. A browser repeats a refused check.
	maxHandshakes, maxHandshakesPerIP = 256, 32
	handshakeTimeout                  = 10 * time.Second
	// maxCheckSize is twice the size of a browser's connectivity check.
	maxCheckSize = 320
)

// Config describes a [Listener]. Only PublicHosts, MaxPerIP and Metrics are optional.
type Config struct {
	// Network resolves PublicHosts, the names and addresses at which browsers reach the UDP port.
	Network     socket.Network
	PublicHosts []string
	// MaxPerIP limits the channels of one WebSocket address. Zero disables the per-address limits.
	MaxPerIP int
	// UnderMemoryPressure reports whether new channels must be refused.
	UnderMemoryPressure func() bool
	// HandshakeDelay returns the delay that the server's load adds before each handshake packet.
	HandshakeDelay func() time.Duration
	// Charge charges size bytes to payer, and reports whether more may be sent.
	Charge func(now time.Time, payer netip.Addr, size int64) bool
	// Serve reads an open channel until it ends. It runs on the channel's own goroutine.
	Serve   func(conn socket.Conn)
	Metrics prometheus.Registerer
}

// A fiveTuple is the pair of addresses to which a channel is bound.
type fiveTuple struct {
	remote netip.AddrPort
	local  netip.Addr
}

// A Listener holds the channels of one UDP port. It is safe for concurrent use.
type Listener struct {
	config Config
	offers *offerIssuer
	pacer  handshakePacer

	channelsPerIP, handshakesPerIP *ratelimit.ConcurrencyLimit
	openCount                      prometheus.Gauge
	refusedCount, failedCount      prometheus.Counter

	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup

	mu      sync.RWMutex
	byTuple map[fiveTuple]*channel
	// usernames has the ICE username of each channel, which identifies one RTCPeerConnection.
	usernames      map[string]struct{}
	handshakeCount int
}

// NewListener returns a listener without channels. The caller must close it.
func NewListener(config Config) *Listener {
	metrics := promauto.With(config.Metrics)
	l := &Listener{
		config: config, offers: newOfferIssuer(config), pacer: newHandshakePacer(),
		channelsPerIP:   ratelimit.NewConcurrencyLimit(config.MaxPerIP),
		handshakesPerIP: ratelimit.NewConcurrencyLimit(min(config.MaxPerIP, maxHandshakesPerIP)),
		openCount:       metrics.NewGauge(prometheus.GaugeOpts{Name: "relay_channels", Help: "Open data channels of browsers."}),
		refusedCount: metrics.NewCounter(prometheus.CounterOpts{
			Name: "relay_channels_refused_total", Help: "Requests for a data channel that were ignored for being over a limit.",
		}),
		failedCount: metrics.NewCounter(prometheus.CounterOpts{
			Name: "relay_channels_failed_total", Help: "Data channels whose handshake failed or timed out.",
		}),
		byTuple: map[fiveTuple]*channel{}, usernames: map[string]struct{}{},
	}
	l.ctx, l.cancel = context.WithCancel(context.Background())
	l.running.Go(func() { l.pacer.deliverPackets(l.ctx, config.HandshakeDelay) })
	return l
}

// BuildOffer returns the text of a [wire.ChannelOffer] for the UDP socket that is bound to bound. local and
// remote are the addresses of the WebSocket. It may wait for a DNS lookup.
func (l *Listener) BuildOffer(bound netip.AddrPort, local, remote netip.Addr) (string, error) {
	offer, err := l.offers.buildOffer(l.ctx, bound, local, remote)
	return offer.String(), err
}

// HandleCheck handles packet, a Binding request that arrived on port. isCheck is false unless it has the
// credentials of an offer. response is nil if it must not be answered, and is never longer than packet.
func (l *Listener) HandleCheck(port socket.PacketWriter, packet *socket.Packet) (response []byte, isCheck bool) {
	if len(packet.Data) > maxCheckSize {
		return nil, false
	}
	check, ok := native.ParseCheck(packet.Data)
	if !ok {
		return nil, false
	}
	account, isExpired, ok := l.offers.parseUfrag(check.LocalUfrag)
	if !ok {
		return nil, false
	}
	response, ok = check.BuildResponse(l.offers.derivePassword(check.LocalUfrag), packet.Remote)
	if !ok {
		return nil, false
	}
	tuple := fiveTuple{packet.Remote, packet.Local}
	if len(response) > len(packet.Data) {
		return nil, true
	}
	c := l.ensureChannel(port, tuple, check.LocalUfrag+":"+check.RemoteUfrag, account, isExpired)
	if c == nil {
		return nil, true
	}
	c.recordOverhead(len(response))
	return response, true
}

// ensureChannel returns the channel of username if it is bound to tuple, or else nil. If both are new and the
// offer is valid, it starts that channel under the limits of the address account. A channel never moves: a check can have a
// spoofed source, and a browser would switch to any second pair that succeeds.
func (l *Listener) ensureChannel(port socket.PacketWriter, tuple fiveTuple, username string, account netip.Addr, isOfferExpired bool) *channel {
	l.mu.Lock()
	defer l.mu.Unlock()
	existing := l.byTuple[tuple]
	if existing != nil && existing.username == username {
		return existing
	}
	if _, isBound := l.usernames[username]; isBound || existing != nil || isOfferExpired || l.ctx.Err() != nil {
		return nil
	}
	if !l.acquireSlots(account) {
		l.refusedCount.Inc()
		return nil
	}
	c := newChannel(port, tuple, username, account, l.config.Charge)
	l.byTuple[tuple], l.usernames[username] = c, struct{}{}
	l.running.Go(func() { l.runChannel(c) })
	return c
}

// acquireSlots counts a new channel and its handshake against account, or returns false if that exceeds a
// limit. The caller holds the lock.
func (l *Listener) acquireSlots(account netip.Addr) bool {
	if len(l.byTuple) >= maxChannels || l.handshakeCount >= maxHandshakes || l.config.UnderMemoryPressure() {
		return false
	}
	if !l.channelsPerIP.Acquire(account) {
		return false
	}
	if !l.handshakesPerIP.Acquire(account) {
		l.channelsPerIP.Release(account)
		return false
	}
	l.handshakeCount++
	return true
}

// runChannel performs the handshake of c, serves it, and removes it.
func (l *Listener) runChannel(c *channel) {
	defer l.removeChannel(c)
	defer c.Close()
	defer context.AfterFunc(l.ctx, func() { c.Close() })()
	ctx, cancel := context.WithTimeout(l.ctx, handshakeTimeout)
	certificate, err := l.offers.loadCertificate()
	if err == nil {
		err = c.performHandshake(ctx, certificate)
	}
	cancel()
	l.releaseHandshake(c.account)
	if err != nil {
		l.failedCount.Inc()
		return
	}
	l.openCount.Inc()
	defer l.openCount.Dec()
	l.config.Serve(c)
}

func (l *Listener) releaseHandshake(account netip.Addr) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.handshakeCount--
	l.handshakesPerIP.Release(account)
}

func (l *Listener) removeChannel(c *channel) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.byTuple, c.tuple)
	delete(l.usernames, c.username)
	l.channelsPerIP.Release(c.account)
}

// HandleRecord passes packet to its channel, and reports whether it is DTLS and has one. It never blocks,
// and does no cryptography.
func (l *Listener) HandleRecord(packet *socket.Packet) bool {
	if !native.IsDTLS(packet.Data) {
		return false
	}
	l.mu.RLock()
	c := l.byTuple[fiveTuple{packet.Remote, packet.Local}]
	l.mu.RUnlock()
	switch {
	case c == nil:
		return false
	case c.isOpen.Load():
		c.transport.Deliver(packet.Data)
	default:
		l.pacer.enqueuePacket(c, packet.Data)
	}
	return true
}

// Close closes every channel, and waits for their goroutines.
func (l *Listener) Close() {
	l.mu.Lock()
	l.cancel()
	l.mu.Unlock()
	l.running.Wait()
}
