package testenv

import (
	"errors"
	"math/rand/v2"
	"net"
	"net/netip"
	"syscall"
	"testing"
	"time"
)

// Reserved ports are below every system's ephemeral range, so no socket is assigned one automatically.
// Each block has three ports: a lock port, which is held open to reserve the block against other
// processes, the returned port, and the next one.
const firstBlock, blockSize, blocks = 12000, 3, 1000

var loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// Address reserves a loopback address until t ends. Its UDP and TCP port and the next higher ones are
// free, and no other test can reserve them. It is for a program that cannot listen on port 0, or must
// listen twice.
func Address(t testing.TB) netip.AddrPort {
	t.Helper()
	address, release, err := Reserve()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(release)
	return address
}

// Reserve is [Address] outside a test.
func Reserve() (address netip.AddrPort, release func(), err error) {
	for _, block := range rand.Perm(blocks) {
		port := uint16(firstBlock + block*blockSize)
		lock, err := net.Listen("tcp", netip.AddrPortFrom(loopback, port).String())
		if err != nil {
			continue
		}
		if checkPortFree(port+1) == nil && checkPortFree(port+2) == nil {
			return netip.AddrPortFrom(loopback, port+1), func() { lock.Close() }, nil
		}
		lock.Close()
	}
	return address, nil, errors.New("all reservable loopback ports are in use")
}

// AwaitFree waits until address, which is from [Address] and whose sockets this process has closed,
// can be bound again. A child process that a parallel test starts holds a copy of every socket between
// fork and exec, and there is no notification when it releases them.
func AwaitFree(t testing.TB, address netip.AddrPort) {
	t.Helper()
	for deadline, tick := time.Now().Add(time.Minute), time.Tick(time.Millisecond); ; <-tick {
		if err := checkPortFree(address.Port()); err == nil {
			return
		} else if time.Now().After(deadline) {
			t.Fatalf("%v: %v", address, err)
		}
	}
}

// checkPortFree binds a loopback port for UDP and TCP and releases it. It holds ForkLock, so that no
// child process inherits the sockets.
func checkPortFree(port uint16) error {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	return errors.Join(bindAndClose(syscall.SOCK_DGRAM, port), bindAndClose(syscall.SOCK_STREAM, port))
}

func bindAndClose(kind int, port uint16) error {
	socket, err := syscall.Socket(syscall.AF_INET, kind, 0)
	if err != nil {
		return err
	}
	if kind == syscall.SOCK_STREAM { // as listeners do, to ignore connections in TIME_WAIT
		err = syscall.SetsockoptInt(socket, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1)
	}
	return errors.Join(err, syscall.Bind(socket, &syscall.SockaddrInet4{Addr: loopback.As4(), Port: int(port)}), syscall.Close(socket))
}
