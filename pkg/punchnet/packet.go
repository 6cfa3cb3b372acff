package punchnet

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"

	"github.com/punchthrough-net/punchthrough/pkg/punch"
)

// ErrUnknownPeer is returned for a datagram to an address that has no connection.
var ErrUnknownPeer = errors.New("no connection to that peer; it has left, or was never added")

// A PacketConn is a [net.PacketConn] over any number of peers. Each datagram is one message. Peers are
// read in turn, and each has its own bounded queue, so a flood from one does not displace another's
// datagrams.
type PacketConn struct {
	deadlines
	endpoint *punch.Endpoint
	channel  punch.Channel
	received chan receivedDatagram
	life     context.Context
	end      context.CancelFunc

	mu sync.Mutex
	// A peer has several connections when both sides have dialled, or it has come
	// back before its old one timed out. All are read, and the last is written to.
	peers map[Addr][]*punch.Conn
}

// A receivedDatagram passes a message to ReadFrom, which signals on copied when it no longer needs the
// buffer.
type receivedDatagram struct {
	data   []byte
	from   net.Addr
	copied chan<- struct{}
}

// NewPacketConn returns a PacketConn with no peers yet. It writes on channel,
// which is [punch.Unreliable] to behave as UDP does, and reads from every channel.
func NewPacketConn(endpoint *punch.Endpoint, channel punch.Channel) *PacketConn {
	p := &PacketConn{
		local: Addr(endpoint.Key()), endpoint: endpoint, channel: channel,
		received: make(chan receivedDatagram), peers: map[Addr][]*punch.Conn{},
	}
	p.life, p.end = context.WithCancel(context.Background())
	return p
}

// AddListener adds each player who joins through listener, and does not block. Closing p closes listener.
func (p *PacketConn) AddListener(listener *punch.Listener) {
	go func() {
		defer listener.Close()
		for {
			conn, err := listener.Accept(p.life)
			if err != nil {
				return
			}
			p.Add(conn)
		}
	}()
}

// Add adds a peer for as long as conn lasts, and returns its address. It panics
// if conn is from StartDial and does not know its peer yet.
func (p *PacketConn) Add(conn *punch.Conn) Addr {
	addr := Addr(conn.Peer())
	if addr == (Addr{}) {
		panic("punchnet: Add needs a connection that has been made")
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.peers[addr] = append(p.peers[addr], conn)
	if p.life.Err() != nil {
		conn.Close()
	}
	go func() {
		p.forwardMessages(conn, addr)
		discardMessages(conn)
		p.removeConn(conn, addr)
	}()
	return addr
}

// forwardMessages passes conn's messages to ReadFrom, until conn ends or p is closed.
func (p *PacketConn) forwardMessages(conn *punch.Conn, from net.Addr) {
	for copied := make(chan struct{}, 1); ; <-copied {
		message, err := conn.Receive(p.life)
		if err != nil {
			return
		}
		select {
		case p.received <- receivedDatagram{message.Data, from, copied}:
		case <-p.life.Done():
			return
		}
	}
}

func (p *PacketConn) removeConn(conn *punch.Conn, addr Addr) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.peers[addr] = slices.DeleteFunc(p.peers[addr], func(c *punch.Conn) bool { return c == conn })
	if len(p.peers[addr]) == 0 {
		delete(p.peers, addr)
	}
}

// ReadFrom waits for a datagram from any peer, and returns its sender's [Addr].
// As with UDP, what does not fit in b is lost, and a peer's leaving is no error.
// Once p or its endpoint is closed, the error is [net.ErrClosed].
func (p *PacketConn) ReadFrom(b []byte) (n int, from net.Addr, err error) {
	err = p.read.runWithContext(func(ctx context.Context) error {
		select {
		case a := <-p.received:
			n, from = copy(b, a.data), a.from
			a.copied <- struct{}{}
			return nil
		case <-p.endpoint.Done():
			return net.ErrClosed
		case <-ctx.Done():
			return ctx.Err()
		}
	})
	return n, from, opError("read", p.local, nil, err)
}

// WriteTo sends b, of at most [punch.MaxUnreliable] bytes on an unreliable
// channel, to the peer with that [Addr]. Up to 1,200 bytes fit in one packet.
func (p *PacketConn) WriteTo(b []byte, to net.Addr) (int, error) {
	err := p.write.runWithContext(func(ctx context.Context) error {
		conn, err := p.findConn(to)
		if err != nil {
			return err
		}
		return conn.Send(ctx, b, p.channel)
	})
	if err != nil {
		return 0, opError("write", p.local, to, err)
	}
	return len(b), nil
}

func (p *PacketConn) findConn(to net.Addr) (*punch.Conn, error) {
	addr, ok := to.(Addr)
	if !ok {
		return nil, fmt.Errorf("the address is a %T, not a punchnet.Addr", to)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, conn := range slices.Backward(p.peers[addr]) {
		select {
		case <-conn.Done():
		default:
			return conn, nil
		}
	}
	return nil, ErrUnknownPeer
}

// Close closes every connection and listener that was added, without waiting.
func (p *PacketConn) Close() error {
	if err := p.closeDeadlines(); err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.end()
	for _, conns := range p.peers {
		for _, conn := range conns {
			conn.Close()
		}
	}
	return nil
}
