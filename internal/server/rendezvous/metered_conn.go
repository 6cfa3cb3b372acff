package rendezvous

import (
	"net"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/ratelimit"
	"github.com/punchthrough-net/punchthrough/internal/server/quota"
)

const (
	// maxSegmentSize is the payload of one TCP segment on a path with an MTU of 1,500 bytes, over IPv6.
	maxSegmentSize = 1428
	// extraTCPHeader is what a TCP header with timestamps has beyond a UDP header.
	extraTCPHeader = 24
	// controlSegments is the number without payload in a connection: a SYN-ACK, an ACK and a FIN.
	controlSegments = 3
)

// A listMeter charges the HTTP list's connections to the quota.
type listMeter struct {
	quota *quota.Tracker
	// refusals limits the reads from an address that is over the quota. Their responses are not
	// charged, or they would spend the allowance of the other addresses and of games.
	refusals *ratelimit.PerAddress
}

func newListMeter(tracker *quota.Tracker) *listMeter {
	return &listMeter{tracker, ratelimit.NewPerAddress(1, 1024)}
}

// A meteredConn charges every byte written to a TCP connection, so the charge includes HTTP's
// headers and TLS, and adds the headers of its segments.
type meteredConn struct {
	net.Conn
	meter *listMeter
	payer netip.Addr
	// isOverQuota is the payer's state as of the latest read, so a page is charged whole.
	isOverQuota atomic.Bool
	hasWritten  atomic.Bool
	// isStream is true once the connection is a player's stream, which the relay charges.
	isStream atomic.Bool
}

// Read fails with [net.ErrClosed] if the payer is over the quota and over the rate of refusals.
func (c *meteredConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n == 0 || c.isStream.Load() {
		return n, err
	}
	now := time.Now()
	c.isOverQuota.Store(c.meter.quota.ChargeList(now, c.payer, 0) != nil)
	if c.isOverQuota.Load() && !c.meter.refusals.Allow(now, c.payer) {
		c.Close()
		return 0, net.ErrClosed
	}
	return n, err
}

func (c *meteredConn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	if c.isStream.Load() {
		return n, err
	}
	segmentCount := (n + maxSegmentSize - 1) / maxSegmentSize
	if !c.hasWritten.Swap(true) {
		segmentCount += controlSegments
	}
	if !c.isOverQuota.Load() {
		size := int64(n) + int64(segmentCount)*quota.WireSize(extraTCPHeader, c.payer.Unmap())
		_ = c.meter.quota.ChargeList(time.Now(), c.payer, size) // the next request is refused
	}
	return n, err
}

// NetConn returns the underlying connection, for [socket.NewStream].
func (c *meteredConn) NetConn() net.Conn { return c.Conn }
