package relay

import (
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/netip"
	"time"

	"github.com/pion/logging"
	"github.com/pion/stun/v4"
	"github.com/pion/turn/v5"
)

// RFC 8656's lifetimes (§3.2, §9, §12). allocationLifetime is also the maximum granted, so that a
// crashed client's resources are freed soon.
const (
	allocationLifetime = 10 * time.Minute
	permissionLifetime = 5 * time.Minute
	channelLifetime    = 10 * time.Minute
)

// pionKey signs requests for pion, which requires MESSAGE-INTEGRITY. It provides no security: only
// authenticated requests reach pion.
var pionKey = stun.NewShortTermIntegrity(realm)

// A pionAdapter connects the control plane to pion/turn, as both the socket that pion serves and
// its relay address generator. pion reads a request, handles it and writes the response on one
// goroutine, so every call concerns the request in current.
type pionAdapter struct {
	noDeadlines
	*controlPlane

	current *request
	nonce   stun.Nonce // the last that pion issued
	// retryPending makes the next ReadFrom return current again, because pion found its nonce
	// stale. retried limits that to once per request.
	retryPending, retried bool
}

func startPion(c *controlPlane) error {
	p := &pionAdapter{controlPlane: c}
	// pion's server needs no Close: it stops when ReadFrom fails.
	_, err := turn.NewServer(turn.ServerConfig{
		PacketConnConfigs: []turn.PacketConnConfig{{PacketConn: p, RelayAddressGenerator: p}},
		Realm:             realm,
		AuthHandler:       func(*turn.RequestAttributes) (string, []byte, bool) { return "", pionKey, true },
		EventHandler:      c.newRouteEventHandler(),
		// pion would log a line for each invalid request.
		LoggerFactory:      &logging.DefaultLoggerFactory{Writer: io.Discard, DefaultLogLevel: logging.LogLevelDisabled},
		AllocationLifetime: allocationLifetime,
		PermissionTimeout:  permissionLifetime,
		ChannelBindTimeout: channelLifetime,
		InboundMTU:         2 * readSize, // with room for the added authentication attributes
	})
	return err
}

// ReadFrom copies the next valid request into buffer.
func (p *pionAdapter) ReadFrom(buffer []byte) (int, net.Addr, error) {
	if !p.retryPending {
		if p.current != nil && p.current.ownsAllocation {
			p.table.removeAllocation(p.current.allocation) // pion refused it
		}
		p.current = p.nextValidRequest()
		if p.current == nil {
			return 0, nil, net.ErrClosed
		}
	}
	p.retryPending, p.retried = false, p.retryPending
	return copy(buffer, p.rewriteRequest(&p.current.message)), net.UDPAddrFromAddrPort(p.current.client.remote), nil
}

// rewriteRequest returns m signed for pion, without the attributes that the control plane has
// handled and without a LIFETIME that cannot be granted.
func (p *pionAdapter) rewriteRequest(m *stun.Message) []byte {
	allocate := m.Type.Method == stun.MethodAllocate
	setters := []stun.Setter{m, m.Type}
	for _, attribute := range m.Attributes {
		switch t := attribute.Type; {
		case isAuthAttribute(t), t == stun.AttrEvenPort, t == stun.AttrReservationToken:
		case t == stun.AttrRequestedAddressFamily && allocate:
		case t == stun.AttrLifetime && !isLifetimeGrantable(attribute.Value, allocate):
		default:
			setters = append(setters, attribute)
		}
	}
	return stun.MustBuild(append(setters, stun.NewUsername(""), stun.NewRealm(realm), p.nonce, pionKey)...).Raw
}

// isLifetimeGrantable reports whether the LIFETIME value lifetime can be granted unchanged.
// allocate is true for an Allocate request, in which zero cannot.
func isLifetimeGrantable(lifetime []byte, allocate bool) bool {
	if len(lifetime) != 4 {
		return false
	}
	asked := time.Duration(binary.BigEndian.Uint32(lifetime)) * time.Second
	return asked <= allocationLifetime && (asked > 0 || !allocate)
}

// WriteTo sends pion's response in packet to the client, signed with the client's key.
func (p *pionAdapter) WriteTo(packet []byte, _ net.Addr) (int, error) {
	response := &stun.Message{Raw: packet}
	if err := response.Decode(); err != nil {
		return 0, err
	}
	if p.nonce.GetFrom(response) == nil {
		p.retryPending = !p.retried
		return len(packet), nil
	}
	var failure stun.ErrorCodeAttribute
	_ = failure.GetFrom(response) // A success has no ERROR-CODE, which leaves codeSuccess.
	var attributes []stun.Setter
	for _, attribute := range response.Attributes {
		if !isAuthAttribute(attribute.Type) {
			attributes = append(attributes, attribute)
		}
	}
	if token := p.current.allocation.token; token != "" && response.Contains(stun.AttrXORRelayedAddress) {
		attributes = append(attributes, stun.RawAttribute{Type: stun.AttrReservationToken, Value: []byte(token)})
	}
	p.sendResponse(p.current, failure.Code, attributes)
	return len(packet), nil
}

// LocalAddr returns the handle of the current allocation. pion identifies an allocation by this and
// the client's address, in events too. A unique handle distinguishes an allocation from those of
// the same address on other transports, and from its predecessor, which pion cleans up
// asynchronously.
func (p *pionAdapter) LocalAddr() net.Addr { return p.current.allocation.handle }

// newHandle encodes serial as an address. pion uses its family, which ipv4 selects, as the
// allocation's family.
func newHandle(serial uint64, ipv4 bool) net.Addr {
	ip := make(net.IP, net.IPv6len)
	if ipv4 {
		ip = ip[:net.IPv4len]
	}
	binary.BigEndian.PutUint32(ip, uint32(serial>>16)+1) // never the unspecified address
	return &net.UDPAddr{IP: ip, Port: int(uint16(serial))}
}

func (p *pionAdapter) Close() error    { return nil }
func (p *pionAdapter) Validate() error { return nil }

// AllocatePacketConn transfers the allocation that the current request created to pion.
func (p *pionAdapter) AllocatePacketConn(turn.AllocateListenerConfig) (net.PacketConn, net.Addr, error) {
	r := p.current
	if !r.ownsAllocation {
		return nil, nil, errors.New("the allocation has just expired")
	}
	r.ownsAllocation = false
	port := &relayedPort{table: p.table, allocation: r.allocation}
	return port, port.LocalAddr(), nil
}

// AllocateListener refuses to relay TCP (RFC 6062).
func (p *pionAdapter) AllocateListener(turn.AllocateListenerConfig) (net.Listener, net.Addr, error) {
	return nil, nil, errors.ErrUnsupported
}

// AllocateConn refuses to relay TCP (RFC 6062).
func (p *pionAdapter) AllocateConn(turn.AllocateConnConfig) (net.Conn, error) {
	return nil, errors.ErrUnsupported
}

// newRouteEventHandler returns callbacks that copy pion's permissions and channels into the table.
// pion calls them from any goroutine, before it responds to the request.
func (c *controlPlane) newRouteEventHandler() turn.EventHandler {
	return turn.EventHandler{
		OnPermissionCreated: func(_, handle net.Addr, _, _, _ string, _ net.Addr, ip net.IP) {
			c.table.editRoutes(handle, func(a *allocation) { a.permissions.set(toAddr(ip), c.scopeForPeer(a, toAddr(ip))) })
		},
		OnPermissionDeleted: func(_, handle net.Addr, _, _, _ string, _ net.Addr, ip net.IP) {
			c.table.editRoutes(handle, func(a *allocation) { a.permissions.remove(toAddr(ip)) })
		},
		OnChannelCreated: func(_, handle net.Addr, _, _, _ string, _, address net.Addr, channel uint16) {
			udp := address.(*net.UDPAddr)
			peer := netip.AddrPortFrom(toAddr(udp.IP), uint16(udp.Port))
			c.table.editRoutes(handle, func(a *allocation) {
				a.peers.set(channel, peer)
				a.channels.set(peer, channel)
			})
		},
		OnChannelDeleted: func(_, handle net.Addr, _, _, _ string, _, _ net.Addr, channel uint16) {
			c.table.editRoutes(handle, func(a *allocation) {
				peer, _ := a.peers.get(channel)
				a.channels.remove(peer)
				a.peers.remove(channel)
			})
		},
	}
}

func toAddr(ip net.IP) netip.Addr {
	addr, _ := netip.AddrFromSlice(ip)
	return addr.Unmap()
}

// A relayedPort is the placeholder that pion holds as an allocation's socket. pion ends the
// allocation by closing it; the relay ends it by failing ReadFrom.
type relayedPort struct {
	noDeadlines
	table      *allocationTable
	allocation *allocation
}

// ReadFrom blocks until the allocation ends, and never returns a packet.
func (p *relayedPort) ReadFrom([]byte) (int, net.Addr, error) {
	<-p.allocation.ended
	return 0, nil, net.ErrClosed
}

func (p *relayedPort) WriteTo([]byte, net.Addr) (int, error) { return 0, errors.ErrUnsupported }

func (p *relayedPort) LocalAddr() net.Addr { return net.UDPAddrFromAddrPort(p.allocation.relayed) }

func (p *relayedPort) Close() error {
	p.table.removeAllocation(p.allocation)
	return nil
}

// noDeadlines completes a [net.PacketConn]. pion sets none.
type noDeadlines struct{}

func (noDeadlines) SetDeadline(time.Time) error      { return errors.ErrUnsupported }
func (noDeadlines) SetReadDeadline(time.Time) error  { return errors.ErrUnsupported }
func (noDeadlines) SetWriteDeadline(time.Time) error { return errors.ErrUnsupported }
