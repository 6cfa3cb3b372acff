//go:build linux

package main

import (
	"fmt"
	"net/netip"
	"strconv"
	"time"
	"unsafe"

	pionturn "github.com/pion/turn/v5"
	"golang.org/x/sys/unix"

	"github.com/punchthrough-net/punchthrough/bench/internal/measure"
	"github.com/punchthrough-net/punchthrough/internal/client/turn"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/server/relay"
)

const (
	burst, burstsPerTurn = 64, 128
	setupTimeout         = 10 * time.Second
)

// A blockingSocket bypasses the runtime's poller, which would add its own cost.
type blockingSocket struct {
	fd      int
	address netip.AddrPort
	name    unix.Sockaddr
}

func toSockaddr(address netip.AddrPort) unix.Sockaddr {
	return &unix.SockaddrInet4{Addr: address.Addr().As4(), Port: int(address.Port())}
}

func newBlockingSocket(ip netip.Addr) *blockingSocket {
	e := &blockingSocket{fd: measure.Must(unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0))}
	measure.Check(unix.Bind(e.fd, toSockaddr(netip.AddrPortFrom(ip, 0))))
	measure.Check(unix.SetsockoptTimeval(e.fd, unix.SOL_SOCKET, unix.SO_RCVTIMEO, new(unix.NsecToTimeval(200e6))))
	e.name = measure.Must(unix.Getsockname(e.fd))
	e.address = netip.AddrPortFrom(ip, uint16(e.name.(*unix.SockaddrInet4).Port))
	return e
}

var receiveBuffer [2048]byte

// receivePacket returns nil after a timeout or a signal. It uses a raw system call, since the
// scheduler would otherwise start another thread.
func (e *blockingSocket) receivePacket() []byte {
	n, _, errno := unix.RawSyscall(unix.SYS_READ, uintptr(e.fd), uintptr(unsafe.Pointer(&receiveBuffer)), uintptr(len(receiveBuffer)))
	if errno != 0 {
		return nil
	}
	return receiveBuffer[:n]
}

type client struct {
	*blockingSocket
	turn    *turn.Client
	partner *blockingSocket
	channel uint16
}

// A load is one server's clients, each at an address of its own, and external peers.
type load struct {
	server  *server
	name    unix.Sockaddr // the server's
	clients []*client
	peers   []*blockingSocket
}

func newLoad(s *server, flows int) *load {
	l := &load{server: s, name: toSockaddr(s.address)}
	for i := range flows {
		l.clients = append(l.clients, &client{blockingSocket: newBlockingSocket(netip.AddrFrom4([4]byte{127, 1, byte(i / 250), byte(1 + i%250)}))})
	}
	for range burst {
		l.peers = append(l.peers, newBlockingSocket(peerIP))
	}
	request := turn.NewBinding().Request()
	for deadline := time.Now().Add(setupTimeout); l.clients[0].receivePacket() == nil; {
		if time.Now().After(deadline) {
			measure.Check(fmt.Errorf("%s does not answer", s.name))
		}
		measure.Check(unix.Sendto(l.clients[0].fd, request, 0, l.name))
	}
	return l
}

func (l *load) closeSockets() {
	for _, c := range l.clients {
		unix.Close(c.fd)
	}
	for _, peer := range l.peers {
		unix.Close(peer.fd)
	}
}

// createAllocations gives each client an allocation, and a channel to another client or
// to an external peer. No two packets of a burst share a socket.
func (l *load) createAllocations(players bool) {
	for i, c := range l.clients {
		username, password, err := pionturn.GenerateLongTermTURNRESTCredentials(secret, strconv.Itoa(i), time.Hour)
		measure.Check(err)
		if players {
			username, password = relay.PlayerCredentials(secret, "bench", strconv.Itoa(i), time.Now().Add(time.Hour))
		}
		c.turn = turn.New(turn.Credentials{Username: username, Password: password})
		l.waitUntil(c, func() bool { return c.turn.RelayedAddress().IsValid() })
	}
	for i, c := range l.clients {
		c.partner = l.peers[i%burst]
		peer := c.partner.address
		if players {
			other := l.clients[(i+len(l.clients)/2)%len(l.clients)]
			c.partner, peer = other.blockingSocket, other.turn.RelayedAddress()
		}
		c.turn.Bind(peer)
		l.waitUntil(c, func() (bound bool) { c.channel, bound = c.turn.Channel(peer); return bound })
	}
	for _, c := range l.clients {
		for _, _, err := unix.Recvfrom(c.fd, receiveBuffer[:], unix.MSG_DONTWAIT); err == nil; { // responses to retransmissions
			_, _, err = unix.Recvfrom(c.fd, receiveBuffer[:], unix.MSG_DONTWAIT)
		}
	}
}

func (l *load) waitUntil(c *client, done func() bool) {
	for deadline := time.Now().Add(setupTimeout); !done(); c.turn.Receive(time.Now(), c.receivePacket()) {
		if time.Now().After(deadline) {
			measure.Check(fmt.Errorf("%s grants no allocation or channel (%w)", l.server.name, c.turn.Err()))
		}
		for packet := c.turn.Pack(time.Now(), nil); packet != nil; packet = c.turn.Pack(time.Now(), nil) {
			measure.Check(unix.Sendto(c.fd, packet, 0, l.name))
		}
	}
}

// A trip is one packet with its route.
type trip struct {
	from, to *blockingSocket
	via      unix.Sockaddr
	packet   []byte
	least    int // bytes that must arrive
}

func (l *load) planData(size int) (trips []trip) {
	// Every client has the same first channel, so one packet serves.
	packet := append(wire.AppendChannelHeader(nil, l.clients[0].channel, size), make([]byte, size)...)
	for _, c := range l.clients {
		trips = append(trips, trip{c.blockingSocket, c.partner, l.name, packet, size})
	}
	return trips
}

// planBindings returns Binding requests from the clients' addresses, which therefore match their
// allocations.
func (l *load) planBindings() (trips []trip) {
	for _, c := range l.clients {
		request := turn.NewBinding().Request()
		trips = append(trips, trip{c.blockingSocket, c.blockingSocket, l.name, request, len(request)})
	}
	return trips
}

// withoutServer returns the same trips with no server between.
func withoutServer(trips []trip) (bare []trip) {
	for _, t := range trips {
		t.via = t.to.name
		bare = append(bare, t)
	}
	return bare
}

func (t *trip) sendPacket() { measure.Check(unix.Sendto(t.from.fd, t.packet, 0, t.via)) }

func (t *trip) waitForPacket() {
	const tries = 500 // of 10 ms at least
	packet := t.to.receivePacket()
	for try := 0; packet == nil && try < tries; try++ {
		packet = t.to.receivePacket()
	}
	if len(packet) < t.least {
		measure.Check(fmt.Errorf("a packet from %v to %v was lost or cut", t.from.address, t.to.address))
	}
}

// measureCost returns the CPU time per trip of this process and the server together, since loopback
// charges a receiver's work to the sender.
func (l *load) measureCost(trips []trip) time.Duration {
	used := func() time.Duration {
		return measure.CPUTime(measure.Self) + measure.CPUTime(l.server.process.Process.Pid)
	}
	before := used()
	for first := 0; first < burst*burstsPerTurn; first += burst {
		for i := range burst {
			trips[(first+i)%len(trips)].sendPacket()
		}
		for i := range burst {
			trips[(first+i)%len(trips)].waitForPacket()
		}
	}
	return (used() - before) / (burst * burstsPerTurn)
}

// measureDelays returns how many microseconds each trip takes alone.
func measureDelays(trips []trip) (took []float64) {
	for _, t := range trips {
		start := time.Now()
		t.sendPacket()
		t.waitForPacket()
		took = append(took, measure.Microseconds(time.Since(start)))
	}
	return took
}
