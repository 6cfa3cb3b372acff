package socket

import (
	"net/netip"
	"sync"
)

// A PacketWriter is the side of a [Conn] that sends.
type PacketWriter interface {
	Write(batch []Packet) error
	LocalAddr() netip.AddrPort
	Close() error
}

// A Pool reads thousands of UDP sockets that are each mostly idle.
type Pool[T any] interface {
	// Listen opens a socket, whose packets reach a Receiver together with owner.
	// Packets already read may still be delivered after the PacketWriter is closed.
	Listen(local netip.AddrPort, owner T) (PacketWriter, error)
	// Close waits for the receivers. Every PacketWriter must have been closed.
	Close()
}

// A Receiver handles packets. owners[i] is the owner of the socket that received packets[i]. Both slices
// are valid only during the call. One goroutine calls it.
type Receiver[T any] func(packets []Packet, owners []T)

// NewPool returns a pool that truncates packets to size bytes. It calls newReceiver once for each reading
// goroutine: on Linux one per core, whose batches span sockets, and elsewhere one per socket.
func NewPool[T any](network Network, size int, newReceiver func() Receiver[T]) (Pool[T], error) {
	if _, ok := network.(system); ok {
		return newSystemPool(size, newReceiver)
	}
	return &portablePool[T]{network: network, size: size, newReceiver: newReceiver}, nil
}

type portablePool[T any] struct {
	network     Network
	size        int
	newReceiver func() Receiver[T]
	readers     sync.WaitGroup
}

func (p *portablePool[T]) Listen(local netip.AddrPort, owner T) (PacketWriter, error) {
	conn, err := p.network.ListenUDP(local)
	if err != nil {
		return nil, err
	}
	p.readers.Go(func() {
		receive, batch, owners := p.newReceiver(), NewBatch(1, p.size), []T{owner}
		for {
			if _, err := conn.Read(batch); err != nil {
				return
			}
			receive(batch, owners)
		}
	})
	return conn, nil
}

func (p *portablePool[T]) Close() { p.readers.Wait() }
