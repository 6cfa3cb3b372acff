package punch

import (
	"github.com/punchthrough-net/punchthrough/internal/protocol/link"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// A Channel says how a message is delivered. Each of the four kinds below has
// 256 channels, such as Reliable.Numbered(3), and a stall on one holds up no
// other. Channels need no opening.
type Channel uint16

// The kinds of channel, each with the number 0.
const (
	// Unreliable messages arrive at most once, in any order.
	Unreliable = Channel(wire.Unreliable)
	// Sequenced messages are unreliable and never stale: one that is overtaken
	// by a later one on its channel is dropped.
	Sequenced = Channel(wire.Sequenced)
	// ReliableUnordered messages arrive exactly once, each as soon as it is whole.
	ReliableUnordered = Channel(wire.ReliableUnordered)
	// Reliable messages arrive exactly once, in the order sent on their channel.
	Reliable = Channel(wire.Reliable)
)

// Numbered returns channel n of the same kind as c.
func (c Channel) Numbered(n uint8) Channel { return Channel(wire.Channel(c).Numbered(n)) }

// Number returns the n that [Channel.Numbered] gave c.
func (c Channel) Number() uint8 { return wire.Channel(c).Number() }

// Kind returns [Unreliable], [Sequenced], [ReliableUnordered] or [Reliable].
func (c Channel) Kind() Channel { return Channel(wire.Channel(c).Kind()) }

// IsReliable reports whether every message sent on c arrives.
func (c Channel) IsReliable() bool { return wire.Channel(c).IsReliable() }

// IsValid reports whether c is of one of the four kinds.
func (c Channel) IsValid() bool { return wire.Channel(c).IsValid() }

// String returns the kind and the number, such as "reliable/3".
func (c Channel) String() string { return wire.Channel(c).String() }

// The largest messages, the same on every path. An unreliable message of up to
// 1,200 bytes takes one packet; a longer one is lost if any of its packets is.
const (
	MaxReliable   = link.MaxReliable   // 1 MiB
	MaxUnreliable = link.MaxUnreliable // 8 KiB
)

// A Message is one that the peer sent.
type Message struct {
	Channel Channel
	// Data is valid until the next Receive or Poll on the same connection.
	Data []byte
}
