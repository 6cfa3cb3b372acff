package tunnel

import (
	"errors"
	"fmt"
	"net"
	"sync"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

const (
	// MaxStreams is how many TCP connections one joiner may have at once. Each has its own reliable
	// channel, numbered from 1, so that a loss on one does not delay another.
	MaxStreams = 128
	// windowGrowthBudget is the total by which the receive windows of one connection's streams may
	// exceed initialStreamWindow.
	windowGrowthBudget = 8 << 20
)

// A streamTable holds the streams of one connection, by channel number.
type streamTable struct {
	peer *peer
	// freeChannels has the numbers on which a joiner may open a stream. It is nil on the host.
	freeChannels chan uint8

	mu           sync.Mutex
	streams      [MaxStreams + 1]*stream
	lastID       uint32
	windowGrowth int
}

// newStreamTable returns an empty table, and registers its message handlers with p.
func newStreamTable(p *peer) *streamTable {
	t := &streamTable{peer: p}
	p.handlers[typeStreamData] = t.routeToStream((*stream).handleData)
	p.handlers[typeStreamFinish] = t.routeToStream((*stream).handleFinish)
	p.handlers[typeStreamClose] = t.routeToStream((*stream).handleClose)
	p.handlers[typeStreamCredit] = t.handleCredit
	return t
}

// enableOpening makes every channel available to openStream.
func (t *streamTable) enableOpening() {
	t.freeChannels = make(chan uint8, MaxStreams)
	for number := range uint8(MaxStreams) {
		t.freeChannels <- number + 1
	}
}

func isStreamChannel(channel wire.Channel) bool {
	return channel.Kind() == wire.Reliable && channel.Number() >= 1 && channel.Number() <= MaxStreams
}

// findStream returns the latest stream on channel, or nil.
func (t *streamTable) findStream(channel wire.Channel) *stream {
	if !isStreamChannel(channel) {
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.streams[channel.Number()]
}

// routeToStream returns a handler that calls handle with the stream of the message's channel.
func (t *streamTable) routeToStream(handle func(*stream, []byte) error) messageHandler {
	return func(channel wire.Channel, body []byte) error {
		s := t.findStream(channel)
		if s == nil || isClosed(s.closeReceived) {
			return fmt.Errorf("channel %v has no open stream", channel)
		}
		return handle(s, body)
	}
}

// handleCredit ignores the credit of an earlier stream, which creditChannel may deliver late.
func (t *streamTable) handleCredit(_ wire.Channel, body []byte) error {
	credit, err := parseStreamCredit(body)
	if err != nil {
		return err
	}
	if s := t.findStream(wire.Reliable.Numbered(credit.channel)); s != nil && s.id == credit.id {
		s.addCredit(credit.size)
	}
	return nil
}

// openStream starts to forward local to the host's TCP port with the number port. While all
// channels are in use it waits, after it has called onFull.
func (t *streamTable) openStream(local *net.TCPConn, port uint16, onFull func()) {
	p := t.peer
	if len(t.freeChannels) == 0 {
		onFull()
	}
	var number uint8
	select {
	case number = <-t.freeChannels:
	case <-p.ctx.Done():
		resetConnection(local)
		return
	}
	t.mu.Lock()
	t.lastID++
	s := newStream(t, wire.Reliable.Numbered(number), t.lastID)
	t.streams[number] = s
	t.mu.Unlock()
	p.workers.Go(func() {
		s.sendMessage(streamOpen{s.id, port}.encodeMessage())
		s.sendClose(s.forwardConnection(local))
		select {
		case <-s.closeReceived:
			t.freeChannels <- number
		case <-p.ctx.Done():
		}
	})
}

// acceptStream starts the stream with id that the joiner has opened on channel. A new goroutine
// calls connect, which forwards the stream and reports whether it was reset.
func (t *streamTable) acceptStream(channel wire.Channel, id uint32, connect func(*stream) (isReset bool)) error {
	if !isStreamChannel(channel) {
		return fmt.Errorf("channel %v is not a stream channel", channel)
	}
	if previous := t.findStream(channel); previous != nil {
		if !isClosed(previous.closeReceived) || !isClosed(previous.closeStarted) {
			return errors.New("the channel's previous stream is still open")
		}
		// A joiner that follows the protocol has received the close, so this does not wait for the network.
		<-previous.closeSent
	}
	s := newStream(t, channel, id)
	t.mu.Lock()
	t.streams[channel.Number()] = s
	t.mu.Unlock()
	t.peer.workers.Go(func() { s.sendClose(connect(s)) })
	return nil
}

// reserveGrowth takes up to size bytes from windowGrowthBudget, and returns how many it took.
func (t *streamTable) reserveGrowth(size int) int {
	t.mu.Lock()
	defer t.mu.Unlock()
	size = min(size, windowGrowthBudget-t.windowGrowth)
	t.windowGrowth += size
	return size
}

func (t *streamTable) releaseGrowth(size int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.windowGrowth -= size
}

func isClosed(channel <-chan struct{}) bool {
	select {
	case <-channel:
		return true
	default:
		return false
	}
}
