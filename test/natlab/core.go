//go:build linux

package natlab

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"net/netip"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/punchthrough-net/punchthrough/internal/testing/testenv"
)

const (
	// Delay is the one-way delay between any two sites.
	Delay = 25 * time.Millisecond
	// coreHops is the amount by which the core decrements a TTL.
	coreHops = 8
	// maxInFlight bounds the packets in the core, and allows over 300,000 a second. Further packets are
	// dropped.
	maxInFlight = 8192
)

// setupMutex is held while a lab creates namespaces or times a join, so that one lab's process starts
// do not distort another's measurements.
var setupMutex sync.Mutex

// A Lab is an isolated network of sites, which exists until its test ends.
type Lab struct {
	t        testing.TB
	inFlight chan delayedPacket

	mu     sync.Mutex
	sites  []*Site
	cuts   map[[2]*Site]bool
	loss   float64
	random *rand.Rand
	// lost counts the packets dropped by SetLoss, and cutDrops those dropped by each Cut.
	lost     int
	cutDrops map[[2]*Site]int

	extraDelays map[[2]*Site]time.Duration

	shedAfter, shed atomic.Int64
}

// A delayedPacket is a packet in the core's delay queue.
type delayedPacket struct {
	packet ipPacket
	to     *Site
	due    time.Time
}

// New returns a lab with no sites.
func New(t testing.TB) *Lab {
	t.Helper()
	testenv.NeedRoot(t)
	for _, program := range []string{"ip", "nft", "conntrack"} {
		testenv.NeedProgram(t, program)
	}
	l := &Lab{t: t, inFlight: make(chan delayedPacket, maxInFlight), cuts: map[[2]*Site]bool{}, cutDrops: map[[2]*Site]int{}}
	l.extraDelays = map[[2]*Site]time.Duration{}
	done := make(chan struct{})
	t.Cleanup(func() { close(done) })
	go l.deliverPackets(done)
	return l
}

// SetLoss drops the fraction share of the packets between any two sites, in each direction. seed
// determines which.
func (l *Lab) SetLoss(share float64, seed uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.loss, l.random = share, rand.New(rand.NewPCG(seed, 0))
}

// LossDropCount counts the packets that [Lab.SetLoss] has dropped.
func (l *Lab) LossDropCount() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.lost
}

// CutDropCount counts the packets that [Lab.Cut] has dropped between two sites.
func (l *Lab) CutDropCount(a, b *Site) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.cutDrops[[2]*Site{a, b}] + l.cutDrops[[2]*Site{b, a}]
}

// SetMaxQueueDelay makes the core drop UDP packets that are overdue by more than late, as an overloaded
// router does. Otherwise an overload sustains itself, since senders retransmit packets that are only
// delayed.
func (l *Lab) SetMaxQueueDelay(late time.Duration) { l.shedAfter.Store(int64(late)) }

// OverloadDropCount counts the packets that [Lab.SetMaxQueueDelay] has dropped.
func (l *Lab) OverloadDropCount() int { return int(l.shed.Load()) }

// Cut silently drops everything between two sites.
func (l *Lab) Cut(a, b *Site) { l.setCut(a, b, true) }

// RemoveCut undoes [Lab.Cut].
func (l *Lab) RemoveCut(a, b *Site) { l.setCut(a, b, false) }

func (l *Lab) setCut(a, b *Site, cut bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.cuts[[2]*Site{a, b}], l.cuts[[2]*Site{b, a}] = cut, cut
}

// SetMTU adds a hop to the site's uplink that silently drops packets longer than mtu, fragments and
// ICMP. The site's interfaces still report an MTU of 1,500.
func (s *Site) SetMTU(mtu int) {
	s.lab.mu.Lock()
	defer s.lab.mu.Unlock()
	s.mtu = mtu
}

// TCPBytes returns the total size of the TCP packets that the site has sent.
func (s *Site) TCPBytes() int {
	s.lab.mu.Lock()
	defer s.lab.mu.Unlock()
	return s.tcpBytes
}

// openUplink creates the TUN device "wan" in n, and returns the file through which the core reads and
// writes its packets.
func openUplink(n *Node) *os.File {
	n.t.Helper()
	request, err := unix.NewIfreq("wan")
	must(n.t, err)
	request.SetUint16(unix.IFF_TUN | unix.IFF_NO_PI)
	var fd int
	must(n.t, n.Do(func() (err error) {
		fd, err = unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
		return err
	}))
	must(n.t, unix.IoctlIfreq(fd, unix.TUNSETIFF, request))
	uplink := os.NewFile(uintptr(fd), "wan")
	n.t.Cleanup(func() { uplink.Close() })
	return uplink
}

// readUplink queues the packets that from sends, until its uplink closes.
func (l *Lab) readUplink(from *Site) {
	buffer := make([]byte, 2048)
	for {
		size, err := from.uplink.Read(buffer)
		if err != nil {
			return
		}
		packet := ipPacket(bytes.Clone(buffer[:size]))
		if to := l.routePacket(from, packet); to != nil && packet.decrementTTL(coreHops) {
			l.enqueuePacket(from, to, packet)
		}
	}
}

// routePacket returns the destination site of packet, or nil if it is dropped.
func (l *Lab) routePacket(from *Site, packet ipPacket) *Site {
	l.mu.Lock()
	defer l.mu.Unlock()
	if packet.protocol() == unix.IPPROTO_TCP {
		from.tcpBytes += len(packet)
	}
	destination := packet.destination()
	i := slices.IndexFunc(l.sites, func(s *Site) bool { return s.IPv4 == destination || s.ipv6.Contains(destination) })
	if i < 0 {
		return nil
	}
	to := l.sites[i]
	switch {
	case l.loss > 0 && l.random.Float64() < l.loss:
		l.lost++
	case l.cuts[[2]*Site{from, to}]:
		l.cutDrops[[2]*Site{from, to}]++
	case packet.passesMTU(from.mtu) && packet.passesMTU(to.mtu):
		return to
	}
	return nil
}

// deliverPackets delivers queued packets when they are due, until done is closed. All packets have the
// same delay, which keeps them in order.
func (l *Lab) deliverPackets(done <-chan struct{}) {
	for {
		select {
		case f := <-l.inFlight:
			if limit := time.Duration(l.shedAfter.Load()); limit > 0 && time.Since(f.due) > limit && f.packet.protocol() == unix.IPPROTO_UDP {
				l.shed.Add(1)
				continue
			}
			time.Sleep(time.Until(f.due))
			_, _ = f.to.uplink.Write(f.packet) // This fails only if the site has been removed.
		case <-done:
			return
		}
	}
}

// An ipPacket is IPv4 or IPv6. It comes from the kernel, so it is well formed.
type ipPacket []byte

func (p ipPacket) isIPv4() bool { return p[0]>>4 == 4 }

func (p ipPacket) destination() netip.Addr {
	if p.isIPv4() {
		return netip.AddrFrom4([4]byte(p[16:]))
	}
	return netip.AddrFrom16([16]byte(p[24:]))
}

func (p ipPacket) protocol() byte {
	if p.isIPv4() {
		return p[9]
	}
	return p[6]
}

// passesMTU reports whether the packet passes the hop of [Site.SetMTU]. An mtu of 0 means no such hop.
func (p ipPacket) passesMTU(mtu int) bool {
	const moreFragmentsAndOffset = 0x3FFF
	if mtu == 0 {
		return true
	}
	if p.isIPv4() && binary.BigEndian.Uint16(p[6:])&moreFragmentsAndOffset != 0 {
		return false
	}
	return len(p) <= mtu && (p.protocol() == unix.IPPROTO_UDP || p.protocol() == unix.IPPROTO_TCP)
}

// decrementTTL subtracts hops from the TTL, and reports whether it is still positive.
func (p ipPacket) decrementTTL(hops byte) bool {
	ttl := &p[7]
	if p.isIPv4() {
		ttl = &p[8]
		// RFC 1141: the checksum increases by the amount by which the header's sum decreases.
		sum := uint32(binary.BigEndian.Uint16(p[10:])) + uint32(hops)<<8
		binary.BigEndian.PutUint16(p[10:], uint16(sum+sum>>16))
	}
	alive := *ttl > hops
	*ttl -= hops
	return alive
}
