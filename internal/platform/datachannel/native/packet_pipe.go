package native

import (
	"bytes"
	"context"
	"net"
	"os"
	"time"

	"github.com/pion/transport/v5/deadline"
)

// receiveQueueLength bounds the inbound packets that wait for DTLS.
const receiveQueueLength = 128

// A packetPipe is the [net.PacketConn] under DTLS. It has one remote side, so it ignores addresses.
type packetPipe struct {
	send         func(packet []byte)
	inbound      chan []byte
	readDeadline *deadline.Deadline
	// ctx ends when the pipe closes.
	ctx    context.Context
	cancel context.CancelFunc
}

func newPacketPipe(send func(packet []byte)) *packetPipe {
	p := &packetPipe{send: send, inbound: make(chan []byte, receiveQueueLength), readDeadline: deadline.New()}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	return p
}

func (p *packetPipe) enqueuePacket(packet []byte) {
	select {
	case p.inbound <- bytes.Clone(packet):
	default:
	}
}

func (p *packetPipe) ReadFrom(buffer []byte) (int, net.Addr, error) {
	select {
	case packet := <-p.inbound:
		return copy(buffer, packet), p.LocalAddr(), nil
	case <-p.readDeadline.Done():
		return 0, nil, os.ErrDeadlineExceeded
	case <-p.ctx.Done():
		return 0, nil, net.ErrClosed
	}
}

func (p *packetPipe) WriteTo(packet []byte, _ net.Addr) (int, error) {
	if p.ctx.Err() != nil {
		return 0, net.ErrClosed
	}
	p.send(packet)
	return len(packet), nil
}

func (p *packetPipe) Close() error {
	p.cancel()
	return nil
}

func (*packetPipe) LocalAddr() net.Addr { return pipeAddr }

func (p *packetPipe) SetDeadline(t time.Time) error { return p.SetReadDeadline(t) }

func (p *packetPipe) SetReadDeadline(t time.Time) error {
	p.readDeadline.Set(t)
	return nil
}

// SetWriteDeadline does nothing, because WriteTo does not block.
func (*packetPipe) SetWriteDeadline(time.Time) error { return nil }

var pipeAddr net.Addr = new(net.UDPAddr)
