package punchnet

import (
	"context"
	"errors"
	"net"
	"os"
	"sync"
	"time"
)

// A deadline converts a deadline of package net, which can change during a wait, into contexts, whose
// deadlines cannot. The zero value means no deadline.
type deadline struct {
	mu     sync.Mutex
	ctx    context.Context
	cancel func()
	closed bool
}

func (d *deadline) setTime(at time.Time) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed {
		return net.ErrClosed
	}
	d.replaceContext(at)
	return nil
}

func (d *deadline) replaceContext(at time.Time) {
	if d.cancel != nil {
		d.cancel()
	}
	if at.IsZero() {
		d.ctx, d.cancel = context.WithCancel(context.Background())
	} else {
		d.ctx, d.cancel = context.WithDeadline(context.Background(), at)
	}
}

// markClosed cancels all current and future waits. It returns false if d was already closed.
func (d *deadline) markClosed() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.cancel != nil {
		d.cancel()
	}
	first := !d.closed
	d.closed = true
	return first
}

// currentContext returns the context for a wait, or an error if d is closed or has passed.
func (d *deadline) currentContext() (context.Context, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case d.closed:
		return nil, net.ErrClosed
	case d.ctx == nil:
		d.replaceContext(time.Time{})
	case d.ctx.Err() != nil:
		return nil, os.ErrDeadlineExceeded
	}
	return d.ctx, nil
}

// runWithContext calls wait, and repeats the call if only a change of the deadline interrupted it.
func (d *deadline) runWithContext(wait func(context.Context) error) error {
	for {
		ctx, err := d.currentContext()
		if err != nil {
			return err
		}
		err = wait(ctx)
		if err == nil || !errors.Is(err, ctx.Err()) {
			return err
		}
	}
}

// deadlines are the part that net.Conn and net.PacketConn have in common.
type deadlines struct {
	local       net.Addr
	read, write deadline
}

// LocalAddr returns this endpoint's [Addr].
func (d *deadlines) LocalAddr() net.Addr { return d.local }

// SetDeadline sets both the read and the write deadline.
func (d *deadlines) SetDeadline(t time.Time) error {
	if err := d.SetReadDeadline(t); err != nil {
		return err
	}
	return d.SetWriteDeadline(t)
}

// SetReadDeadline bounds reads, those that already wait included. The zero time is no bound.
func (d *deadlines) SetReadDeadline(t time.Time) error {
	return opError("set", d.local, nil, d.read.setTime(t))
}

// SetWriteDeadline bounds writes, those that already wait included. The zero time is no bound.
func (d *deadlines) SetWriteDeadline(t time.Time) error {
	return opError("set", d.local, nil, d.write.setTime(t))
}

// closeDeadlines cancels all reads and writes. It returns an error if they were already closed.
func (d *deadlines) closeDeadlines() error {
	d.write.markClosed()
	if !d.read.markClosed() {
		return opError("close", d.local, nil, net.ErrClosed)
	}
	return nil
}
