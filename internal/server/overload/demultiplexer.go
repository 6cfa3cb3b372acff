// Package overload decides what a rendezvous server does first when it cannot do everything.
//
// The goroutine that reads a socket relays packets at once, and passes link packets to a
// [Demultiplexer], which copies them into a bounded queue for each priority. One worker goroutine feeds
// the signaling server from those queues in short time slices, and only within the process's CPU quota.
// Relaying therefore never waits for the signaling server's lock or for a handshake.
package overload

import (
	"sync/atomic"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// maxSpareDelay is the queue delay up to which there is spare capacity.
const maxSpareDelay = 20 * time.Millisecond

// A class is the priority of a packet. The worker takes lower values first.
type class uint8

const (
	// classConnected has heartbeats, requests, forwarded packets and the ends of admitted handshakes.
	classConnected class = iota
	// classReturning has the Hellos that claim priority, and classNew all others.
	classReturning
	classNew
	classCount
)

func classifyPacket(packet []byte) class {
	switch wire.Type(packet[0]) {
	case wire.TypeHello:
		return classNew
	case wire.TypeHelloWithCookie:
		if request, err := wire.ParseHelloWithCookie(packet); err == nil && request.Flags != 0 {
			return classReturning
		}
		return classNew
	default:
		return classConnected
	}
}

// A Demultiplexer queues link packets by priority for [Demultiplexer.Run], and reports the load. It is safe for concurrent use.
type Demultiplexer struct {
	queues  [classCount]packetQueue
	monitor monitor
	// wake has an element if a reader has run since the worker last waited.
	wake chan struct{}
	// isCPULimited is true while the process is near its CPU quota.
	isCPULimited atomic.Bool
	// readDelayEnd is the argument of the last call to RecordReadDelay, or nil.
	readDelayEnd atomic.Pointer[time.Time]
}

// NewDemultiplexer returns a demultiplexer with empty queues.
func NewDemultiplexer() *Demultiplexer { return &Demultiplexer{wake: make(chan struct{}, 1)} }

// Receive queues copies of packets, which are link packets that arrived on conn. It drops those whose
// queue is full, and never waits for the worker.
func (d *Demultiplexer) Receive(conn socket.Conn, packets []socket.Packet) {
	now := time.Now()
	dropCount, hasConnectedDrop := 0, false
	for _, packet := range packets {
		if class := classifyPacket(packet.Data); !d.queues[class].pushPacket(now, conn, packet) {
			dropCount++
			hasConnectedDrop = hasConnectedDrop || class == classConnected
		}
	}
	if dropCount > 0 {
		d.monitor.recordQueueDrops(now, dropCount, hasConnectedDrop)
	}
	select {
	case d.wake <- struct{}{}:
	default:
	}
}

// OnStreamClosed does nothing, since the client may return over another transport within its lease.
func (*Demultiplexer) OnStreamClosed(socket.Conn) {}

// IsCPULimited reports whether the process is near its CPU quota, so that fewer wakeups are worth a short delay.
func (d *Demultiplexer) IsCPULimited() bool { return d.isCPULimited.Load() }

// RecordReadDelay records that the UDP reader sleeps until end, so the worker need not yield to it before then.
func (d *Demultiplexer) RecordReadDelay(end time.Time) { d.readDelayEnd.Store(&end) }

func (d *Demultiplexer) isReaderSleeping(now time.Time) bool {
	end := d.readDelayEnd.Load()
	return end != nil && now.Before(*end)
}

// CoreFraction returns the CPU quota as a fraction of one core, from 0.1 to 1.
func (d *Demultiplexer) CoreFraction() float64 { return d.monitor.computeCoreFraction() }

// HasSpareCapacity reports whether, at now, every queue is short and the CPU quota allows admission.
func (d *Demultiplexer) HasSpareCapacity(now time.Time) bool {
	for class := range d.queues {
		if d.queues[class].measureDelay(now) > maxSpareDelay {
			return false
		}
	}
	admissionWait, _ := d.monitor.computeWaits(now)
	return admissionWait == 0
}

// BehindUntil returns the time until which a client's silence may be the server's own delay or packet loss.
func (d *Demultiplexer) BehindUntil(now time.Time) time.Time {
	delay := d.queues[classConnected].measureDelay(now)
	return d.monitor.recordDelay(now, delay)
}

// Status returns the load at now.
func (d *Demultiplexer) Status(now time.Time) Status {
	delay := d.queues[classConnected].measureDelay(now)
	d.monitor.recordDelay(now, delay)
	return d.monitor.buildStatus(now, delay)
}
