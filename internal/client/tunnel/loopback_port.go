package tunnel

import (
	"fmt"
	"net/netip"
	"sync"
)

// A loopbackPort is the port of 127.0.0.1 at which a member's game reaches each host in turn. Its
// sockets are new for each connection, so that no datagram for one host waits in them for the next.
// It is safe for concurrent use.
type loopbackPort struct {
	// excludedNumber is never chosen.
	excludedNumber uint16

	mu sync.Mutex
	// number is 0 until the first bind.
	number uint16
	// holder has the sockets at number. It may be nil.
	holder *LocalPorts
}

// bindSockets closes the previous sockets, and returns new ones for ports, which all have one
// number. They have the previous address, or a new one if that is no longer free.
func (p *loopbackPort) bindSockets(ports []Port) (local *LocalPorts, bound map[Port]*binding, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closeHolder()
	number := p.number
	for range maxRelocationAttempts {
		local, bound, err = bindAtNumber(number, ports)
		if err == nil && bound[ports[0]].address.Port() == p.excludedNumber {
			local.Close()
		} else if err == nil {
			p.holder, p.number = local, bound[ports[0]].address.Port()
			return local, bound, nil
		}
		number = 0
	}
	return nil, nil, fmt.Errorf("listen on %v: %w", ipv4Loopback, err)
}

// bindAtNumber binds ports at the port of 127.0.0.1 with number, or at a free one if that is 0.
func bindAtNumber(number uint16, ports []Port) (*LocalPorts, map[Port]*binding, error) {
	local, err := ListenAt(netip.AddrPortFrom(ipv4Loopback, number))
	if err != nil {
		return nil, nil, err
	}
	local.isPinned = true
	bound, err := local.bindPorts(ports)
	if err != nil {
		local.Close()
	}
	return local, bound, err
}

// reserveNumber replaces ended, unless that has already been replaced, by a UDP socket that is
// never read. No other program then gets the port, or what the game still sends to it.
func (p *loopbackPort) reserveNumber(ended *LocalPorts) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.holder == ended {
		p.closeHolder()
		p.holder, _ = ListenAt(netip.AddrPortFrom(ipv4Loopback, p.number)) // bindSockets replaces a port that is in use
	}
}

// closeSockets closes the present sockets.
func (p *loopbackPort) closeSockets() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closeHolder()
}

func (p *loopbackPort) closeHolder() {
	if p.holder != nil {
		p.holder.Close()
		p.holder = nil
	}
}

// FindFreeAddress returns an address of 127.0.0.1 whose port is free for both UDP and TCP.
func FindFreeAddress() (netip.AddrPort, error) {
	var port loopbackPort
	defer port.closeSockets()
	_, _, err := port.bindSockets([]Port{{UDP, firstUnprivilegedPort}, {TCP, firstUnprivilegedPort}})
	return netip.AddrPortFrom(ipv4Loopback, port.number), err
}
