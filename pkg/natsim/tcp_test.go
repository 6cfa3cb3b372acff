package natsim_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"io"
	"net"
	"net/netip"
	"os"
	"syscall"
	"testing"
	"time"

	"golang.org/x/net/nettest"

	"github.com/punchthrough-net/punchthrough/pkg/natsim"
)

// connectStream makes a stream from a new home to a new public host.
func connectStream(t *testing.T, internet *natsim.Internet) (near, far net.Conn, client, server *natsim.Host) {
	client, server = internet.Site(natsim.NAT{Kind: natsim.Random}).Host(), internet.Site().Host()
	listener := must(server.ListenTCP(anyAddr(443)))
	defer listener.Close()
	near = must(client.DialTCP(t.Context(), netip.AddrPortFrom(server.Addr(), 443)))
	return near, must(listener.Accept()), client, server
}

func TestStreamIsANetConn(t *testing.T) {
	nettest.TestConn(t, func() (near, far net.Conn, stop func(), err error) {
		internet := natsim.New(1)
		near, far, _, _ = connectStream(t, internet)
		return near, far, internet.Close, nil
	})
}

func TestStreamConnectAndDeliveryDelays(t *testing.T) {
	runSimulation(t, func(t *testing.T, internet *natsim.Internet) {
		start := time.Now()
		near, far, client, _ := connectStream(t, internet)
		expectEqual(t, "time to connect", time.Since(start), 2*oneWay)
		expectEqual(t, "client's address", far.RemoteAddr().(*net.TCPAddr).AddrPort().Addr(), client.Site().PublicAddr())
		must(near.Write([]byte("hello")))
		near.Close()
		expectEqual(t, "data", string(must(io.ReadAll(far))), "hello")
		expectEqual(t, "time to deliver", time.Since(start), 3*oneWay)
		expectError(t, "write to a closed peer", errorOf(far.Write([]byte("x"))), syscall.EPIPE)
		expectEqual(t, "open sockets", client.OpenSockets(), 0)
	})
}

func TestDialFailures(t *testing.T) {
	runSimulation(t, func(t *testing.T, internet *natsim.Internet) {
		client, server := internet.Site().Host(), internet.Site().Host()
		home := internet.Site(natsim.NAT{Kind: natsim.FullCone})
		must(server.ListenTCP(anyAddr(443)))
		must(home.Host().ListenTCP(anyAddr(443)))
		dial := func(addr netip.Addr, port uint16) error {
			ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
			defer cancel()
			return errorOf(client.DialTCP(ctx, netip.AddrPortFrom(addr, port)))
		}
		expectError(t, "closed port", dial(server.Addr(), 80), syscall.ECONNREFUSED)
		expectError(t, "behind a NAT", dial(home.PublicAddr(), 443), context.DeadlineExceeded)
		for _, firewall := range []func(...natsim.Port) func(){client.Site().FirewallOutbound, server.Site().FirewallInbound} {
			firewall(natsim.UDP(443))
			expectError(t, "firewalled", dial(server.Addr(), 443), context.DeadlineExceeded)
			firewall(natsim.TCP(443))
			expectError(t, "let through", dial(server.Addr(), 443), nil)
		}
		heal := internet.PartitionOneWay(server.Site(), client.Site())
		expectError(t, "partitioned", dial(server.Addr(), 443), context.DeadlineExceeded)
		time.AfterFunc(2*time.Second, heal)
		expectError(t, "healed meanwhile", dial(server.Addr(), 443), nil)
	})
}

func TestStreamStallsInAPartitionAndLosesNothing(t *testing.T) {
	runSimulation(t, func(t *testing.T, internet *natsim.Internet) {
		near, far, client, server := connectStream(t, internet)
		internet.SetConditions(natsim.Conditions{Delay: oneWay, Loss: 0.3})
		heal := internet.Partition(client.Site(), server.Site())
		data := make([]byte, 1<<20)
		rand.Read(data)

		expectError(t, "set deadline", near.SetDeadline(time.Now().Add(time.Minute)), nil)
		written, err := near.Write(data)
		expectError(t, "write", err, os.ErrDeadlineExceeded)
		expectEqual(t, "bytes buffered", written, 256<<10)
		expectError(t, "set deadline", far.SetDeadline(time.Now().Add(time.Minute)), nil)
		expectError(t, "read", errorOf(far.Read(make([]byte, 1))), os.ErrDeadlineExceeded)

		heal()
		expectError(t, "clear deadline", near.SetDeadline(time.Time{}), nil)
		expectError(t, "clear deadline", far.SetDeadline(time.Time{}), nil)
		go func() {
			defer near.Close()
			must(near.Write(data[written:]))
		}()
		expectEqual(t, "data is whole", bytes.Equal(must(io.ReadAll(far)), data), true)
	})
}

func TestMoveToAbortsStreams(t *testing.T) {
	runSimulation(t, func(t *testing.T, internet *natsim.Internet) {
		near, far, client, _ := connectStream(t, internet)
		time.AfterFunc(time.Second, func() { client.MoveTo(internet.Site()) })
		expectError(t, "mover's read", errorOf(near.Read(make([]byte, 1))), syscall.ECONNABORTED)
		near.Close()
		must(far.Write([]byte("anyone there?")))
		expectError(t, "far end's read", errorOf(far.Read(make([]byte, 1))), syscall.ETIMEDOUT)
	})
}

func TestStreamIsLimitedByBandwidth(t *testing.T) {
	runSimulation(t, func(t *testing.T, internet *natsim.Internet) {
		near, far, client, _ := connectStream(t, internet)
		client.Site().SetConditions(natsim.Conditions{BitsPerSecond: 80_000})
		start := time.Now()
		must(near.Write(make([]byte, 10_000)))
		must(near.Write(make([]byte, 10_000)))
		must(io.ReadFull(far, make([]byte, 20_000)))
		expectEqual(t, "time to deliver", time.Since(start), 2*time.Second+oneWay)
	})
}
