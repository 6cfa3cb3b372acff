package tunnel

import (
	"cmp"
	"fmt"
	"math"
	"net"
	"net/netip"
	"slices"
	"sync"
)

const (
	// firstUnprivilegedPort is the lowest port that a host can make a joiner listen on. A lower one
	// is moved up by privilegedPortOffset.
	firstUnprivilegedPort = 1024
	privilegedPortOffset  = 10000
	// maxRelocationAttempts is how many other positions are tried for ports that are in use.
	maxRelocationAttempts = 32
)

// A LocalPort says at which address a joiner listens for a port of the host.
type LocalPort struct {
	Port
	Address netip.AddrPort
}

// LocalPorts owns a joiner's listening sockets. It binds the primary port for UDP before the join,
// so that early datagrams wait there, and the others when the host has named them.
type LocalPorts struct {
	address netip.Addr
	// primaryPort is the host's primary port as far as it is known before the join, or 0.
	primaryPort uint16
	// isShifted says that all ports move by the distance from the host's primary port to early, and
	// isPinned that early cannot be replaced.
	isShifted, isPinned bool
	early               *binding // may be nil

	mu       sync.Mutex
	bindings []*binding
	isClosed bool
}

// ListenForPort returns sockets on the loopback interface that prefer the host's own port numbers.
// primaryPort is the port of the invite, which the player has seen, so only a failed bind moves it.
func ListenForPort(primaryPort uint16) *LocalPorts {
	l := &LocalPorts{address: ipv4Loopback, primaryPort: primaryPort}
	if primaryPort >= firstUnprivilegedPort {
		l.early, _ = bindPort(UDP, netip.AddrPortFrom(ipv4Loopback, primaryPort)) // bindPorts relocates a port that is in use
	}
	return l
}

// ListenAt returns sockets that have the host's primary port at address, whose port may be 0.
func ListenAt(address netip.AddrPort) (*LocalPorts, error) {
	early, err := bindPort(UDP, address)
	if err != nil {
		return nil, err
	}
	return &LocalPorts{address: address.Addr(), isShifted: true, isPinned: address.Port() != 0, early: early}, nil
}

// AdoptSocket returns sockets that have udp for the host's primary port, and the others on the loopback interface.
func AdoptSocket(udp *net.UDPConn) (*LocalPorts, error) {
	early := &binding{}
	var err error
	early.address, err = early.adoptSocket(udp)
	return &LocalPorts{address: ipv4Loopback, isShifted: true, isPinned: true, early: early}, err
}

// Close closes every socket. It is safe to call at any time, and more than once.
func (l *LocalPorts) Close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.isClosed = true
	if l.early != nil {
		l.early.closeSockets()
	}
	for _, b := range l.bindings {
		b.closeSockets()
	}
}

// bindPorts returns a binding for each of ports, whose first is the primary port. Consecutive
// numbers stay consecutive, and the same number stays the same for both protocols, because games
// derive one port from another. It may be called again, and then keeps the first call's primary port.
func (l *LocalPorts) bindPorts(ports []Port) (map[Port]*binding, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.isClosed {
		return nil, net.ErrClosed
	}
	primary, offset := ports[0], 0
	if l.isShifted {
		offset = int(l.early.address.Port()) - int(primary.Number)
	}
	bound := map[Port]*binding{}
	var displaced [][]Port
	for _, group := range groupConsecutivePorts(ports) {
		isPinned := l.isPinned && slices.Contains(group, primary)
		groupOffset := offset
		if !isPinned && int(group[0].Number)+offset < firstUnprivilegedPort {
			groupOffset += privilegedPortOffset
		}
		err := l.bindGroup(bound, group, groupOffset, primary)
		if err != nil && isPinned {
			return nil, err
		} else if err != nil {
			displaced = append(displaced, group)
		}
	}
	// These come last, so that they take no other group's ports.
	for _, group := range displaced {
		if err := l.relocateGroup(bound, group, primary); err != nil {
			return nil, err
		}
	}
	if l.early != nil && bound[primary] != l.early {
		l.early.closeSockets()
	}
	l.early, l.isShifted, l.isPinned = bound[primary], true, true
	return bound, nil
}

// groupConsecutivePorts sorts ports by number, and splits them wherever a number is skipped.
func groupConsecutivePorts(ports []Port) (groups [][]Port) {
	sorted := slices.SortedStableFunc(slices.Values(ports), func(a, b Port) int { return cmp.Compare(a.Number, b.Number) })
	start := 0
	for end := 1; end <= len(sorted); end++ {
		if end == len(sorted) || sorted[end].Number-sorted[end-1].Number > 1 {
			groups, start = append(groups, sorted[start:end]), end
		}
	}
	return groups
}

// bindGroup binds each port of group at its number plus offset, and adds them to bound. If one
// fails, it binds none.
func (l *LocalPorts) bindGroup(bound map[Port]*binding, group []Port, offset int, primary Port) (err error) {
	previousCount := len(l.bindings)
	defer func() {
		if err != nil {
			for _, b := range l.bindings[previousCount:] {
				b.closeSockets()
			}
			l.bindings = l.bindings[:previousCount]
		}
	}()
	for _, port := range group {
		number := int(port.Number) + offset
		isEarlyPort := l.early != nil && number == int(l.early.address.Port())
		isPinned := isEarlyPort && l.isPinned
		switch {
		case isEarlyPort && port == primary && port.Protocol == UDP:
			bound[port] = l.early
			continue
		case number > math.MaxUint16 || number < firstUnprivilegedPort && !isPinned:
			return fmt.Errorf("the host's %v port %d would be local port %d; expected %d to %d", port.Protocol, port.Number, number, firstUnprivilegedPort, math.MaxUint16)
		}
		bind := bindUnusedPort
		if isPinned {
			bind = bindPort
		}
		bound[port], err = bind(port.Protocol, netip.AddrPortFrom(l.address, uint16(number)))
		if err != nil {
			return err
		}
		l.bindings = append(l.bindings, bound[port])
	}
	return nil
}

// relocateGroup binds group starting at a port that the system reports as free.
func (l *LocalPorts) relocateGroup(bound map[Port]*binding, group []Port, primary Port) (err error) {
	for range maxRelocationAttempts {
		var free *binding
		free, err = bindPort(group[0].Protocol, netip.AddrPortFrom(l.address, 0))
		if err != nil {
			return err
		}
		free.closeSockets()
		err = l.bindGroup(bound, group, int(free.address.Port())-int(group[0].Number), primary)
		if err == nil {
			return nil
		}
	}
	return err
}
