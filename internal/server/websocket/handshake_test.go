package websocket

import (
	"bytes"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// A scriptedConn reads each of its readers in turn, never two in one call, and counts the bytes written.
type scriptedConn struct {
	net.Conn
	input        io.Reader
	writtenBytes int
}

func (c *scriptedConn) Read(buffer []byte) (int, error) { return c.input.Read(buffer) }

func (c *scriptedConn) Write(data []byte) (int, error) {
	c.writtenBytes += len(data)
	return len(data), nil
}

func (*scriptedConn) Close() error                    { return nil }
func (*scriptedConn) LocalAddr() net.Addr             { return &net.TCPAddr{} }
func (*scriptedConn) RemoteAddr() net.Addr            { return &net.TCPAddr{} }
func (*scriptedConn) SetReadDeadline(time.Time) error { return nil }

func formatRequest(subprotocols string) string {
	return "GET /stream HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n" +
		"Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nSec-WebSocket-Protocol: " + subprotocols + "\r\n\r\n"
}

// openWithSubprotocols opens a WebSocket that offers subprotocols, and whose one message has the packet c0.
func openWithSubprotocols(subprotocols string) (socket.Conn, error) {
	const message = "\x82\x83\x00\x00\x00\x00\x80\x01\xc0"
	conn := &scriptedConn{input: io.MultiReader(strings.NewReader(formatRequest(subprotocols)), strings.NewReader(message))}
	return OpenStream(conn, func(net.Conn) (string, error) { return "", nil })
}

func TestPacketInRequestIsFirstOnStream(t *testing.T) {
	first := bytes.Repeat([]byte{byte(wire.TypeHello)}, wire.MaxPacket)
	stream, err := openWithSubprotocols("punch, " + wire.FormatFirstPacket(first) + "," + wire.FormatFirstPacket([]byte{0xc1}))
	if err != nil {
		t.Fatal(err)
	}
	defer stream.Close()
	var received [][]byte
	_ = socket.ReadEach(stream, socket.NewBatch(1, 2048), func(packets []socket.Packet) { received = append(received, bytes.Clone(packets[0].Data)) })
	if expected := [][]byte{first, {0xc0}}; !slices.EqualFunc(received, expected, bytes.Equal) {
		t.Errorf("the stream has %x; expected %x", received, expected)
	}
}

func TestRequestWithMalformedPacketIsRefused(t *testing.T) {
	for name, subprotocol := range map[string]string{
		"empty":             wire.FormatFirstPacket(nil),
		"not base64":        wire.FormatFirstPacket([]byte{0xc0}) + "!",
		"not a link packet": wire.FormatFirstPacket([]byte{0x40, 0, 0, 0}),
		"oversized":         wire.FormatFirstPacket(bytes.Repeat([]byte{0xc0}, wire.MaxPacket+1)),
	} {
		if _, err := openWithSubprotocols("punch, " + subprotocol); !errors.Is(err, wire.ErrMalformed) {
			t.Errorf("%s: the error is %v; expected %v", name, err, wire.ErrMalformed)
		}
	}
}

// No input makes the server send more than a short response, or read packets that the client has not sent.
func FuzzOpenStream(f *testing.F) {
	f.Add([]byte(formatRequest("punch, packet.gAE")), []byte{})
	f.Add([]byte(formatRequest("a, punch")), []byte("\x02\x82\x00\x00\x00\x00\x80\x01\x89\x80\x00\x00\x00\x00\x80\x81\x00\x00\x00\x00\xc0"))
	f.Add([]byte("GET / HTTP/1.0\n\n"), []byte{})
	f.Add([]byte("\x80\x01\xc0"), []byte("\x40\x00\x00\x00"))
	f.Fuzz(func(t *testing.T, start, rest []byte) {
		conn := &scriptedConn{input: io.MultiReader(bytes.NewReader(start), bytes.NewReader(rest))}
		packetBytes := 0
		if stream, err := OpenStream(conn, func(net.Conn) (string, error) { return "greeting", nil }); err == nil {
			defer stream.Close()
			_ = socket.ReadEach(stream, socket.NewBatch(1, 2048), func(packets []socket.Packet) { packetBytes += len(packets[0].Data) })
		}
		if conn.writtenBytes > 1024 || packetBytes > len(start)+len(rest) {
			t.Errorf("%d bytes were written, and %d read as packets", conn.writtenBytes, packetBytes)
		}
	})
}
