// Package websocket accepts a client's stream inside a WebSocket (RFC 6455), which is the only stream that
// a browser can open. Its functions block on the connection, so the caller must close it at a deadline.
package websocket

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/coder/websocket"

	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

const (
	// maxRequestSize bounds the handshake request, which includes the browser's cookies for the host.
	maxRequestSize = 16 << 10
	// maxRequestLines bounds the parsed request, in which a 4-byte field takes about 100 bytes.
	maxRequestLines = 64
	// readBufferSize holds a few of a game's packets, and writeBufferSize the largest one with its headers.
	readBufferSize, writeBufferSize = 512, 1280

	// requestPrefix starts every handshake. On a stream it would be ChannelData, which is never a client's
	// first packet, because no channel is bound yet.
	requestPrefix = "GE"
	// refusalText is the body of every response but 101. It quotes nothing from the request.
	refusalText = "This address serves Punchthrough's games: a WebSocket at " + wire.WebSocketPath +
		" with the subprotocol " + wire.WebSocketProtocol + ".\n"
)

var (
	errRequestTooLarge = fmt.Errorf("the request has more than %d bytes or %d lines", maxRequestSize, maxRequestLines)
	errWrongTarget     = errors.New("the request has the wrong path or subprotocol")
)

// A GreetingBuilder returns the text message that starts the WebSocket on conn, or "" for none.
type GreetingBuilder func(conn net.Conn) (string, error)

// OpenStream returns the stream that the new connection conn carries: in a WebSocket if it starts with an
// HTTP GET request, and otherwise directly. The stream owns conn. After an error the caller must close conn.
func OpenStream(conn net.Conn, buildGreeting GreetingBuilder) (socket.Conn, error) {
	prefix := make([]byte, len(requestPrefix))
	if _, err := io.ReadFull(conn, prefix); err != nil {
		return nil, err
	}
	if string(prefix) != requestPrefix {
		return socket.NewStreamWithPrefix(conn, prefix), nil
	}
	request, err := readRequest(io.MultiReader(bytes.NewReader(prefix), conn))
	if err != nil {
		return nil, errors.Join(err, writeRefusal(conn, http.StatusBadRequest, http.Header{}))
	}
	return Upgrade(conn, request, buildGreeting)
}

// readRequest reads and parses the header of one HTTP request from source. It discards any bytes that
// arrive with it, which RFC 6455 §4.1 forbids a client to send.
func readRequest(source io.Reader) (*http.Request, error) {
	limited := &io.LimitedReader{R: source, N: maxRequestSize}
	lines := bufio.NewReaderSize(limited, readBufferSize)
	var header bytes.Buffer
	for range maxRequestLines {
		line, err := lines.ReadString('\n')
		if err != nil && limited.N == 0 {
			break
		}
		if err != nil {
			return nil, err
		}
		header.WriteString(line)
		if strings.TrimRight(line, "\r\n") == "" {
			return http.ReadRequest(bufio.NewReader(&header))
		}
	}
	return nil, errRequestTooLarge
}

// Upgrade responds to the handshake request that was read from conn, and returns the stream in the
// WebSocket, which owns conn and starts with any packet in request. After an error the caller must close conn.
func Upgrade(conn net.Conn, request *http.Request, buildGreeting GreetingBuilder) (socket.Conn, error) {
	subprotocols := listSubprotocols(request)
	if request.URL.Path != wire.WebSocketPath || !slices.Contains(subprotocols, wire.WebSocketProtocol) {
		return nil, errors.Join(errWrongTarget, writeRefusal(conn, http.StatusNotFound, http.Header{}))
	}
	firstFrame, err := buildFirstFrame(subprotocols)
	if err != nil {
		return nil, errors.Join(err, writeRefusal(conn, http.StatusBadRequest, http.Header{}))
	}
	response := &handshakeResponse{conn: conn, header: http.Header{}}
	upgraded, err := websocket.Accept(response, request, &websocket.AcceptOptions{
		Subprotocols: []string{wire.WebSocketProtocol},
		// A page of any origin may connect, as any program may. The server reads no cookie.
		InsecureSkipVerify: true,
		OnPingReceived:     newPingLimiter(),
	})
	if err != nil {
		return nil, errors.Join(err, writeRefusal(conn, response.status, response.header))
	}
	messages := &messageConn{Conn: conn, websocket: upgraded, buildGreeting: buildGreeting, greetedAt: time.Now()}
	if err := messages.sendGreeting(); err != nil {
		return nil, errors.Join(err, upgraded.CloseNow())
	}
	upgraded.SetReadLimit(wire.MaxWebSocketMessage)
	return socket.NewStreamWithPrefix(messages, firstFrame), nil
}

// listSubprotocols returns the subprotocols that request offers.
func listSubprotocols(request *http.Request) []string {
	list := strings.Join(request.Header.Values("Sec-WebSocket-Protocol"), ",")
	return strings.FieldsFunc(list, func(r rune) bool { return r == ',' || r == ' ' || r == '\t' })
}

// buildFirstFrame returns the stream frame of the packet in subprotocols, or nil if they carry none.
func buildFirstFrame(subprotocols []string) ([]byte, error) {
	packet, err := wire.ParseFirstPacket(subprotocols)
	if packet == nil {
		return nil, err
	}
	return wire.AppendStreamFrame(nil, packet)
}

func writeRefusal(conn net.Conn, status int, header http.Header) error {
	header.Set("Content-Type", "text/plain; charset=utf-8")
	return writeResponse(conn, &http.Response{
		StatusCode: status, Header: header, Close: true,
		Body: io.NopCloser(strings.NewReader(refusalText)), ContentLength: int64(len(refusalText)),
	})
}

// writeResponse sends response as HTTP/1.1, in one write.
func writeResponse(conn net.Conn, response *http.Response) error {
	response.ProtoMajor, response.ProtoMinor = 1, 1
	var encoded bytes.Buffer
	_ = response.Write(&encoded) // both the body and the destination are in memory
	_, err := conn.Write(encoded.Bytes())
	return err
}

// A handshakeResponse is the [http.ResponseWriter] and [http.Hijacker] that [websocket.Accept] needs, for a
// connection that no HTTP server owns. It sends the response in Hijack, and discards a body.
type handshakeResponse struct {
	conn   net.Conn
	header http.Header
	status int
}

func (r *handshakeResponse) Header() http.Header { return r.header }

func (r *handshakeResponse) WriteHeader(status int) { r.status = status }

func (*handshakeResponse) Write(body []byte) (int, error) { return len(body), nil }

func (r *handshakeResponse) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	err := writeResponse(r.conn, &http.Response{StatusCode: r.status, Header: r.header})
	return r.conn, bufio.NewReadWriter(bufio.NewReaderSize(r.conn, readBufferSize), bufio.NewWriterSize(r.conn, writeBufferSize)), err
}
