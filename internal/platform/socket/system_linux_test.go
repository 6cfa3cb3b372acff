package socket

import (
	"context"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/testing/testenv"
)

func TestReplyUsesRequestDestinationAsSource(t *testing.T) {
	// The second is what a machine without IPv6 gets.
	for _, network := range []string{"udp", "udp4"} {
		server, client := must(WrapUDPConn(must(net.ListenUDP(network, nil)), nil)), listenSystem(t, "127.0.0.1")
		defer server.Close()
		address := parseAddrPort("127.0.0.7", server.LocalAddr().Port())
		client.Write([]Packet{{Data: []byte("too long"), Remote: address}})
		server.Write(readPackets(server, 1, 3))
		if echo := readPackets(client, 1, 16)[0]; echo.Remote != address || string(echo.Data) != "too" {
			t.Errorf("%s: %q came from %v", network, echo.Data, echo.Remote)
		}
	}
}

func TestManySocketsAllocateLittleMemory(t *testing.T) {
	var before, after runtime.MemStats
	batch := NewBatch(1, 8)
	runtime.ReadMemStats(&before)
	for range 256 {
		conn := listenSystem(t, "127.0.0.1")
		conn.Write([]Packet{{Remote: conn.LocalAddr()}})
		must(conn.Read(batch))
	}
	runtime.ReadMemStats(&after)
	if each := (after.TotalAlloc - before.TotalAlloc) / 256; each > 4<<10 {
		t.Errorf("each socket allocated %d bytes", each)
	}
}

func TestStalledStreamLimitsUnsentKernelBytes(t *testing.T) {
	for _, secure := range []bool{false, true} {
		listener := listenTCP(t, secure)
		done := make(chan struct{})
		go func() {
			conn := must(listener.Accept())
			defer conn.Close()
			_, _ = conn.Read(make([]byte, 1)) // completes a handshake, and then reads no more
			<-done
		}()
		conn := must(Dialer{Network: System}.Dial(t.Context(), listener.Addr().String(), secure))
		packet := []Packet{{Data: append(wire.AppendChannelHeader(nil, 0x4000, 100), make([]byte, 100)...)}}
		for giveUp := time.Now().Add(20 * time.Second); conn.Write(packet) == nil; runtime.Gosched() {
			if time.Now().After(giveUp) {
				t.Fatal("the stream never stalled")
			}
		}
		var unsent int
		_ = must(conn.(*stream).transport.(*net.TCPConn).SyscallConn()).Control(func(fd uintptr) {
			unsent = must(unix.IoctlGetInt(int(fd), unix.SIOCOUTQNSD))
		})
		if unsent > maxUnsent+chunkSize {
			t.Errorf("secure %v: the kernel holds %d unsent bytes", secure, unsent)
		}
		close(done)
		conn.Close()
	}
}

// inNamespace runs the calling test again in a network of its own, and reports
// whether this is that run.
func inNamespace(t *testing.T) bool {
	const mark = "SOCKET_TEST_NAMESPACE"
	if os.Getenv(mark) != "" {
		return true
	}
	testenv.NeedRoot(t)
	testenv.NeedProgram(t, "ip")
	again := exec.CommandContext(t.Context(), os.Args[0], "-test.timeout=30s", "-test.run=^"+t.Name()+"$")
	again.Env = append(os.Environ(), mark+"=1")
	again.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
	if output, err := again.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	return false
}

func TestSystemWithSeveralInterfaces(t *testing.T) {
	if !inNamespace(t) {
		return
	}
	ip := func(commands ...string) {
		for _, command := range commands {
			if output, err := exec.Command("ip", strings.Fields(command)...).CombinedOutput(); err != nil {
				t.Fatalf("ip %s: %s", command, output)
			}
		}
	}
	ip("link set lo up", "link add wifi type veth peer name vpn", "link set vpn up", "link set wifi up",
		"addr add 10.8.0.2/16 dev vpn", "addr add 192.168.1.5/24 dev wifi",
		"addr add 169.254.1.1/16 dev wifi", "addr add fe80::5/64 dev wifi nodad")
	vpn, wifi := netip.MustParsePrefix("10.8.0.2/16"), netip.MustParsePrefix("192.168.1.5/24")
	for gateway, expected := range map[string][]netip.Prefix{"192.168.1.1": {wifi, vpn}, "10.8.0.1": {vpn, wifi}} {
		ip("route replace default via " + gateway)
		if got := must(System.Addrs()); !slices.Equal(got, expected) {
			t.Errorf("via %s the addresses are %v, expected %v", gateway, got, expected)
		}
	}

	conn := listenSystem(t, "::")
	linkLocal := parseAddrPort("fe80::5%wifi", conn.LocalAddr().Port())
	go func() { // the kernel routes to a new IPv6 address a little after it has been added
		for tick := time.Tick(10 * time.Millisecond); t.Context().Err() == nil; <-tick {
			conn.Write([]Packet{{Remote: linkLocal}})
		}
	}()
	if got := readPackets(conn, 1, 8)[0].Remote; got != linkLocal {
		t.Errorf("a packet came from %v, expected %v", got, linkLocal)
	}

	// Nothing tells when the watch has begun, so change things until it notices.
	ctx, noticed := context.WithCancel(t.Context())
	ended := make(chan struct{})
	go func() { System.Watch(ctx, noticed); close(ended) }()
	for start := time.Now(); ctx.Err() == nil; {
		if time.Since(start) > rewatchDelay-time.Second {
			t.Fatal("the watch noticed nothing")
		}
		ip("addr del 10.8.0.2/16 dev vpn", "addr add 10.8.0.2/16 dev vpn")
	}
	<-ended
}
