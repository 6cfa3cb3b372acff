package wire

import "testing"

func TestChannel(t *testing.T) {
	for _, c := range []struct {
		ch       Channel
		name     string
		reliable bool
	}{
		{Unreliable, "unreliable/0", false},
		{Sequenced.Numbered(255), "sequenced/255", false},
		{ReliableUnordered.Numbered(1), "reliable-unordered/1", true},
		{Reliable.Numbered(9).Numbered(2), "reliable/2", true},
		{0x700, "Channel(0x700)", false},
	} {
		if c.ch.String() != c.name || c.ch.IsReliable() != c.reliable {
			t.Errorf("%v, reliable: %v; expected %+v", c.ch, c.ch.IsReliable(), c)
		}
	}
}
