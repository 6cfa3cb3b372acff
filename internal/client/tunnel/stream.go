package tunnel

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

const (
	// A stream's receive window starts at initialStreamWindow, and grows by each byte that the game
	// reads, up to maxStreamWindow. That allows 100 Mbit/s at an RTT of 100 ms.
	initialStreamWindow = 128 << 10
	maxStreamWindow     = 1536 << 10
	// maxStreamPayload makes a data message fill four packets. A message is delivered only when it
	// is complete, so a larger one would add delay on a slow path.
	maxStreamPayload = 4*wire.FragmentSize - 1
	streamReadSize   = 4 * maxStreamPayload
	// maxQueuedBytes pauses all streams of a connection whose other side grants credit without
	// acknowledging data. It exceeds the total of the receive windows.
	maxQueuedBytes    = MaxStreams*initialStreamWindow + 2*windowGrowthBudget
	queuePollInterval = 50 * time.Millisecond
	// resetLinger is how long the data that precedes a reset may take to be forwarded.
	resetLinger = 2 * time.Second
)

// A stream is one TCP connection of a game. Each side sends data, then a finish if its game has
// closed the connection for writing, and last a close, which says whether to reset the connection.
type stream struct {
	table   *streamTable
	channel wire.Channel
	id      uint32
	// inbound ends when no more data will arrive, other than after a finish: the other side has
	// reset the stream, or the tunnel has ended.
	inbound      context.Context
	abortInbound context.CancelFunc
	// closeStarted and closeSent are closed before and after this side queues its close.
	closeReceived, closeStarted, closeSent chan struct{}
	// creditAdded and dataAdded have a token when the fields below have changed.
	creditAdded, dataAdded chan struct{}

	mu sync.Mutex
	// sendCredit is how many more bytes this side may send, and receiveCredit the other side.
	sendCredit, receiveCredit int
	// pending has been received and not yet written to the game.
	pending    []byte
	isFinished bool
}

func newStream(table *streamTable, channel wire.Channel, id uint32) *stream {
	s := &stream{
		table: table, channel: channel, id: id, sendCredit: initialStreamWindow, receiveCredit: initialStreamWindow,
		closeReceived: make(chan struct{}), closeStarted: make(chan struct{}), closeSent: make(chan struct{}),
		creditAdded: make(chan struct{}, 1), dataAdded: make(chan struct{}, 1),
	}
	s.inbound, s.abortInbound = context.WithCancel(table.peer.ctx)
	return s
}

// forwardConnection copies between local and the other side until both directions have ended,
// closes local, and reports whether the stream was reset.
func (s *stream) forwardConnection(local *net.TCPConn) (isReset bool) {
	// Each direction has resetLinger to forward its remaining data once the opposite one has failed.
	outbound, abortOutbound := context.WithCancel(s.inbound)
	defer abortOutbound()
	defer context.AfterFunc(outbound, func() { _ = local.SetReadDeadline(time.Now()) })()
	defer context.AfterFunc(s.inbound, func() { _ = local.SetWriteDeadline(time.Now().Add(resetLinger)) })()
	writeFailed, writeResult := make(chan struct{}), make(chan error, 1)
	go func() {
		err := s.copyToGame(local)
		if err != nil {
			close(writeFailed)
			time.AfterFunc(resetLinger, abortOutbound)
		}
		writeResult <- err
	}()
	readErr := s.copyFromGame(outbound, local)
	if readErr != nil {
		s.abortInbound()
	} else if !isClosed(writeFailed) { // a write that reports a reset leaves only EOF for the read
		s.sendMessage([]byte{typeStreamFinish})
	}
	writeErr := <-writeResult
	// A game that has been given all its data and a finish keeps them when the tunnel ends.
	if writeErr != nil || readErr != nil && s.table.peer.ctx.Err() == nil {
		resetConnection(local)
		return true
	}
	local.Close()
	return false
}

// resetConnection closes conn with a TCP reset.
func resetConnection(conn *net.TCPConn) {
	_ = conn.SetLinger(0) // fails only if conn has already been reset
	conn.Close()
}

// copyFromGame sends what local reads, as credit allows. It returns nil at EOF.
func (s *stream) copyFromGame(ctx context.Context, local *net.TCPConn) error {
	buffer := make([]byte, 1+streamReadSize)
	for {
		credit, err := s.waitForCredit(ctx)
		if err != nil {
			return err
		}
		size, err := local.Read(buffer[1:][:min(credit, streamReadSize)])
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		s.mu.Lock()
		s.sendCredit -= size
		s.mu.Unlock()
		s.sendData(buffer[:1+size])
	}
}

// waitForCredit returns how many bytes may be sent, once that is positive.
func (s *stream) waitForCredit(ctx context.Context) (int, error) {
	for {
		s.mu.Lock()
		credit := s.sendCredit
		s.mu.Unlock()
		var retry <-chan time.Time
		if s.table.peer.conn.QueuedBytes() > maxQueuedBytes {
			retry = time.After(queuePollInterval)
		} else if credit > 0 {
			return credit, nil
		}
		select {
		case <-s.creditAdded:
		case <-retry:
		case <-ctx.Done():
			return 0, ctx.Err()
		}
	}
}

// sendData sends buffer[1:] as data messages. It overwrites the byte before each payload with the type.
func (s *stream) sendData(buffer []byte) {
	conn := s.table.peer.conn
	nextMessage := func() []byte {
		buffer[0] = typeStreamData
		return buffer[:min(len(buffer), 1+maxStreamPayload)]
	}
	conn.Batch(func() {
		for len(buffer) > 1 && conn.TrySend(nextMessage(), s.channel) == nil {
			buffer = buffer[len(nextMessage())-1:]
		}
	})
	for ; len(buffer) > 1; buffer = buffer[len(nextMessage())-1:] {
		s.sendMessage(nextMessage())
	}
}

// sendMessage sends message on the stream's channel. The send fails only once the tunnel has ended.
func (s *stream) sendMessage(message []byte) {
	p := s.table.peer
	_ = p.conn.Send(p.ctx, message, s.channel)
}

// sendClose sends the stream's last message, and frees its buffer.
func (s *stream) sendClose(isReset bool) {
	s.abortInbound()
	close(s.closeStarted)
	s.takePending(nil)
	s.sendMessage(encodeFlag(typeStreamClose, isReset))
	close(s.closeSent)
}

// copyToGame writes the received data to local, and grants credit for it. It returns nil after it
// has passed on a finish.
func (s *stream) copyToGame(local *net.TCPConn) error {
	window, ungranted := initialStreamWindow, 0
	defer func() { s.table.releaseGrowth(window - initialStreamWindow) }()
	var data []byte
	for {
		abortErr := s.inbound.Err() // read first, so that all data before a reset is written
		var isFinished bool
		data, isFinished = s.takePending(data[:0])
		switch {
		case len(data) > 0:
		case isFinished:
			return local.CloseWrite()
		case abortErr != nil:
			return abortErr
		default:
			select {
			case <-s.dataAdded:
			case <-s.inbound.Done():
			}
			continue
		}
		if _, err := local.Write(data); err != nil {
			return err
		}
		ungranted += len(data)
		if ungranted >= window/8 {
			growth := s.table.reserveGrowth(min(ungranted, maxStreamWindow-window))
			s.grantCredit(ungranted + growth)
			window, ungranted = window+growth, 0
		}
	}
}

// takePending returns the pending data and whether a finish follows it. spare becomes the new buffer.
func (s *stream) takePending(spare []byte) (data []byte, isFinished bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	data, s.pending = s.pending, spare
	return data, s.isFinished
}

// grantCredit allows the other side to send size more bytes.
func (s *stream) grantCredit(size int) {
	s.mu.Lock()
	s.receiveCredit += size
	s.mu.Unlock()
	credit := streamCredit{s.channel.Number(), s.id, uint32(size)}
	_ = s.table.peer.conn.Send(s.inbound, credit.encodeMessage(), creditChannel) // fails only once no more data is expected
}

func (s *stream) addCredit(size uint32) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sendCredit = min(s.sendCredit+int(min(size, maxStreamWindow)), maxStreamWindow)
	addToken(s.creditAdded)
}

func (s *stream) handleData(data []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.isFinished || len(data) > s.receiveCredit {
		return fmt.Errorf("%d bytes of data follow a finish or exceed the credit of %d", len(data), s.receiveCredit)
	}
	s.receiveCredit -= len(data)
	if !isClosed(s.closeStarted) {
		s.pending = append(s.pending, data...)
		addToken(s.dataAdded)
	}
	return nil
}

func (s *stream) handleFinish([]byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.isFinished = true
	addToken(s.dataAdded)
	return nil
}

// handleClose handles the other side's last message. Without a finish before it, it counts as a reset.
func (s *stream) handleClose(body []byte) error {
	s.mu.Lock()
	isReset := parseFlag(body) || !s.isFinished
	s.mu.Unlock()
	if isReset {
		s.abortInbound()
	}
	close(s.closeReceived)
	return nil
}

// addToken makes sure that signal, whose capacity is 1, has a token.
func addToken(signal chan<- struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}
