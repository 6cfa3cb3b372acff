// Package spool decouples a program from the reader of its output.
package spool

import (
	"bytes"
	"io"
	"sync/atomic"
	"time"
)

const (
	// Capacity is the number of writes that a [Writer] queues. When the queue is
	// full the oldest is dropped, since the newest describe the current state.
	Capacity = 1024
	// DrainTimeout is how long blocked output may delay a program's exit.
	DrainTimeout = time.Second
)

// A Writer queues each write and never blocks. It is safe for concurrent use.
type Writer struct {
	queue            chan []byte
	closing, drained chan struct{}
	dropCount        atomic.Uint64
}

// NewWriter starts a goroutine that copies writes to output until [Writer.Drain].
func NewWriter(output io.Writer) *Writer {
	w := &Writer{queue: make(chan []byte, Capacity), closing: make(chan struct{}), drained: make(chan struct{})}
	go w.copyTo(output)
	return w
}

func (w *Writer) copyTo(output io.Writer) {
	defer close(w.drained)
	for {
		select {
		case line := <-w.queue:
			if _, err := output.Write(line); err != nil {
				w.dropCount.Add(1)
			}
		case <-w.closing:
			if len(w.queue) == 0 {
				return
			}
		}
	}
}

// Write queues a copy of line. It never fails.
func (w *Writer) Write(line []byte) (int, error) {
	line = bytes.Clone(line)
	for {
		select {
		case w.queue <- line:
			return len(line), nil
		default:
		}
		select {
		case <-w.queue:
			w.dropCount.Add(1)
		default:
		}
	}
}

// DropCount returns the number of writes lost to a full queue or an output error.
func (w *Writer) DropCount() uint64 { return w.dropCount.Load() }

// Drain waits until the queue is written or deadline passes. It may be called once.
func (w *Writer) Drain(deadline time.Time) {
	close(w.closing)
	select {
	case <-w.drained:
	case <-time.After(time.Until(deadline)):
	}
}
