package socket

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"
)

// poolBatch is the most packets, and so sockets, that a poller reads at once.
const poolBatch = 64

// An epollPool keeps its sockets out of the runtime's poller, which would need
// a goroutine and a buffer for each, and be woken by every packet that one sends.
type epollPool[T any] struct {
	pollers []*poller[T]
	opened  atomic.Uint32
	readers sync.WaitGroup
}

func newSystemPool[T any](size int, newReceiver func() Receiver[T]) (Pool[T], error) {
	pool := &epollPool[T]{}
	for range runtime.GOMAXPROCS(0) {
		p, err := newPoller[T]()
		if err != nil {
			pool.Close()
			return nil, fmt.Errorf("make an epoll set: %w", err)
		}
		pool.pollers = append(pool.pollers, p)
		pool.readers.Go(func() { p.readLoop(NewBatch(poolBatch, size), newReceiver()) })
	}
	return pool, nil
}

func (pool *epollPool[T]) Listen(local netip.AddrPort, owner T) (PacketWriter, error) {
	udp, err := listenUDP(net.ListenConfig{}, local)
	if err != nil {
		return nil, err
	}
	defer udp.Close()
	p := pool.pollers[pool.opened.Add(1)%uint32(len(pool.pollers))]
	port := &polledPort[T]{poller: p, owner: owner, local: addrPortOf(udp.LocalAddr())}
	port.fd, err = duplicateDescriptor(udp)
	if err == nil {
		forbidFragments(uintptr(port.fd))
		err = p.addPort(port)
	}
	if err != nil {
		return nil, fmt.Errorf("listen udp %s: %w", local, err)
	}
	return port, nil
}

// duplicateDescriptor returns a descriptor for udp's socket that is not registered with the runtime's
// poller. It fails rather than hold a reserved descriptor.
func duplicateDescriptor(udp *net.UDPConn) (fd int, err error) {
	raw, err := udp.SyscallConn()
	if err != nil {
		return 0, err
	}
	// Package net allows broadcasts, which would reach this machine's other ports.
	if err := setOption(raw, unix.SOL_SOCKET, unix.SO_BROADCAST, 0); err != nil {
		return 0, err
	}
	var syscallErr error
	err = raw.Control(func(original uintptr) { fd, syscallErr = unix.FcntlInt(original, unix.F_DUPFD_CLOEXEC, 0) })
	err = cmp.Or(err, syscallErr)
	if err == nil && isReservedDescriptor(uintptr(fd)) {
		unix.Close(fd)
		return 0, unix.EMFILE
	}
	return fd, err
}

func (pool *epollPool[T]) Close() {
	for _, p := range pool.pollers {
		p.file.Close()
	}
	pool.readers.Wait()
}

// A poller reads the sockets of one epoll set. The runtime watches the set.
type poller[T any] struct {
	fd   int
	file *os.File
	raw  syscall.RawConn

	mu    sync.Mutex // held while sockets are read, so that none is closed then
	ports map[int32]*polledPort[T]
}

func newPoller[T any]() (*poller[T], error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, err
	}
	err = unix.SetNonblock(fd, true) // or the runtime would not watch it
	file := os.NewFile(uintptr(fd), "epoll")
	raw, rawErr := file.SyscallConn()
	err = cmp.Or(err, rawErr)
	if err != nil {
		file.Close()
		return nil, err
	}
	return &poller[T]{fd: fd, file: file, raw: raw, ports: make(map[int32]*polledPort[T])}, nil
}

// addPort adds port to the epoll set, and closes its descriptor on failure.
func (p *poller[T]) addPort(port *polledPort[T]) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := unix.EpollCtl(p.fd, unix.EPOLL_CTL_ADD, port.fd, &unix.EpollEvent{Events: unix.EPOLLIN, Fd: int32(port.fd)}); err != nil {
		unix.Close(port.fd)
		return err
	}
	p.ports[int32(port.fd)] = port
	return nil
}

// readLoop reads packets into batch and passes them to receive, until the epoll set is closed.
func (p *poller[T]) readLoop(batch []Packet, receive Receiver[T]) {
	var in messages
	in.setLength(len(batch))
	events, owners := make([]unix.EpollEvent, len(batch)), make([]T, len(batch))
	var ready int
	poll := func(fd uintptr) bool {
		ready, _ = unix.EpollWait(int(fd), events, 0) // which cannot be interrupted
		return ready > 0
	}
	for p.raw.Read(poll) == nil {
		n := p.readReadyPorts(events[:ready], &in, batch, owners)
		receive(batch[:n], owners[:n])
		clear(owners[:n])
	}
}

// readReadyPorts fills batch and owners, with an equal share for each socket in events, and returns the
// packet count.
func (p *poller[T]) readReadyPorts(events []unix.EpollEvent, in *messages, batch []Packet, owners []T) (n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	const maxPacketsPerPort = 16 // preparing each message header has a cost
	packetsPerPort := min(len(batch)/len(events), maxPacketsPerPort)
	for _, event := range events {
		port := p.ports[event.Fd]
		if port == nil {
			continue
		}
		in.prepareReceive(n, batch[n:n+packetsPerPort])
		count, errno := callMmsg(unix.SYS_RECVMMSG, uintptr(event.Fd), in.headers[n:n+packetsPerPort])
		if errno != 0 {
			continue
		}
		for range count {
			in.unpackMessage(n, &batch[n], zeroIfUnspecified(port.local.Addr()))
			owners[n] = port.owner
			n++
		}
	}
	return n
}

type polledPort[T any] struct {
	poller *poller[T]
	owner  T
	local  netip.AddrPort

	mu sync.Mutex
	fd int // negative once closed
}

// transfers is shared, so that an idle port holds no buffers and a writer gets ones that are in the CPU
// cache.
var transfers = sync.Pool{New: func() any { return new(transfer) }}

func (p *polledPort[T]) Write(batch []Packet) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.fd < 0 {
		return net.ErrClosed
	}
	out := transfers.Get().(*transfer)
	defer transfers.Put(out)
	out.loadBatch(batch)
	out.sendBatch(uintptr(p.fd))
	return out.finishSend(batch)
}

func (p *polledPort[T]) LocalAddr() netip.AddrPort { return p.local }

func (p *polledPort[T]) Close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.fd < 0 {
		return net.ErrClosed
	}
	p.poller.mu.Lock()
	defer p.poller.mu.Unlock()
	delete(p.poller.ports, int32(p.fd))
	err := unix.Close(p.fd) // which removes it from the epoll set
	p.fd = -1
	return err
}
