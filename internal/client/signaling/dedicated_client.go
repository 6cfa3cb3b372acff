package signaling

import (
	"errors"
	"net/netip"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/timer"
	"github.com/punchthrough-net/punchthrough/internal/protocol/link"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

const (
	// IdleInterval is how long a client receives nothing from a dedicated server before it
	// sends a heartbeat. It is therefore also how soon an idle client learns of a restart.
	IdleInterval = 2500 * time.Millisecond
	// interruptionTimeout, plus a few RTTs, is how long a heartbeat may go
	// unanswered before the connection counts as interrupted.
	interruptionTimeout = time.Second
)

// ErrReset reports a dedicated server's authenticated stateless reset.
var ErrReset = errors.New("the server has reset the link")

// A DedicatedClient keeps one link to a dedicated server. It selects and changes
// the server's address as a [Client] does, but the link carries the owner's messages,
// and is replaced only by [DedicatedClient.RestartHandshake].
type DedicatedClient struct {
	client Client
	id     wire.LinkID
	// serverKey is the key that the handshake must prove.
	serverKey    wire.Key
	lastReceived time.Time
	// lastDataReceived is when a message last arrived, and isReceiving is true if they arrive continuously.
	lastDataReceived time.Time
	isReceiving      bool
}

// NewDedicatedClient returns a client that connects once it has an address or a stream. send is as in [Config].
func NewDedicatedClient(now time.Time, identity link.Identity, id wire.LinkID, serverKey wire.Key, send func(to netip.AddrPort, packet []byte)) *DedicatedClient {
	d := &DedicatedClient{client: Client{config: Config{Identity: identity, Send: send}}, id: id, serverKey: serverKey}
	d.RestartHandshake(now)
	return d
}

// RestartHandshake discards the link, if any, and starts a new handshake.
func (d *DedicatedClient) RestartHandshake(now time.Time) {
	c := &d.client
	c.link, c.initiator = nil, link.Initiate(c.config.Identity, d.id, wire.ServerHelloSize)
	c.restartAt = now.Add(responseTimeout)
	c.startWaiting(now, now)
}

// Link returns the link, or nil until the handshake has finished.
func (d *DedicatedClient) Link() *link.Link { return d.client.link }

// ActivePath returns the UDP address, or [Stream], that the link uses.
func (d *DedicatedClient) ActivePath() netip.AddrPort { return d.client.activePath }

// LastHandshakeError is [Client.LastHandshakeError].
func (d *DedicatedClient) LastHandshakeError() error { return d.client.lastHandshakeError }

// SetAddrs is [Client.SetAddrs].
func (d *DedicatedClient) SetAddrs(now time.Time, addrs []netip.AddrPort) {
	d.client.SetAddrs(now, addrs)
}

// SetStream is [Client.SetStream].
func (d *DedicatedClient) SetStream(now time.Time, isOpen bool) { d.client.SetStream(now, isOpen) }

// ShouldKeepStream is [Client.ShouldKeepStream].
func (d *DedicatedClient) ShouldKeepStream(now time.Time) bool { return d.client.ShouldKeepStream(now) }

// NeedsStream is [Client.NeedsStream].
func (d *DedicatedClient) NeedsStream(now time.Time) bool { return d.client.NeedsStream(now) }

// LookupCount is [Client.LookupCount].
func (d *DedicatedClient) LookupCount() int { return d.client.lookupCount }

// RetryNow tries every address again at once, after a change of network.
func (d *DedicatedClient) RetryNow(now time.Time) { d.client.RetryNow(now) }

// Close is [Client.Close].
func (d *DedicatedClient) Close(now time.Time) { d.client.Close(now) }

// LastReceived returns when the last authentic packet arrived.
func (d *DedicatedClient) LastReceived() time.Time { return d.lastReceived }

// Receive handles a packet from the server. An error says why it was dropped, or is [ErrReset].
func (d *DedicatedClient) Receive(now time.Time, from netip.AddrPort, header wire.Header, packet []byte) error {
	c := &d.client
	if header.Type == wire.TypeReply && c.initiator != nil {
		return d.handleReply(now, from, packet)
	}
	if header.Type == wire.TypeRetry && c.initiator != nil && header.Link == d.id {
		return c.handleRetry(now, from, packet)
	}
	if err := c.Receive(now, from, header, packet); err != nil {
		return err
	}
	if c.link == nil {
		return ErrReset
	}
	d.lastReceived = now
	if c.link.Readable() {
		d.isReceiving = now.Sub(d.lastDataReceived) < d.pathTimeout()
		d.lastDataReceived = now
	}
	return nil
}

// handleReply completes the handshake, and selects the address that reply came from.
func (d *DedicatedClient) handleReply(now time.Time, from netip.AddrPort, reply []byte) error {
	rejection, err := d.client.establishLink(now, from, reply, nil, func(key wire.Key, _ wire.ServerParameters) error {
		if key != d.serverKey {
			return ErrWrongKey
		}
		return nil
	})
	switch {
	case rejection != nil:
		d.client.lastHandshakeError = rejection
	case err == nil:
		d.lastReceived = now
	}
	return err
}

func (d *DedicatedClient) pathTimeout() time.Duration { return checkInterval + 2*d.client.RTT() }

// receiveIdleDeadline returns when to send a heartbeat if nothing more arrives, or the zero
// time while one is unanswered. Nothing else lets a client that only receives detect a dead path soon.
func (d *DedicatedClient) receiveIdleDeadline() time.Time {
	switch {
	case d.client.link == nil || !d.client.waitingSince.IsZero():
		return time.Time{}
	case d.isReceiving:
		return d.lastReceived.Add(d.pathTimeout())
	default:
		return d.lastReceived.Add(IdleInterval)
	}
}

// interruptionDeadline returns when IsInterrupted becomes true, or the zero time if no heartbeat is unanswered.
func (d *DedicatedClient) interruptionDeadline() time.Time {
	c := &d.client
	if c.link == nil || c.waitingSince.IsZero() {
		return time.Time{}
	}
	since := timer.Latest(c.waitingSince, d.lastReceived)
	if c.isRoutineCheck {
		since = since.Add(routineCheckDelay)
	}
	return since.Add(interruptionTimeout + 4*c.RTT())
}

// IsInterrupted reports whether the server has stopped responding on every address and on the stream.
func (d *DedicatedClient) IsInterrupted(now time.Time) bool {
	return timer.IsDue(now, d.interruptionDeadline())
}

// Advance sends what is due, and returns when to call it next.
func (d *DedicatedClient) Advance(now time.Time) time.Time {
	c := &d.client
	if timer.IsDue(now, d.receiveIdleDeadline()) {
		c.startWaiting(now, now)
		c.isRoutineCheck, d.isReceiving = !d.isReceiving, false
	}
	// Where a Client would start a new handshake, only the lookup and the stream are renewed.
	if !c.IsResponsive(now) && !now.Before(c.restartAt) {
		c.lookupCount++
		c.restartAt = now.Add(responseTimeout)
	}
	c.Advance(now)
	deadline := timer.Earliest(c.Deadline(), d.receiveIdleDeadline())
	if interruptedAt := d.interruptionDeadline(); interruptedAt.After(now) {
		return timer.Earliest(deadline, interruptedAt)
	}
	return deadline
}
