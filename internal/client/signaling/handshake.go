package signaling

import (
	"bytes"
	"errors"
	"net/netip"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/link"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// EarlyHello returns a Hello that the owner may send in the request that opens a stream, or nil if there
// is a link or no handshake. The caller must not modify it.
func (c *Client) EarlyHello() []byte {
	if c.link != nil || c.initiator == nil {
		return nil
	}
	return c.initiator.Hello()
}

// RecordEarlyHello records that the stream that has opened at now, after dialDuration, carried hello. Call
// it after [Client.SetStream]. If hello is still the current one, it is not repeated before its timeout.
func (c *Client) RecordEarlyHello(now time.Time, hello []byte, dialDuration time.Duration) {
	path := c.findPath(Stream)
	if path == nil || hello == nil || !bytes.Equal(hello, c.EarlyHello()) {
		return
	}
	// A dial takes at least two round trips, and the Hello leaves with the last.
	path.lastSentAt, path.nextSendAt = now.Add(-dialDuration/2), c.nextRetryTime(now)
}

// establishLink completes the handshake with reply, installs a link with limits, and selects the path
// from. verifyKey returns an error that matches [ErrWrongKey] unless key is the server's.
//
// err says why reply was dropped. rejection is set if reply is well-formed but has the wrong key, no
// common version or a rejection; the path then backs off, and the handshake stays in progress.
func (c *Client) establishLink(now time.Time, from netip.AddrPort, reply []byte, limits *link.Limits, verifyKey func(key wire.Key, parameters wire.ServerParameters) error) (rejection, err error) {
	path := c.findPath(from)
	if path == nil {
		return nil, link.ErrForged
	}
	var parameters wire.ServerParameters
	rtt := now.Sub(path.lastSentAt)
	if path.queuedRTT != 0 {
		rtt = min(rtt, path.queuedRTT) // the Hello has waited in the server's queue
	}
	established, err := c.initiator.Finish(now, reply, rtt, limits, func(key wire.Key, payload []byte) (err error) {
		parameters, err = wire.Decode[wire.ServerParameters](payload)
		if err != nil {
			return err
		}
		if err := verifyKey(key, parameters); err != nil {
			return err
		}
		if parameters.StatusCode != 0 {
			return ErrFull
		}
		return nil
	})
	if _, isMismatch := errors.AsType[*link.VersionError](err); isMismatch || errors.Is(err, ErrWrongKey) || errors.Is(err, ErrFull) {
		path.backoffUntil, path.isRefused = now.Add(rejectionBackoff), true
		return err, nil
	}
	if err != nil {
		return nil, err
	}
	c.link, c.serverParameters = established, parameters
	c.initiator, c.lastHandshakeError = nil, nil
	c.restartAt, c.retryAfter, c.hasTimedOut = time.Time{}, time.Time{}, false
	for i := range c.paths {
		c.paths[i].cookie, c.paths[i].backoffUntil, c.paths[i].isRefused = wire.Cookie{}, time.Time{}, false
		c.paths[i].queuedRTT = 0
	}
	c.queue.leaveQueue(now)
	c.selectPath(now, from)
	return nil, nil
}
