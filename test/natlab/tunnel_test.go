//go:build lab && linux

package natlab

import (
	"encoding/binary"
	"net"
	"net/netip"
	"testing"
	"time"
)

func startTunnelOnPath(t *testing.T, path Path) *Tunnel {
	lab := New(t)
	return lab.Server().StartTunnel(lab.Site(routes[path]).Machine(), lab.Site(routes[path]).Machine(), path)
}

// expectWholeBurst sends count datagrams of 1,200 bytes from sender to destination with no pause, and
// requires that receiver gets them all. It returns their source address, and how long they took.
func expectWholeBurst(t *testing.T, sender, receiver *net.UDPConn, destination netip.AddrPort, count int) (source netip.AddrPort, elapsed time.Duration) {
	t.Helper()
	must(t, receiver.SetReadBuffer(4<<20))
	datagram, start := make([]byte, 1200), time.Now()
	for index := range uint16(count) {
		binary.BigEndian.PutUint16(datagram, index)
		_, err := sender.WriteToUDPAddrPort(datagram, destination)
		must(t, err)
	}
	must(t, receiver.SetReadDeadline(time.Now().Add(WaitTimeout)))
	for arrived := map[uint16]bool{}; len(arrived) < count; {
		size, from, err := receiver.ReadFromUDPAddrPort(datagram)
		if err != nil || size != len(datagram) {
			t.Fatalf("%d of %d datagrams arrived, and then %d bytes, %v", len(arrived), count, size, err)
		}
		arrived[binary.BigEndian.Uint16(datagram)], source = true, from
	}
	return source, time.Since(start)
}

func TestTunnelCarriesBurstWhole(t *testing.T) {
	for path := range routes {
		t.Run(string(path), func(t *testing.T) {
			tunnel := startTunnelOnPath(t, path)
			game, client := tunnel.Host.Machine.ListenUDP(GameAddr), tunnel.Joiner.Machine.ListenUDP(netip.AddrPortFrom(GameAddr.Addr(), 0))
			player, elapsed := expectWholeBurst(t, client, game, GameAddr, 32)
			recordTime(t, "32 datagrams to the host", elapsed, noTarget)
			_, elapsed = expectWholeBurst(t, game, client, player, 1024)
			recordTime(t, "1,024 datagrams to the joiner", elapsed, noTarget)
			_, elapsed = expectWholeBurst(t, client, game, GameAddr, 1024)
			recordTime(t, "1,024 datagrams to the host", elapsed, noTarget)
		})
	}
}

func TestTunnelStreamSurvivesPathCutAndNetworkChange(t *testing.T) {
	t.Parallel()
	tunnel := startTunnelOnPath(t, Direct)
	tunnel.TransferAcrossFaults(24 << 20)
	if size := tunnel.PeakMemory(); size > 64<<20 {
		t.Errorf("the peak resident size is %d bytes; expected at most 64 MiB", size)
	}
}
