package socket

import (
	"bytes"
	"errors"
	"io"
	"net"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

const (
	stunRequest    = "\x00\x03\x00\x00\x21\x12\xa4\x42transaction!"
	stunResponse   = "\x01\x13\x00\x00\x21\x12\xa4\x42transaction!"
	stunIndication = "\x00\x17\x00\x00\x21\x12\xa4\x42transaction!"
)

func writePackets(conn Conn, packets ...string) error {
	var batch []Packet
	for _, packet := range packets {
		batch = append(batch, Packet{Data: []byte(packet)})
	}
	return conn.Write(batch)
}

// readAll reads packets, cut to size, until conn ends, and closes it.
func readAll(conn Conn, size int) (packets []string, err error) {
	defer conn.Close()
	for batch := NewBatch(3, size); ; {
		n, err := conn.Read(batch)
		if err != nil {
			return packets, err
		}
		for _, packet := range batch[:n] {
			packets = append(packets, string(packet.Data))
		}
	}
}

// newStreamReceiving returns a stream that gets these writes, and then ends.
func newStreamReceiving(writes ...[]byte) Conn {
	near, far := net.Pipe()
	go func() {
		defer far.Close()
		for _, write := range writes {
			_, _ = far.Write(write) // the reader may have had enough
		}
	}()
	return NewStream(near)
}

func TestPacketsSurviveAnySplitOrMerge(t *testing.T) {
	packet := rapid.Custom(func(r *rapid.T) []byte {
		size := rapid.OneOf(rapid.IntRange(0, 9), rapid.IntRange(0, 3*readBuffer)).Draw(r, "size")
		body := bytes.Repeat([]byte{rapid.Byte().Draw(r, "fill")}, size)
		return rapid.SampledFrom([][]byte{
			append(wire.AppendChannelHeader(nil, 0x4001, size), body...),
			append([]byte{0xC0}, body...),
			slices.Concat([]byte{0, 1, byte(size >> 8), byte(size &^ 3)}, []byte(stunRequest[4:]), body[:size&^3]),
		}).Draw(r, "kind")
	})
	rapid.Check(t, func(r *rapid.T) {
		room := rapid.SampledFrom([]int{6, 1500, 1 << 16}).Draw(r, "room")
		var frames []byte
		var expected []string
		for _, p := range rapid.SliceOfN(packet, 0, 12).Draw(r, "packets") {
			frames, expected = must(wire.AppendStreamFrame(frames, p)), append(expected, string(p[:min(len(p), room)]))
		}
		var writes [][]byte
		for len(frames) > 0 {
			n := rapid.IntRange(1, len(frames)).Draw(r, "write")
			writes, frames = append(writes, frames[:n]), frames[n:]
		}
		if got, err := readAll(newStreamReceiving(writes...), room); !slices.Equal(got, expected) || !errors.Is(err, io.EOF) {
			r.Fatalf("read %d packets of %d, or the wrong ones; then %v", len(got), len(expected), err)
		}
	})
}

func FuzzStreamRead(f *testing.F) {
	f.Add([]byte(stunRequest + "\x40\x00\x00\x01a\x00\x00\x00\x80\x01\xc0\x80\x00"))
	f.Fuzz(func(t *testing.T, stream []byte) {
		whole, _ := readAll(newStreamReceiving(stream), 64)
		if split, _ := readAll(newStreamReceiving(slices.Collect(slices.Chunk(stream, 1))...), 64); !slices.Equal(whole, split) {
			t.Errorf("%q at once, but %q byte by byte", whole, split)
		}
	})
}

func TestMalformedFrameEndsStreamAfterValidPackets(t *testing.T) {
	got, err := readAll(newStreamReceiving([]byte(stunRequest+"\x16\x03\x01\x02\x00\x01\x00\x01"+stunRequest)), 64)
	if !slices.Equal(got, []string{stunRequest}) || !errors.Is(err, wire.ErrMalformed) {
		t.Errorf("read %q, then %v", got, err)
	}
}

func TestReadDoesNotWaitForASecondPacket(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		conn := NewStream(near)
		defer conn.Close()
		go func() { must(io.WriteString(far, "\x80\x01\xc0\x80\x01\xc1\x80\x02\xc2")) }()
		if n := must(conn.Read(NewBatch(8, 8))); n != 2 {
			t.Errorf("read %d packets, expected the 2 that are whole", n)
		}
	})
}

func TestStalledStreamDropsExpiredPacketsExceptSTUN(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		conn := NewStream(near)
		_ = writePackets(conn, "\xc0 already on its way")
		synctest.Wait()
		_ = writePackets(conn, "\xc0 stale", stunRequest, "\x40\x00\x00\x00", stunIndication, stunResponse)
		time.Sleep(100 * time.Millisecond)
		_ = writePackets(conn, "\xc0 fresh", "\x40\x00\x00\x09short", "\xc0 last")
		time.Sleep(100 * time.Millisecond)
		conn.Close()
		got, _ := readAll(NewStream(far), 64)
		if expected := []string{"\xc0 already on its way", stunRequest, stunResponse, "\xc0 fresh", "\xc0 last"}; !slices.Equal(got, expected) {
			t.Errorf("read %q, expected %q", got, expected)
		}
	})
}

func TestStalledStreamBoundsQueueAndCloseTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		conn, start := NewStream(near), time.Now()
		for _, c := range []struct {
			packet string
			room   int
		}{{"\x40\x00\x00\x04data", maxQueued}, {stunRequest, stunReserve}} {
			taken := 0
			for ; writePackets(conn, c.packet) == nil && taken < 2*c.room; taken += len(c.packet) {
				synctest.Wait()
			}
			if taken < c.room-32 || taken > c.room+32 {
				t.Errorf("took %d bytes of %q, expected %d", taken, c.packet, c.room)
			}
		}
		go conn.Close()
		if _, err := conn.Read(NewBatch(1, 8)); !errors.Is(err, net.ErrClosed) || time.Since(start) != 0 {
			t.Errorf("Read ended with %v after %v", err, time.Since(start))
		}
		if err := writePackets(conn, stunRequest); !errors.Is(err, net.ErrClosed) {
			t.Errorf("Write returned %v", err)
		}
		if _, err := far.Write([]byte{0}); err == nil || time.Since(start) != closeTimeout {
			t.Errorf("the far end saw %v after %v", err, time.Since(start))
		}
	})
}

func TestStreamDoesNotAllocate(t *testing.T) {
	listener := listenTCP(t, false)
	client := must(Dialer{Network: System}.Dial(t.Context(), listener.Addr().String(), false))
	server := NewStream(must(listener.Accept()))
	defer client.Close()
	defer server.Close()
	out, in := []Packet{{Data: []byte(stunRequest)}}, NewBatch(1, 64)
	if allocs := testing.AllocsPerRun(1000, func() {
		client.Write(out)
		must(server.Read(in))
	}); allocs != 0 {
		t.Errorf("%v allocations a packet", allocs)
	}
	if in[0].Remote != client.LocalAddr() {
		t.Errorf("the packet came from %v, expected %v", in[0].Remote, client.LocalAddr())
	}
}
