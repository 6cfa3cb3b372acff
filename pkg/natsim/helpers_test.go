package natsim_test

import (
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/pkg/natsim"
)

const oneWay = 25 * time.Millisecond

// runSimulation runs scenario on fake time, with a delay of 25 ms between any two sites.
func runSimulation(t *testing.T, scenario func(*testing.T, *natsim.Internet)) {
	t.Helper()
	runSimulationWithSeed(t, 1, scenario)
}

func runSimulationWithSeed(t *testing.T, seed uint64, scenario func(*testing.T, *natsim.Internet)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		internet := natsim.New(seed)
		defer internet.Close()
		internet.SetConditions(natsim.Conditions{Delay: oneWay})
		scenario(t, internet)
	})
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func expectEqual[T comparable](t *testing.T, what string, got, expected T) {
	t.Helper()
	if got != expected {
		t.Errorf("%s = %v, expected %v", what, got, expected)
	}
}

func anyAddr(port uint16) netip.AddrPort { return netip.AddrPortFrom(netip.IPv4Unspecified(), port) }

// A peer is a socket that collects what it receives.
type peer struct {
	natsim.Conn
	host  *natsim.Host
	inbox chan arrival
}

type arrival struct {
	natsim.Packet
	at time.Time
}

func newPeer(h *natsim.Host, port uint16) *peer {
	p := &peer{must(h.ListenUDP(anyAddr(port))), h, make(chan arrival, 4096)}
	go func() {
		for {
			batch := socket.NewBatch(1, 1500)
			if _, err := p.Read(batch); err != nil {
				return
			}
			p.inbox <- arrival{batch[0], time.Now()}
		}
	}()
	return p
}

func (p *peer) addr() netip.AddrPort { return netip.AddrPortFrom(p.host.Addr(), p.LocalAddr().Port()) }
func (p *peer) addr6() netip.AddrPort {
	return netip.AddrPortFrom(p.host.Addr6(), p.LocalAddr().Port())
}

func (p *peer) sendTo(to netip.AddrPort, data ...byte) {
	p.Write([]natsim.Packet{{Data: data, Remote: to}})
}

// receiveAll waits one second, and returns the packets that have arrived.
func (p *peer) receiveAll() (all []arrival) {
	time.Sleep(time.Second)
	synctest.Wait()
	for len(p.inbox) > 0 {
		all = append(all, <-p.inbox)
	}
	return all
}

// canReach sends a packet to addr, and reports whether other received it.
func (p *peer) canReach(other *peer, addr netip.AddrPort) bool {
	other.receiveAll()
	p.sendTo(addr)
	return len(other.receiveAll()) == 1
}

// observeAddress returns the source address that server sees on a packet from p.
func (p *peer) observeAddress(t *testing.T, server *peer) netip.AddrPort {
	t.Helper()
	p.sendTo(server.addr())
	got := server.receiveAll()
	if len(got) != 1 {
		t.Fatalf("%v got %d packets from %v, expected 1", server.addr(), len(got), p.addr())
	}
	return got[0].Remote
}

// measureDelay returns the one-way delay from p to other.
func (p *peer) measureDelay(other *peer) time.Duration {
	start := time.Now()
	p.sendTo(other.addr())
	return (<-other.inbox).at.Sub(start)
}
