package natsim

import (
	"context"
	"iter"
	"net"
	"net/netip"
	"sync"
	"syscall"
	"time"
)

// These are Linux's defaults.
const (
	synInterval = time.Second
	dialTimeout = 127 * time.Second
	backlog     = 4096
)

// ListenTCP listens for streams. Addresses work as in [Host.ListenUDP].
func (h *Host) ListenTCP(local netip.AddrPort) (net.Listener, error) {
	h.net.mu.Lock()
	defer h.net.mu.Unlock()
	l := &listener{host: h}
	l.ready.L = &h.net.mu
	var err error
	l.local, err = h.listeners.bindSocket(h, local, l)
	if err != nil {
		return nil, &net.OpError{Op: "listen", Net: "tcp", Addr: net.TCPAddrFromAddrPort(local), Err: err}
	}
	return l, nil
}

type listener struct {
	host    *Host
	local   netip.AddrPort
	waiting []*stream
	ready   sync.Cond
	closed  bool
}

func (l *listener) Accept() (net.Conn, error) {
	l.host.net.mu.Lock()
	defer l.host.net.mu.Unlock()
	for len(l.waiting) == 0 && !l.closed {
		l.ready.Wait()
	}
	if l.closed {
		return nil, &net.OpError{Op: "accept", Net: "tcp", Addr: l.Addr(), Err: net.ErrClosed}
	}
	s := l.waiting[0]
	l.waiting = l.waiting[1:]
	return s, nil
}

func (l *listener) Addr() net.Addr { return net.TCPAddrFromAddrPort(l.local) }

func (l *listener) Close() error {
	l.host.net.mu.Lock()
	defer l.host.net.mu.Unlock()
	if l.closed {
		return net.ErrClosed
	}
	l.closeLocked()
	return nil
}

func (l *listener) closeLocked() {
	for _, s := range l.waiting {
		s.closeLocked()
	}
	l.closed, l.waiting = true, nil
	l.host.listeners.unbindSocket(l.local)
	l.ready.Broadcast()
}

// DialTCP connects to remote, or is refused, in one round trip. If a NAT, firewall or partition blocks
// the path, it retries every second and times out after 127 s. No NAT passes an inbound connection.
//
// Each direction of a stream buffers 256 KiB, in flight or unread. Write blocks when the buffer is
// full.
func (h *Host) DialTCP(ctx context.Context, remote netip.AddrPort) (net.Conn, error) {
	h.net.mu.Lock()
	defer h.net.mu.Unlock()
	s, err := h.dialLocked(ctx, unmapAddrPort(remote))
	if err != nil {
		return nil, &net.OpError{Op: "dial", Net: "tcp", Addr: net.TCPAddrFromAddrPort(remote), Err: err}
	}
	return s, nil
}

func (h *Host) dialLocked(ctx context.Context, remote netip.AddrPort) (*stream, error) {
	source, err := h.selectSourceAddress(netip.Addr{}, remote.Addr())
	if err != nil {
		return nil, err
	}
	h.dials++
	local := netip.AddrPortFrom(source, ephemeralPort(h.dials))
	for dialDeadline := h.net.now() + dialTimeout; h.net.now() < dialDeadline; {
		path := h.findPath(local, remote)
		answered := path != nil && !path.isPartitioned() && !path.drawLoss(h) && !path.drawLoss(h)
		wait := synInterval
		if answered {
			wait = 2 * path.oneWayDelay()
		}
		if err := h.net.sleepUnlocked(ctx, wait); err != nil {
			return nil, err
		}
		if !h.ownsAddress(source) {
			return nil, syscall.ECONNABORTED
		}
		if !answered || !path.server.ownsAddress(remote.Addr()) {
			continue
		}
		l, ok := path.server.listeners.findSocket(remote)
		if !ok {
			return nil, syscall.ECONNREFUSED
		}
		if len(l.waiting) < backlog {
			near, far := newStreams(path, local, remote)
			l.waiting = append(l.waiting, far)
			l.ready.Signal()
			return near, nil
		}
	}
	return nil, syscall.ETIMEDOUT
}

// sleepUnlocked waits for d with n.mu released. It returns an error if ctx ends or n is closed.
func (n *Internet) sleepUnlocked(ctx context.Context, d time.Duration) error {
	n.runUnlocked(func() {
		select {
		case <-time.After(d):
		case <-ctx.Done():
		case <-n.closed:
		}
	})
	if n.isClosed() {
		return net.ErrClosed
	}
	return ctx.Err()
}

// A streamPath is the route between a stream's ends.
type streamPath struct {
	client, server   *Host
	from, to         *Site
	borders          []*Site        // the sites that it leaves or enters
	translatedSource netip.AddrPort // the client's address at the server
}

// findPath returns the route from local to remote, or nil if a SYN would be dropped.
func (h *Host) findPath(local, remote netip.AddrPort) *streamPath {
	dest, port, site := remote.Addr(), TCP(remote.Port()), h.site
	path := &streamPath{client: h, server: h, from: site, to: site, translatedSource: local}
	if h.ownsAddress(dest) {
		return path
	}
	if site.isolatesHosts() && site.hosts[dest] != nil {
		return nil
	}
	for ; !site.isLocalDestination(dest); site = site.parent {
		if !site.firewall.outbound.allowsPort(port) {
			return nil
		}
		if site.translatesAddress(dest) {
			path.translatedSource = site.routers[0].allocateStreamSource()
		}
		path.borders = append(path.borders, site)
	}
	for site.hosts[dest] == nil {
		site = site.children[dest]
		if site == nil || site.translatesAddress(dest) || !site.isOpen(dest, port) {
			return nil
		}
		path.borders = append(path.borders, site)
	}
	path.server, path.to = site.hosts[dest], site
	return path
}

func (p *streamPath) isPartitioned() bool {
	return p.from.net.isPartitioned(p.from, p.to) || p.from.net.isPartitioned(p.to, p.from)
}

// conditionsFrom yields the conditions of each link that a segment from sender crosses.
func (p *streamPath) conditionsFrom(sender *Host) iter.Seq[Conditions] {
	return func(yield func(Conditions) bool) {
		from, to := p.from, p.to
		if sender != p.client {
			from, to = to, from
		}
		if !yield(from.links[to].effectiveConditions(from.net.coreConditions())) {
			return
		}
		for _, s := range p.borders {
			direction := s.down
			if from.isWithin(s) {
				direction = s.up
			}
			if !yield(direction.effectiveConditions(s.conditions)) {
				return
			}
		}
	}
}

// oneWayDelay returns the mean of the path's delays in both directions.
func (p *streamPath) oneWayDelay() time.Duration {
	switch {
	case p.client == p.server:
		return loopbackDelay
	case p.from == p.to:
		return lanDelay
	}
	var roundTrip time.Duration
	for _, sender := range [...]*Host{p.client, p.server} {
		for c := range p.conditionsFrom(sender) {
			roundTrip += c.Delay
		}
	}
	return roundTrip / 2
}

// transmissionTime returns how long size bytes from sender occupy the path's slowest link.
func (p *streamPath) transmissionTime(sender *Host, size int) (longest time.Duration) {
	if p.from == p.to {
		return 0
	}
	for c := range p.conditionsFrom(sender) {
		longest = max(longest, c.transmissionTime(size))
	}
	return longest
}

// drawLoss randomly decides whether one transmission from sender is lost.
func (p *streamPath) drawLoss(sender *Host) bool {
	if p.from == p.to {
		return false
	}
	for c := range p.conditionsFrom(sender) {
		if drawEvent(sender.rand, c.Loss) {
			return true
		}
	}
	return false
}
