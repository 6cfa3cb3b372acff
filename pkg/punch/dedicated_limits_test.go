package punch_test

import (
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/link"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/pkg/natsim"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
)

func (d dedicated) addrPort() netip.AddrPort {
	return netip.AddrPortFrom(d.machine.Addr(), dedicatedPort)
}

// Every packet of a real client arrives first from an address that never answers.
func TestDedicatedServerDoesNotAmplifyToUnvalidatedAddress(t *testing.T) {
	runWithoutServer(t, 1, func(t *testing.T, w world) {
		server := w.startDedicated(w.Home(), punch.Config{}, punch.ListenOptions{})
		client, thirdParty := w.Home(), w.Home()
		thirdParty.Site().SetConditions(natsim.Conditions{})
		client.Site().SetConditions(natsim.Conditions{Delay: 10 * time.Millisecond})
		from := netip.AddrPortFrom(thirdParty.Addr(), 5000)
		var mu sync.Mutex
		var sent, drawn int
		defer w.Tap(func(d natsim.Datagram) {
			mu.Lock()
			defer mu.Unlock()
			if d.To == from {
				drawn += len(d.Data)
				if drawn > sent {
					t.Errorf("%d bytes drew %d", sent, drawn)
				}
			} else if d.Host == client && wire.Type(d.Data[0]) != wire.TypeFinish {
				sent += len(d.Data)
				go w.Inject(natsim.Datagram{Host: thirdParty, From: from, To: d.To, Data: slices.Clone(d.Data)})
			}
		})()
		g := server.startPushing(client)
		time.Sleep(20 * time.Second)
		mu.Lock()
		defer mu.Unlock()
		if drawn == 0 || g.host.Stats().BytesSent < uint64(5*sent) {
			t.Errorf("the copies drew %d bytes of %d, so nothing was tested", drawn, g.host.Stats().BytesSent)
		}
	})
}

func TestDedicatedServerAnswersNoPacketWithALongerOne(t *testing.T) {
	runWithoutServer(t, 1, func(t *testing.T, w world) {
		server, thirdParty := w.startDedicated(w.Home(), punch.Config{}, punch.ListenOptions{MaxPerIP: -1}), w.Home()
		var mu sync.Mutex
		answers := 0
		defer w.Tap(func(d natsim.Datagram) {
			mu.Lock()
			defer mu.Unlock()
			// The third party's port is the length of what it sent.
			if d.Host == server.machine {
				answers++
				if len(d.Data) > int(d.To.Port()) {
					t.Errorf("%d bytes drew %d", d.To.Port(), len(d.Data))
				}
			}
		})()
		hello := link.Initiate(link.NewIdentity(), 7, wire.ServerHelloSize).Hello()
		for _, kind := range []wire.Type{0, 0x40, wire.TypeHello, wire.TypeReply, wire.TypeFinish, wire.TypeReset, wire.TypeSealed, 0xFF} {
			for size := 1; size <= len(hello); size++ {
				packet := append([]byte{byte(kind)}, hello[1:size]...)
				w.Inject(natsim.Datagram{Host: thirdParty, From: netip.AddrPortFrom(thirdParty.Addr(), uint16(size)), To: server.addrPort(), Data: packet})
			}
			time.Sleep(time.Second)
		}
		mu.Lock()
		defer mu.Unlock()
		if answers == 0 {
			t.Error("nothing was answered, so nothing was tested")
		}
	})
}

func TestDedicatedServerBoundsHandshakesAndStillAdmits(t *testing.T) {
	runWithoutServer(t, 1, func(t *testing.T, w world) {
		server, thirdParty := w.startDedicated(w.Home(), punch.Config{}, punch.ListenOptions{}), w.Home()
		playing := server.startPushing(w.Home(natsim.Random))
		hello := link.Initiate(link.NewIdentity(), 7, wire.ServerHelloSize).Hello()
		sendHellos := func(count int, from func(n int) netip.AddrPort) (answered int) {
			before := server.endpoint.Dropped().OverLimit
			for n := range count {
				w.Inject(natsim.Datagram{Host: thirdParty, From: from(n), To: server.addrPort(), Data: hello})
			}
			time.Sleep(30 * time.Millisecond)
			return count - int(server.endpoint.Dropped().OverLimit-before)
		}
		if answered := sendHellos(600, func(n int) netip.AddrPort { return netip.AddrPortFrom(thirdParty.Addr(), uint16(1+n)) }); answered != 2*256 {
			t.Errorf("one address got %d answers", answered)
		}
		if answered := sendHellos(1000, func(n int) netip.AddrPort {
			return netip.AddrPortFrom(netip.AddrFrom4([4]byte{198, 18, byte(n >> 8), byte(n)}), 9)
		}); answered > 520 {
			t.Errorf("many addresses got %d more answers", answered)
		}
		server.connectFrom(w.Home(natsim.Random))
		playing.expectGap(time.Second, updateTime)
	})
}

func TestDedicatedServerClosesSilentAndSurplusStreams(t *testing.T) {
	runWithoutServer(t, 1, func(t *testing.T, w world) {
		server, thirdParty := w.startDedicated(w.Home(), punch.Config{}, punch.ListenOptions{MaxPerIP: 2}), w.Home()
		for range 10 {
			defer must(thirdParty.DialTCP(t.Context(), server.addrPort())).Close()
		}
		for _, expected := range []int{4, 0} {
			time.Sleep(6 * time.Second)
			if streams := server.machine.OpenSockets() - 2; streams != expected {
				t.Errorf("%d streams are open, expected %d", streams, expected)
			}
		}
	})
}

// The flood spoofs the client's address, so it takes every token of that address's limit.
func TestDedicatedClientJoinsByUDPDuringSpoofedHelloFlood(t *testing.T) {
	runWithoutServer(t, 1, func(t *testing.T, w world) {
		server := w.startDedicated(w.Home(), punch.Config{}, punch.ListenOptions{MaxPerIP: 1})
		client := w.Home()
		hello := link.Initiate(link.NewIdentity(), 7, wire.ServerHelloSize).Hello()
		go func() {
			for port := uint16(1); port < 2000 && t.Context().Err() == nil; port++ {
				w.Inject(natsim.Datagram{Host: client, From: netip.AddrPortFrom(client.Addr(), port), To: server.addrPort(), Data: hello})
				sleepUnlessDone(t.Context(), time.Millisecond)
			}
		}()
		time.Sleep(110 * time.Millisecond)
		startedAt := time.Now()
		conn := must(server.dialFrom(client, punch.Config{}, ""))
		const threeRoundTrips = 160 * time.Millisecond
		if elapsed := time.Since(startedAt); elapsed > threeRoundTrips || strings.Contains(conn.Stats().Reason, "TCP") {
			t.Errorf("the join took %v and has reason %q; expected UDP within %v", elapsed, conn.Stats().Reason, threeRoundTrips)
		}
	})
}
