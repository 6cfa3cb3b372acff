package wire

import (
	"bytes"
	"math"
	"testing"
)

func FuzzParseEnvelope(f *testing.F) {
	f.Add(Envelope{Route: RouteForwarded, Epoch: 200, Revision: 300, Operand: 2, Sequence: 1 << 40}.Append(nil))
	f.Add([]byte{0xE0, 0x80})
	f.Fuzz(func(t *testing.T, message []byte) {
		envelope, payload, err := ParseEnvelope(message)
		if err != nil {
			return
		}
		again, samePayload, err := ParseEnvelope(append(envelope.Append(nil), payload...))
		if err != nil || again != envelope || !bytes.Equal(samePayload, payload) {
			t.Errorf("%+v came back as %+v, %v", envelope, again, err)
		}
	})
}

func TestLargestEnvelopeFitsMaxEnvelope(t *testing.T) {
	const latest = 1<<48 - 1 // sequence numbers have room for no later session time, which is 8,900 years
	if size := len(Envelope{RouteToMember, latest, latest, math.MaxUint32, math.MaxUint64, latest}.Append(nil)); size > MaxEnvelope {
		t.Errorf("it has %d bytes", size)
	}
}
