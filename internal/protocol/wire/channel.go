package wire

import "fmt"

// A Channel says how a message is delivered. There are four kinds, and
// [Channel.Numbered] makes 256 independent channels of each: order holds only
// within a channel, and a loss or a backlog on one never holds up another.
// Channels need no opening. The receiver is told which one a message came on.
type Channel uint16

// The four kinds of channel, each with number 0. None ever delivers a message
// twice, in part or damaged.
const (
	// Unreliable messages may be lost or arrive in any order. Use it for voice,
	// effects, and whatever the game numbers for itself.
	Unreliable Channel = iota << 8
	// Sequenced messages may be lost, but one that has been overtaken is
	// dropped, so the game never sees stale state. Use it for positions and inputs.
	Sequenced
	// ReliableUnordered messages all arrive, each as soon as it can. Use it for
	// events that do not depend on each other.
	ReliableUnordered
	// Reliable messages all arrive, in the order they were sent. Use it for
	// chat, commands and downloads.
	Reliable
)

// Numbered returns channel n of the same kind as c, as in Reliable.Numbered(2).
func (c Channel) Numbered(n uint8) Channel { return c&^0xFF | Channel(n) }

// Number returns the number that [Channel.Numbered] gave c.
func (c Channel) Number() uint8 { return uint8(c) }

// Kind returns [Unreliable], [Sequenced], [ReliableUnordered] or [Reliable].
func (c Channel) Kind() Channel { return c.Numbered(0) }

// IsValid reports whether c is of one of the four kinds.
func (c Channel) IsValid() bool { return c.Kind() <= Reliable }

// IsReliable reports whether every message sent on c arrives.
func (c Channel) IsReliable() bool { return c.Kind() == ReliableUnordered || c.Kind() == Reliable }

// String returns the kind and the number, such as "reliable/2".
func (c Channel) String() string {
	if !c.IsValid() {
		return fmt.Sprintf("Channel(%#x)", uint16(c))
	}
	kinds := [...]string{"unreliable", "sequenced", "reliable-unordered", "reliable"}
	return fmt.Sprintf("%s/%d", kinds[c>>8], c.Number())
}
