//go:build linux

package natlab

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"regexp"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A Tunnel is punch host and punch join, with no game of the lab's between them.
type Tunnel struct {
	Host, Joiner Player
	lab          *Lab
}

// StartTunnel shares the UDP and the TCP port of [GameAddr] on host with joiner, and waits until both report path.
func (s *Server) StartTunnel(host, joiner *Machine, path Path) *Tunnel {
	s.t.Helper()
	t := &Tunnel{lab: host.Site.lab}
	t.Host = s.startPunch(host, []string{"host", "--udp", GameAddr.String(), "--tcp", GameAddr.String()}, nil)
	t.Joiner = s.startPunch(joiner, []string{"join", regexp.MustCompile(`punch://[^"]+`).FindString(t.Host.WaitForOutput(`.*"invite".*`))}, nil)
	t.waitForPath(path)
	return t
}

func (t *Tunnel) waitForPath(path Path) {
	t.lab.t.Helper()
	if !t.Host.awaitPath(WaitTimeout, path) || !t.Joiner.awaitPath(WaitTimeout, path) {
		t.lab.t.Fatalf("expected the path %q; the joiner is on %q and the host on %q", path, t.Joiner.Path().Path, t.Host.Path().Path)
	}
}

// ConnectTCP listens at address on server, connects to address from client, and returns both ends,
// which use CUBIC. For a loopback address, a tunnel must join the two machines.
func ConnectTCP(client, server *Machine, address netip.AddrPort) (clientConn, serverConn net.Conn) {
	t := server.t
	t.Helper()
	selectCUBIC := func(_, _ string, raw syscall.RawConn) (err error) {
		must(t, raw.Control(func(fd uintptr) { err = unix.SetsockoptString(int(fd), unix.IPPROTO_TCP, unix.TCP_CONGESTION, "cubic") }))
		return err
	}
	config, dialer := net.ListenConfig{Control: selectCUBIC}, net.Dialer{Control: selectCUBIC, Timeout: WaitTimeout}
	config.SetMultipathTCP(false)
	var listener net.Listener
	must(t, server.Do(func() (err error) {
		listener, err = config.Listen(context.Background(), "tcp", address.String())
		return err
	}))
	defer listener.Close()
	must(t, client.Do(func() (err error) {
		clientConn, err = dialer.Dial("tcp", address.String())
		return err
	}))
	t.Cleanup(func() { clientConn.Close() })
	must(t, listener.(*net.TCPListener).SetDeadline(time.Now().Add(WaitTimeout)))
	serverConn, err := listener.Accept()
	must(t, err)
	t.Cleanup(func() { serverConn.Close() })
	return clientConn, serverConn
}

// TransferAcrossFaults sends size bytes from the host's game to the joiner's on a direct path, and
// requires that they arrive intact. After a third it cuts that path, and after two thirds it moves
// the joiner to another network.
func (t *Tunnel) TransferAcrossFaults(size int) {
	l, host, joiner := t.lab, t.Host.Machine, t.Joiner.Machine
	l.t.Helper()
	client, server := ConnectTCP(joiner, host, GameAddr)
	newData := func() io.Reader { return io.LimitReader(rand.NewChaCha8([32]byte{}), int64(size)) }
	go func() {
		_, _ = io.Copy(server, newData()) // a failure shows at the client
		server.Close()
	}()
	otherSite := l.Site(PortRestricted)
	faults := []func(){
		func() {
			l.Cut(host.Site, joiner.Site)
			t.waitForPath(Relay)
		},
		func() { joiner.MoveTo(otherSite) },
	}
	expectedData, received, expected := newData(), make([]byte, 64<<10), make([]byte, 64<<10)
	for offset, faultCount := 0, 0; offset < size; {
		if faultCount < len(faults) && offset >= size/3*(faultCount+1) {
			faults[faultCount]()
			faultCount++
		}
		must(l.t, client.SetReadDeadline(time.Now().Add(WaitTimeout)))
		count, err := client.Read(received)
		must(l.t, err)
		_, err = io.ReadFull(expectedData, expected[:count])
		if err != nil || !bytes.Equal(received[:count], expected[:count]) {
			l.t.Fatalf("the %d bytes at offset %d differ from those sent", count, offset)
		}
		offset += count
	}
	if count, err := client.Read(received); count != 0 || err != io.EOF { //nolint:errorlint // Read returns io.EOF itself.
		l.t.Fatalf("after the last byte, Read returned %d, %v; expected EOF", count, err)
	}
}

// PeakMemory returns the larger peak resident size of the two programs, in bytes.
func (t *Tunnel) PeakMemory() (size int) {
	t.lab.t.Helper()
	for _, player := range []Player{t.Host, t.Joiner} {
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", player.process.Pid))
		must(t.lab.t, err)
		kibibytes, err := strconv.Atoi(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]))
		must(t.lab.t, err)
		size = max(size, kibibytes<<10)
	}
	return size
}
