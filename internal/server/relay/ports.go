package relay

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"sync/atomic"

	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
)

// maxPortAttempts bounds a search past ports that are odd or bound by other programs. Half of all
// attempts find an even port.
const maxPortAttempts = 32

var errNoPort = errors.New("no port of the range is free")

// A PortRange includes both ends. With the zero value the operating system chooses ports.
type PortRange struct{ First, Last uint16 }

// A peerPort is the socket on which an allocation exchanges packets with peers that are not
// allocations.
type peerPort struct {
	socket.PacketWriter
	inUse *atomic.Bool // its flag in the portAllocator; nil without a port range

	allocation *allocation // nil while reserved; guarded by the table's lock
}

// close closes the socket and frees its port. It does nothing if p is nil, as it is for players.
func (p *peerPort) close() {
	if p == nil {
		return
	}
	p.Close()
	if p.inUse != nil {
		p.inUse.Store(false)
	}
}

// A portAllocator opens the sockets of allocations. Only the control plane opens them.
type portAllocator struct {
	pool  socket.Pool[*peerPort]
	first int
	inUse []atomic.Bool // for each port of the range; nil without one
}

func newPortAllocator(config Config, table *allocationTable) (*portAllocator, error) {
	p := &portAllocator{first: int(config.Ports.First)}
	if r := config.Ports; r != (PortRange{}) {
		if r.First == 0 || r.Last < r.First {
			return nil, fmt.Errorf("%d-%d is not a range of ports", r.First, r.Last)
		}
		p.inUse = make([]atomic.Bool, int(r.Last)-p.first+1)
	}
	var err error
	// The extra byte detects an oversized packet.
	p.pool, err = socket.NewPool(config.Network, maxPayload+1, table.newPeerReceiver)
	return p, err
}

// listenOnFreePort opens any free port of the range at address.
func (p *portAllocator) listenOnFreePort(address bindAddress) (port reservation, err error) {
	if p.inUse == nil {
		return p.listenOnPort(address, 0)
	}
	err = errNoPort
	start, attempts := rand.N(len(p.inUse)), 0 // random, as RFC 8656 §7.2 advises
	for i := 0; i < len(p.inUse) && err != nil && attempts < maxPortAttempts; i++ {
		if index := (start + i) % len(p.inUse); !p.inUse[index].Load() {
			port, err = p.listenOnPort(address, uint16(p.first+index))
			attempts++
		}
	}
	return port, err
}

// listenOnPort opens the port number at address. Zero lets the operating system choose.
func (p *portAllocator) listenOnPort(address bindAddress, number uint16) (_ reservation, err error) {
	port := new(peerPort)
	if p.inUse != nil {
		index := int(number) - p.first
		if index < 0 || index >= len(p.inUse) || p.inUse[index].Load() {
			return reservation{}, errNoPort
		}
		port.inUse = &p.inUse[index]
	}
	port.PacketWriter, err = p.pool.Listen(netip.AddrPortFrom(address.bound, number), port)
	if err != nil {
		return reservation{}, err
	}
	if port.inUse != nil {
		port.inUse.Store(true)
	}
	return reservation{netip.AddrPortFrom(address.advertised, port.LocalAddr().Port()), port}, nil
}

// listenOnEvenPort opens an even port at address and, if pair is true, the next port too.
func (p *portAllocator) listenOnEvenPort(address bindAddress, pair bool) (even, next reservation, err error) {
	for range maxPortAttempts {
		even, err = p.listenOnFreePort(address)
		if err != nil {
			return reservation{}, reservation{}, err
		}
		if number := even.relayed.Port(); number%2 == 0 {
			if !pair {
				return even, reservation{}, nil
			}
			next, err = p.listenOnPort(address, number+1)
			if err == nil {
				return even, next, nil
			}
		}
		even.socket.close()
	}
	return reservation{}, reservation{}, fmt.Errorf("no free even port in %d attempts", maxPortAttempts)
}
