package socket

import (
	"bytes"
	"errors"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

const (
	// maxQueueDelay is how long a packet may wait for a stream.
	maxQueueDelay = 150 * time.Millisecond
	// maxQueued bounds the bytes that wait for one stream: maxQueueDelay at 14 Mbit/s.
	maxQueued = 256 << 10
	// stunReserve is additional capacity that only STUN transactions may use.
	stunReserve = 64 << 10
	// chunkSize is roughly the most bytes written at once; those can no longer be dropped.
	chunkSize = 4 << 10
)

var errQueueFull = errors.New("stream is stalled: its send queue is full")

// A sendQueue is a FIFO of frames. It drops a frame that has waited longer than maxQueueDelay, unless it is
// a STUN request or response.
type sendQueue struct {
	frames  bytes.Buffer
	entries []queued // one for each frame; those before head have been removed
	head    int
	// overdue holds the STUN transactions that have exceeded maxQueueDelay.
	overdue bytes.Buffer
}

type queued struct {
	since time.Time
	size  int32
	keep  bool
}

func (q *sendQueue) isEmpty() bool { return q.byteCount() == 0 }

func (q *sendQueue) byteCount() int { return q.overdue.Len() + q.frames.Len() }

func (q *sendQueue) pushPacket(now time.Time, packet []byte) error {
	q.dropExpired(now)
	keep, limit := wire.IsSTUNTransaction(packet), maxQueued
	if keep {
		limit += stunReserve
	}
	if q.byteCount()+len(packet) > limit {
		return errQueueFull
	}
	const framing = 3 // at most, in prefix or padding
	q.frames.Grow(len(packet) + framing)
	frame, err := wire.AppendStreamFrame(q.frames.AvailableBuffer(), packet)
	if err != nil {
		return err
	}
	q.frames.Write(frame)
	if q.head > len(q.entries)/2 {
		q.entries, q.head = append(q.entries[:0], q.entries[q.head:]...), 0
	}
	q.entries = append(q.entries, queued{now, int32(len(frame)), keep})
	return nil
}

// popChunk removes about chunkSize bytes of whole frames, and appends them to chunk.
func (q *sendQueue) popChunk(now time.Time, chunk []byte) []byte {
	q.dropExpired(now)
	chunk = append(chunk, q.overdue.Bytes()...)
	q.overdue.Reset()
	for ; q.head < len(q.entries) && len(chunk) < chunkSize; q.head++ {
		chunk = append(chunk, q.frames.Next(int(q.entries[q.head].size))...)
	}
	if q.isEmpty() && q.frames.Cap() > maxQueued/2 {
		*q = sendQueue{} // release the memory that a stall used
	}
	return chunk
}

func (q *sendQueue) dropExpired(now time.Time) {
	for ; q.head < len(q.entries) && now.Sub(q.entries[q.head].since) > maxQueueDelay; q.head++ {
		entry := q.entries[q.head]
		if frame := q.frames.Next(int(entry.size)); entry.keep {
			q.overdue.Write(frame)
		}
	}
}
