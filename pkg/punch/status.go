package punch

import (
	"fmt"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/client/endpoint"
	"github.com/punchthrough-net/punchthrough/internal/client/traversal"
)

// A Path is the kind of route that a connection uses. Higher is preferred,
// unless it has clearly more loss or delay.
type Path uint8

// The paths.
const (
	// NoPath is before a join succeeds, during an outage and after the end.
	NoPath = Path(traversal.None)
	// Rendezvous is through the server. It carries a game's first moments and
	// bridges a dead path: about 110 KiB at once, then 1 KiB a second.
	Rendezvous = Path(traversal.Rendezvous)
	// Relay is through a TURN relay.
	Relay = Path(traversal.Relay)
	// Direct is from one player's machine to the other's.
	Direct = Path(traversal.Direct)
)

// String returns "none", "rendezvous", "relay" or "direct".
func (p Path) String() string {
	if p > Direct {
		return fmt.Sprintf("Path(%d)", uint8(p))
	}
	return traversal.Kind(p).String()
}

// A Status is a connection's path, and why it has that one.
type Status struct {
	Path Path
	// Reason is for people, such as "relayed: both sides are behind symmetric NATs".
	Reason string
	// ReasonCode is the same for programs. Reason may have more detail, and its wording may change.
	ReasonCode ReasonCode
}

func convertStatus(status endpoint.Status) Status {
	return Status{Path(status.Path), status.Reason, ReasonCode(status.ReasonCode)}
}

// Stats describes a connection.
type Stats struct {
	Status
	// RTT is the round trip.
	RTT time.Duration
	// Loss is the share of recent packets sent that were lost, from 0 to 1.
	Loss float64
	// BytesSent and BytesReceived count whole packets, without UDP's headers.
	BytesSent, BytesReceived uint64
	// Queued is about how many bytes wait to be sent or, if reliable, acknowledged.
	Queued int
	// UnreliableDropped counts the unreliable messages that this side dropped:
	// the oldest, when the game sends faster than the path or reads too slowly.
	UnreliableDropped uint64
	// Jitter is the mean deviation of recent round trips from RTT.
	Jitter time.Duration
	// MaxPacketSize is the path's limit on a packet in bytes, without IP's and UDP's
	// headers. A larger message takes several packets.
	MaxPacketSize int
}

// Path is the connection's path now.
func (c *Conn) Path() Path { return c.Stats().Path }

// Stats describes the connection now.
func (c *Conn) Stats() Stats {
	c.endpoint.engine.Lock()
	defer c.endpoint.engine.Unlock()
	s := c.conn.LinkStats()
	return Stats{convertStatus(c.conn.Status()), s.RTT, s.Loss, s.BytesSent, s.BytesReceived, s.Queued, s.UnreliableDropped, s.Jitter, s.MaxPacketSize}
}

// Changes delivers each new Status, starting with the first path, and is closed
// when the connection ends. A game need not read it: only the latest 16 are kept.
func (c *Conn) Changes() <-chan Status {
	c.changesOnce.Do(func() {
		c.changes = make(statusChannel, endpoint.StatusBacklog)
		c.endpoint.engine.Lock()
		defer c.endpoint.engine.Unlock()
		c.conn.Observe(c.changes)
	})
	return c.changes
}

// A statusChannel is an [endpoint.StatusObserver] that drops its oldest status when it is full.
type statusChannel chan Status

func (c statusChannel) OnStatus(status endpoint.Status) {
	if len(c) == cap(c) {
		select {
		case <-c:
		default:
		}
	}
	c <- convertStatus(status)
}

func (c statusChannel) OnEnd() { close(c) }
