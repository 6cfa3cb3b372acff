package iceagent

import (
	"context"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/datachannel"
	"github.com/punchthrough-net/punchthrough/internal/platform/datachannel/native"
	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/internal/protocol/acceptor"
)

const (
	// maxCandidates bounds a channel's offered and peer-reflexive candidates.
	maxCandidates = 2 * datachannel.MaxCandidates
	// checkInterval is the time before each round of checks to the offered candidates. The first round waits
	// too, because a check that reaches the browser's NAT before the browser has sent one can occupy its mapping.
	checkInterval = 500 * time.Millisecond
)

// A candidate is an address of the browser. It is validated when it answers check, whose transaction
// ID nobody else can know. Nothing but STUN is sent to it before that.
type candidate struct {
	channel *channel
	address netip.AddrPort
	check   []byte
}

// A channel implements [endpoint.DataChannel].
type channel struct {
	*native.Channel
	driver      *driver
	certificate native.Certificate
	local       datachannel.Parameters
	// route is the source of the latest DTLS packet, which follows the pair that the browser has selected.
	route atomic.Pointer[acceptor.FiveTuple]

	// The endpoint's lock guards these.
	remote     datachannel.Parameters
	candidates map[netip.AddrPort]*candidate
}

func newChannel(d *driver, certificate native.Certificate) *channel {
	c := &channel{driver: d, certificate: certificate, candidates: map[netip.AddrPort]*candidate{}}
	c.Channel = native.NewChannel(c.sendDTLS)
	c.local.Fingerprint = certificate.Fingerprint
	c.local.Ufrag, c.local.Password = native.NewCredentials()
	return c
}

func (c *channel) LocalParameters() datachannel.Parameters { return c.local }

func (c *channel) Connect(ctx context.Context, remote datachannel.Parameters, role datachannel.Role) error {
	e := c.driver.endpoint
	e.Do(func(time.Time) {
		if ctx.Err() == nil {
			c.remote = remote
			c.driver.byUfrag[c.local.Ufrag] = c
		}
	})
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	e.Go(func() { c.sendChecks(ctx) })
	return c.Channel.Connect(ctx, c.certificate, remote.Fingerprint, role)
}

// sendChecks checks the offered candidates until DTLS starts or ctx ends. That finds a path where the
// browser's checks cannot, because the local NAT maps each destination to another port.
func (c *channel) sendChecks(ctx context.Context) {
	e := c.driver.endpoint
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(checkInterval):
		}
		e.Do(func(time.Time) {
			if ctx.Err() != nil || c.route.Load() != nil {
				return
			}
			for _, address := range c.remote.Candidates {
				c.sendCheck(acceptor.FiveTuple{Conn: e.Sockets().Main(), Remote: address})
			}
		})
	}
}

// sendCheck sends a check to to.Remote, unless that is validated or would exceed maxCandidates.
func (c *channel) sendCheck(to acceptor.FiveTuple) {
	target := c.candidates[to.Remote]
	if target == nil && len(c.candidates) < maxCandidates {
		target = &candidate{c, to.Remote, native.BuildCheck(c.local, c.remote)}
		c.candidates[to.Remote] = target
		c.driver.byTransaction[native.TransactionOf(target.check)] = target
	}
	if target != nil && c.driver.byAddress[to.Remote] != target {
		c.driver.endpoint.Sockets().SendTo(to, target.check)
	}
}

// handleCheck answers check, and reports whether it is authentic. The triggered check precedes
// the response, so that its answer arrives before the browser's first DTLS packet.
func (c *channel) handleCheck(from acceptor.FiveTuple, check native.Check) bool {
	response, ok := check.BuildResponse(c.local.Password, from.Remote)
	if ok {
		c.sendCheck(from)
		c.driver.endpoint.Sockets().SendTo(from, response)
	}
	return ok
}

func (c *channel) handleDTLS(from acceptor.FiveTuple, packet []byte) {
	if route := c.route.Load(); route == nil || *route != from {
		c.route.Store(new(from))
	}
	c.Deliver(packet)
}

// sendDTLS writes to the socket at once and takes no lock, because pion's goroutines call it.
func (c *channel) sendDTLS(packet []byte) {
	if route := c.route.Load(); route != nil {
		route.Conn.Write([]socket.Packet{{Data: packet, Remote: route.Remote, Local: route.Local}})
	}
}

func (c *channel) FindRemoteAddr(context.Context) netip.AddrPort { return c.route.Load().Remote }

func (c *channel) Close() error {
	c.driver.endpoint.Do(func(time.Time) { c.driver.removeChannel(c) })
	return c.Channel.Close()
}
