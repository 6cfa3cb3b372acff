package replication

import (
	"cmp"
	"slices"

	"github.com/punchthrough-net/punchthrough/internal/protocol/lobby"
	"github.com/punchthrough-net/punchthrough/internal/protocol/rangeset"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

const (
	// maxStreams allows every member every reliable channel. A host cannot make up more.
	maxStreams = lobby.MaxMembers*512 + 2*maxDepartedStreams
	// maxDepartedStreams is how many streams of former members are kept at least,
	// since a later host may deliver their messages again.
	maxDepartedStreams = 512
)

// A deduplicator records which reliable messages to others have arrived.
type deduplicator struct {
	streams map[streamKey]*stream
	// generation counts the changes of link or host, after which messages are sent again.
	generation uint32
	// lastUse counts the arrivals, to order the streams by age.
	lastUse uint64
}

type streamKey struct {
	origin  wire.MemberID
	channel wire.Channel
}

// A stream is one origin's messages on one channel.
type stream struct {
	// received includes lost, the latest numbers that were reported as lost.
	received, lost rangeset.Set
	// trimmedEnd is the last number trimmed from received. A message up to it is one that
	// was overtaken, until the generation changes; from then on it is a duplicate.
	trimmedEnd uint64
	generation uint32
	lastUse    uint64
}

// expectDuplicates says that messages which have arrived may be sent again from now on.
func (d *deduplicator) expectDuplicates() { d.generation++ }

// recordArrival records m, or each message that the tombstone m names. isNew says that one of them
// had not arrived, and isLost that one of them has been reported to the game as lost.
func (d *deduplicator) recordArrival(m *message) (isNew, isLost bool) {
	key := streamKey{m.origin, m.channel}
	s := d.streams[key]
	if s == nil {
		if len(d.streams) >= maxStreams {
			return true, m.tombstone
		}
		s = &stream{received: rangeset.Set{{0, 0}}}
		setEntry(&d.streams, key, s)
	}
	d.lastUse++
	s.lastUse = d.lastUse
	if s.generation != d.generation {
		s.generation = d.generation
		s.received.AddRange(0, s.trimmedEnd)
	}
	isNew = s.addRange(m, m.sequence, m.sequence)
	if m.tombstone {
		for _, r := range decodeSequences(m) {
			isNew = s.addRange(m, r[0], r[1]) || isNew
		}
	}
	return isNew, isNew && m.tombstone || s.lost.Contains(m.sequence)
}

// addRange records the sequence numbers from first to last, which m is or names, and reports whether any is new.
func (s *stream) addRange(m *message, first, last uint64) bool {
	if s.received.ContainsRange(first, last) {
		return false
	}
	if m.channel.Kind() == wire.Reliable {
		first = s.received.ContiguousEnd() + 1 // nothing earlier may follow on an ordered channel
	}
	if m.tombstone {
		s.lost.AddRange(first, last)
		s.lost = s.lost[max(len(s.lost)-maxTombstoneRanges, 0):]
	}
	s.received.AddRange(first, last)
	// The gaps are mostly messages for other members or on other channels.
	if len(s.received) > maxRanges {
		s.trimmedEnd = s.received[maxRanges/2-1][1]
		s.received = slices.Delete(s.received, 0, maxRanges/2)
	}
	return true
}

// pruneStreams removes the oldest streams of origins that are no longer in v.
func (d *deduplicator) pruneStreams(v *view) {
	if len(d.streams) <= 2*maxDepartedStreams {
		return
	}
	var departed []streamKey
	for key := range d.streams {
		if v.findMember(key.origin) == nil {
			departed = append(departed, key)
		}
	}
	slices.SortFunc(departed, func(a, b streamKey) int { return cmp.Compare(d.streams[b].lastUse, d.streams[a].lastUse) })
	for _, key := range departed[min(len(departed), maxDepartedStreams):] {
		delete(d.streams, key)
	}
}
