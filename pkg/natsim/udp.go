package natsim

import (
	"cmp"
	"net"
	"net/netip"
	"sync"
	"syscall"

	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
)

const (
	maxUDPPayload = 65507
	// maxReceiveQueue is the number of unread packets that a socket holds. Further packets are dropped.
	maxReceiveQueue = 4096
)

type (
	// A Conn is a UDP socket. It reads and writes packets in batches.
	Conn = socket.Conn
	// A Packet is one datagram of a batch. A read fills Data up to its capacity.
	Packet = socket.Packet
)

// ListenUDP opens a socket at local. An unspecified address binds both families, and port 0 selects a
// random free port. The socket holds up to 4,096 unread packets and drops further ones. A packet for
// the subnet's broadcast address is delivered to every host at the site.
func (h *Host) ListenUDP(local netip.AddrPort) (Conn, error) {
	h.net.mu.Lock()
	defer h.net.mu.Unlock()
	c := &udpConn{host: h}
	c.readable.L = &h.net.mu
	var err error
	c.local, err = h.udp.bindSocket(h, local, c)
	if err != nil {
		return nil, &net.OpError{Op: "listen", Net: "udp", Addr: net.UDPAddrFromAddrPort(local), Err: err}
	}
	return c, nil
}

type udpConn struct {
	host     *Host
	local    netip.AddrPort
	received packetQueue
	readable sync.Cond
	closed   bool
	// isInvalid is set by [Host.InvalidateSockets].
	isInvalid bool
}

func (h *Host) deliverPacket(p *packet) bool {
	c, ok := h.udp.findSocket(p.to)
	if !ok || c.received.length >= maxReceiveQueue {
		return false
	}
	c.received.push(p)
	c.readable.Signal()
	return true
}

func (c *udpConn) Read(batch []Packet) (int, error) {
	n := c.host.net
	n.mu.Lock()
	defer n.mu.Unlock()
	for c.received.length == 0 && !c.closed && !c.isInvalid {
		c.readable.Wait()
	}
	if c.closed {
		return 0, net.ErrClosed
	}
	if c.isInvalid {
		return 0, &net.OpError{Op: "read", Net: "udp", Err: syscall.ENOTCONN}
	}
	count := min(len(batch), c.received.length)
	for i := range count {
		p, buffer := c.received.pop(), batch[i].Data[:cap(batch[i].Data)]
		batch[i] = Packet{Data: buffer[:copy(buffer, p.data)], Remote: p.from, Local: p.to.Addr()}
		n.freePackets.push(p)
	}
	return count, nil
}

func (c *udpConn) Write(batch []Packet) (first error) {
	n := c.host.net
	n.mu.Lock()
	defer n.mu.Unlock()
	if c.closed {
		return net.ErrClosed
	}
	if c.isInvalid {
		return &net.OpError{Op: "write", Net: "udp", Err: syscall.EPIPE}
	}
	for _, p := range batch {
		d, err := c.buildDatagram(p)
		if err != nil {
			if first == nil {
				first = &net.OpError{Op: "write", Net: "udp", Addr: net.UDPAddrFromAddrPort(p.Remote), Err: err}
			}
			continue
		}
		n.taps.queueDatagram(d)
		n.sendDatagram(d)
	}
	n.reportToTaps()
	return first
}

func (c *udpConn) buildDatagram(p Packet) (Datagram, error) {
	to := unmapAddrPort(p.Remote)
	switch {
	case len(p.Data) > maxUDPPayload:
		return Datagram{}, syscall.EMSGSIZE
	case to.Port() == 0:
		return Datagram{}, syscall.EINVAL
	}
	from, err := c.host.selectSourceAddress(cmp.Or(tableKey(p.Local.Unmap()), c.local.Addr()), to.Addr())
	return Datagram{c.host, netip.AddrPortFrom(from, c.local.Port()), to, p.TTL, p.Data}, err
}

func (n *Internet) sendDatagram(d Datagram) {
	site := d.Host.site
	n.runStep(n.newPacket(routingState{
		from: d.From, to: d.To, ttl: cmp.Or(int(d.TTL), defaultTTL),
		sender: d.Host, origin: site,
		step: (*Site).routeFromHost, site: site,
	}, d.Data, n.now()))
}

func (c *udpConn) LocalAddr() netip.AddrPort { return c.local }

func (c *udpConn) Close() error {
	c.host.net.mu.Lock()
	defer c.host.net.mu.Unlock()
	if c.closed {
		return net.ErrClosed
	}
	c.closeLocked()
	return nil
}

func (c *udpConn) closeLocked() {
	c.closed, c.received = true, packetQueue{}
	c.host.udp.unbindSocket(c.local)
	c.readable.Broadcast()
}
