package tunnel

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

const (
	// greetingTimeout is how long a side waits for the other's first message before it reports
	// Joined without it. A peer of the first release sends none.
	greetingTimeout      = 500 * time.Millisecond
	greetingPollInterval = 50 * time.Millisecond
)

// A messageHandler handles the body of a message that arrived on channel. It runs on the goroutine
// that reads the connection, so it must not wait, and must not retain body. An error ends the tunnel.
type messageHandler func(channel wire.Channel, body []byte) error

// A peer is the state that both ends of a tunnel have.
type peer struct {
	conn Conn
	// ctx ends when the tunnel does. Its cause is the tunnel's result.
	ctx    context.Context
	cancel context.CancelCauseFunc
	// workers are the goroutines that must return before Left is reported.
	workers sync.WaitGroup
	// handlers belongs to the goroutine that calls runUntilEnd.
	handlers map[messageType]messageHandler
	streams  *streamTable

	report Reporter
	// reportJoined reports Joined on its first call, and then closes joined.
	reportJoined func()
	joined       chan struct{}
	// greeted is closed by markGreeted when the other side's first message has been handled.
	greeted     chan struct{}
	markGreeted func()
}

// newPeer returns a peer on conn that ends with ctx, and passes its events to report.
func newPeer(ctx context.Context, conn Conn, report Reporter) *peer {
	conn.EnableBurstQueue()
	p := &peer{conn: conn, report: report, handlers: map[messageType]messageHandler{}, greeted: make(chan struct{})}
	p.ctx, p.cancel = context.WithCancelCause(ctx)
	p.joined = make(chan struct{})
	p.reportJoined = sync.OnceFunc(func() {
		report(Event{Kind: Joined})
		close(p.joined)
	})
	p.markGreeted = sync.OnceFunc(func() { close(p.greeted) })
	p.streams = newStreamTable(p)
	return p
}

// reportEvent reports event. If Joined, which waits for the other side's first message, has not been
// reported, a worker reports event after it.
func (p *peer) reportEvent(event Event) {
	if isClosed(p.joined) {
		p.report(event)
		return
	}
	p.workers.Go(func() {
		select {
		case <-p.joined:
			p.report(event)
		case <-p.ctx.Done():
		}
	})
}

// sendControl sends message, which starts with its type, on controlChannel. The send fails only if
// the other side has gone or has stopped acknowledging.
func (p *peer) sendControl(message []byte) { _ = p.conn.TrySend(message, controlChannel) }

// closeWithError ends the tunnel with err, and gives the other side reason.
func (p *peer) closeWithError(err error, reason string) {
	p.conn.CloseWithReason(reason)
	p.cancel(err)
}

// runUntilEnd dispatches messages until the tunnel ends, closes the connection, waits for the
// workers and returns why it ended. handleDatagram receives the datagrams of flows.
func (p *peer) runUntilEnd(handleDatagram func(channel uint8, datagram []byte)) error {
	for p.ctx.Err() == nil {
		message, err := p.conn.Receive(p.ctx)
		switch {
		case err != nil:
			p.cancel(err)
		case !message.Channel.IsReliable() && message.Channel != typedDatagramChannel:
			handleDatagram(message.Channel.Number(), message.Data)
		case len(message.Data) > 0:
			p.dispatchMessage(message.Channel, message.Data[0], message.Data[1:])
		}
	}
	p.conn.CloseWithReason("")
	p.workers.Wait()
	return context.Cause(p.ctx)
}

func (p *peer) dispatchMessage(channel wire.Channel, kind messageType, body []byte) {
	handle := p.handlers[kind]
	if handle == nil {
		return
	}
	if err := handle(channel, body); err != nil {
		err = fmt.Errorf("invalid tunnel message of type %d: %w", kind, err)
		p.closeWithError(err, err.Error())
	}
}

// isGreetingMissing waits for the other side's first message, and reports whether timeout passed
// without it. Time counts at a twentieth while this side has unacknowledged data, because the path
// may then be delaying the message.
func (p *peer) isGreetingMissing(timeout time.Duration) bool {
	ticker := time.NewTicker(greetingPollInterval)
	defer ticker.Stop()
	for timeout > 0 {
		select {
		case <-p.greeted:
			return false
		case <-p.ctx.Done():
			return false
		case <-ticker.C:
		}
		if p.conn.QueuedBytes() == 0 {
			timeout -= greetingPollInterval
		} else {
			timeout -= greetingPollInterval / 20
		}
	}
	return true
}
