package wire

import (
	"bytes"
	"encoding/hex"
	"errors"
	"strings"
	"testing"
	"time"
)

var frameExamples = []struct {
	frame interface{ Append([]byte) []byte }
	hex   string
}{
	{PingFrame{}, "0000"},
	{&AckFrame{Largest: 9, Delay: 8 * time.Millisecond, Bitmap: []byte{5}}, "0807 00000009 00fa 05"},
	{CreditFrame{1, 2}, "1008 00000001 00000002"},
	{CloseFrame{[]byte("bye")}, "1803 627965"},
	{new(NewDataFrame(Unreliable, 0, nil, 0)), "2001 00"},
	{new(NewDataFrame(Sequenced.Numbered(7), 0, []byte("hi"), 0)), "2803 07 6869"},
	{new(NewDataFrame(Reliable.Numbered(2), 1, []byte("hi"), 0)), "3807 02 00000001 6869"},
	{new(NewDataFrame(ReliableUnordered, 3, make([]byte, 2*FragmentSize+1), 2)), "500c 00 00000003 0000094d 0002 00"},
	{SizeProbeFrame{Size: 5}, "6003 000000"},
	{SizeProbeAckFrame(1228), "6802 04cc"},
	{new(NewSegmentFrame([]byte("hello"), 1, 2)), "7007 01 02 0005 6c6c6f"},
}

func frameFromHex(t testing.TB, text string) []byte {
	frame, err := hex.DecodeString(strings.ReplaceAll(text, " ", ""))
	if err != nil {
		t.Fatal(err)
	}
	return frame
}

func TestFrameBytes(t *testing.T) {
	for _, example := range frameExamples {
		expected := frameFromHex(t, example.hex)
		if got := example.frame.Append(nil); !bytes.Equal(got, expected) {
			t.Errorf("%T is %x, expected %s", example.frame, got, example.hex)
		}
		if rest, err := new(AnyFrame).Parse(append(expected, 0xEE)); err != nil || len(rest) != 1 {
			t.Errorf("%s: %v, with %x left", example.hex, err, rest)
		}
	}
}

func TestMalformedFrames(t *testing.T) {
	for name, text := range map[string]string{
		"half a header":          "00",
		"body cut short":         "2005 00",
		"short ack":              "0805 0000000000",
		"long ack":               "0827" + strings.Repeat("00", 39),
		"short credit":           "1004 00000001",
		"long reason":            "1901" + strings.Repeat("00", 257),
		"no channel":             "2000",
		"no sequence":            "3803 00 0000",
		"fragment that is whole": "580c 00 00000000 00000001 0000 00",
		"fragment past the end":  "580b 00 00000000 0000094c 0002",
		"fragment too short":     "580c 00 00000000 0000094d 0000 00",
		"short probe ack":        "6801 00",
		"probe ack over limit":   "6802 04cd",
		"short segment":          "7003 00 02 00",
		"only segment":           "7005 00 01 0001 00",
		"four segments":          "7005 00 04 0004 00",
		"segment past the end":   "7005 02 02 0002 00",
		"segment too short":      "7005 00 02 0004 00",
		"segments over limit":    "725e 00 02 04b4" + strings.Repeat("00", 602),
		"size past 2 GiB":        "580c 00 00000000 ffffffff 0000 00",
	} {
		if _, err := new(AnyFrame).Parse(frameFromHex(t, text)); !errors.Is(err, ErrMalformed) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestUnknownFrameParsesAsPing(t *testing.T) {
	f := AnyFrame{Kind: KindDataFrame}
	if rest, err := f.Parse(frameFromHex(t, "f802 abcd ee")); err != nil || f.Kind != KindPingFrame || len(rest) != 1 {
		t.Errorf("kind %d, %x left, %v", f.Kind, rest, err)
	}
}

func TestAckFrameAcknowledges(t *testing.T) {
	f := AckFrame{Bitmap: []byte{0b101, 0x80}}
	for offset := range uint64(300) {
		if expected := offset <= 1 || offset == 3 || offset == 16; f.Acknowledges(offset) != expected {
			t.Errorf("Covers(%d) = %v", offset, !expected)
		}
	}
}

func FuzzAnyFrame(f *testing.F) {
	for _, example := range frameExamples {
		f.Add(frameFromHex(f, example.hex))
	}
	f.Fuzz(func(t *testing.T, payload []byte) {
		var frame AnyFrame
		rest, err := frame.Parse(payload)
		if err != nil || frame.Kind == KindPingFrame || frame.Kind == KindSizeProbeFrame {
			return
		}
		again := map[FrameKind]func([]byte) []byte{
			KindAckFrame: frame.Ack.Append, KindCreditFrame: frame.Credit.Append,
			KindCloseFrame: frame.Close.Append, KindDataFrame: frame.Data.Append,
			KindSizeProbeAckFrame: frame.SizeProbeAck.Append, KindSegmentFrame: frame.Segment.Append,
		}[frame.Kind](nil)
		if !bytes.Equal(append(again, rest...), payload) {
			t.Fatalf("%x was written offset as %x", payload, again)
		}
	})
}
