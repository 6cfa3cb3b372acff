package replication

import (
	"cmp"
	"maps"
	"slices"

	"github.com/punchthrough-net/punchthrough/internal/protocol/rangeset"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// maxTombstones bounds the tombstones in one set, and maxTombstoneRanges the ranges in
// each. A recipient that lacks the messages beyond these limits lacks later ones too.
const maxTombstones, maxTombstoneRanges = 2048, 64

// A tombstoneSet records evicted messages: one tombstone for each origin, channel and audience.
type tombstoneSet struct{ byKey map[tombstoneKey]*tombstone }

type tombstoneKey struct {
	origin   wire.MemberID
	channel  wire.Channel
	audience Audience
}

type tombstone struct {
	sequences rangeset.Set
	// ordinal is that of the first message, so that the tombstone precedes every later one.
	ordinal uint64
}

func (t *tombstone) lastSequence() uint64 { return t.sequences[len(t.sequences)-1][1] }

// add records m, which may be a tombstone itself.
func (s *tombstoneSet) add(m *message) {
	key := tombstoneKey{m.origin, m.channel, m.audience}
	t := s.byKey[key]
	if t == nil {
		if len(s.byKey) == maxTombstones {
			s.evictOldest()
		}
		t = &tombstone{ordinal: m.ordinal}
		setEntry(&s.byKey, key, t)
	}
	t.sequences.Add(m.sequence)
	if m.tombstone {
		for _, r := range decodeSequences(m) {
			t.sequences.AddRange(r[0], r[1])
		}
	}
	t.sequences = t.sequences[max(len(t.sequences)-maxTombstoneRanges, 0):]
}

// evictOldest removes the older half of the tombstones.
func (s *tombstoneSet) evictOldest() {
	median := s.toMessages()[maxTombstones/2].ordinal
	maps.DeleteFunc(s.byKey, func(_ tombstoneKey, t *tombstone) bool { return t.ordinal <= median })
}

// removeDelivered removes the tombstones whose last message is in delivered.
func (s *tombstoneSet) removeDelivered(delivered rangeset.Set) {
	maps.DeleteFunc(s.byKey, func(_ tombstoneKey, t *tombstone) bool { return delivered.Contains(t.lastSequence()) })
}

// toMessages returns the tombstones in the order of their first messages.
func (s *tombstoneSet) toMessages() []message {
	messages := make([]message, 0, len(s.byKey))
	for key, t := range s.byKey {
		messages = append(messages, message{
			origin: key.origin, channel: key.channel, audience: key.audience, tombstone: true,
			sequence: t.lastSequence(), ordinal: t.ordinal, data: wire.Encode(t.sequences),
		})
	}
	sortByOrdinal(messages)
	return messages
}

// decodeSequences returns the sequence numbers that the tombstone m names. It ignores a malformed set.
func decodeSequences(m *message) rangeset.Set {
	sequences, _ := wire.Decode[rangeset.Set](m.data)
	return sequences[:min(len(sequences), maxTombstoneRanges)]
}

// evictOldest replaces the oldest of messages by tombstones, until the rest cost at most maxSize.
func evictOldest(messages []message, maxSize int) []message {
	firstKept := len(messages)
	for firstKept > 0 && messages[firstKept-1].cost() <= maxSize {
		firstKept--
		maxSize -= messages[firstKept].cost()
	}
	var evicted tombstoneSet
	for i := range firstKept {
		evicted.add(&messages[i])
	}
	return append(evicted.toMessages(), messages[firstKept:]...)
}

func sortByOrdinal(messages []message) {
	slices.SortStableFunc(messages, func(a, b message) int { return cmp.Compare(a.ordinal, b.ordinal) })
}

// A broadcastIndex has one origin's last reliable message to everyone on each channel, without its data.
type broadcastIndex map[wire.Channel]message

func (b *broadcastIndex) recordBroadcast(m *message) {
	if m.sequence != 0 && !m.tombstone && m.audience.Route == wire.RouteToAll {
		setEntry((*map[wire.Channel]message)(b), m.channel, message{origin: m.origin, channel: m.channel, audience: m.audience, sequence: m.sequence})
	}
}

// toTombstones returns a tombstone for each message. A member that has missed that message, or any before it, so learns of its loss.
func (b *broadcastIndex) toTombstones() []message {
	return evictOldest(slices.Collect(maps.Values(*b)), 0)
}
