//go:build linux

package natlab

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

const threadNamespace = "/proc/thread-self/ns/net"

// A Node is one network namespace: a machine or a router. Its methods fail the
// test on any error.
type Node struct {
	// Env is added to the environment of the programs started here, which
	// inherit nothing but PATH.
	Env []string

	t         testing.TB
	namespace *os.File
	hostsFile string // if set, bind-mounted over /etc/hosts
}

func newNode(t testing.TB) *Node {
	t.Helper()
	n := &Node{t: t}
	unshare := func() error { return unix.Unshare(unix.CLONE_NEWNET) }
	must(t, runInNamespace(unshare, func() (err error) {
		n.namespace, err = os.Open(threadNamespace)
		return err
	}))
	t.Cleanup(func() { n.namespace.Close() })
	// Disable duplicate address detection, so that an address is usable as soon as it is added.
	n.Sysctl("net.ipv6.conf.default.accept_dad", 0)
	return n
}

// runInNamespace runs f on a thread that enter has moved to another namespace. The thread is then
// restored and not discarded, because its exit would kill the programs that it started (Pdeathsig).
func runInNamespace(enter, f func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	home, err := os.Open(threadNamespace)
	if err != nil {
		return err
	}
	defer home.Close()
	if err := enter(); err != nil {
		return fmt.Errorf("enter a network namespace: %w", err)
	}
	defer func() {
		if err := enterNamespace(home); err != nil {
			panic(fmt.Errorf("leave a network namespace: %w", err))
		}
	}()
	return f()
}

func enterNamespace(namespace *os.File) error {
	return unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET)
}

// Do runs f inside the node's namespace and returns its error. Sockets that f opens stay in the
// namespace; goroutines that f starts run outside it.
func (n *Node) Do(f func() error) error {
	return runInNamespace(func() error { return enterNamespace(n.namespace) }, f)
}

// Run runs program and returns its output. It fails the test unless the exit status is 0.
func (n *Node) Run(program string, args ...string) string {
	n.t.Helper()
	return n.runWithInput("", program, args...)
}

// IP runs ip(8) commands, one a line.
func (n *Node) IP(format string, args ...any) {
	n.t.Helper()
	n.runWithInput(fmt.Sprintf(format, args...)+"\n", "ip", "-batch", "-")
}

// NFT applies an nftables script.
func (n *Node) NFT(format string, args ...any) {
	n.t.Helper()
	n.runWithInput(fmt.Sprintf(format, args...)+"\n", "nft", "-f", "-")
}

func (n *Node) runWithInput(input, program string, args ...string) string {
	n.t.Helper()
	var output bytes.Buffer
	cmd := exec.Command(program, args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(input), &output, &output
	if err := n.Do(cmd.Run); err != nil {
		n.t.Fatalf("%s: %v\n%s%.2000s", cmd, err, &output, input)
	}
	return output.String()
}

// Sysctl sets one of the node's own net.* parameters.
func (n *Node) Sysctl(name string, value int) {
	n.t.Helper()
	must(n.t, n.Do(func() error {
		return os.WriteFile("/proc/sys/"+strings.ReplaceAll(name, ".", "/"), fmt.Append(nil, value), 0)
	}))
}

// ListenUDP opens a socket that lasts as long as the test.
func (n *Node) ListenUDP(local netip.AddrPort) *net.UDPConn {
	n.t.Helper()
	var conn *net.UDPConn
	must(n.t, n.Do(func() (err error) {
		conn, err = net.ListenUDP("udp", net.UDPAddrFromAddrPort(local))
		return err
	}))
	n.t.Cleanup(func() { conn.Close() })
	return conn
}

// Dial connects from the node to an address literal.
func (n *Node) Dial(ctx context.Context, network, address string) (conn net.Conn, err error) {
	err = n.Do(func() error {
		conn, err = new(net.Dialer).DialContext(ctx, network, address)
		return err
	})
	return conn, err
}

// descriptorPath returns a path by which other processes can open f.
func descriptorPath(f *os.File) string {
	return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), f.Fd())
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
