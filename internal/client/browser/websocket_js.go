package browser

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"sync"
	"syscall/js"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

const (
	// maxUnreadBytes bounds what has been received and not read. A WebSocket has no flow control for
	// receiving, so beyond that it is closed.
	maxUnreadBytes = 4 << 20
	// maxBufferedBytes is how much may wait in the browser, where a late packet can no longer be dropped.
	// The browser updates its count only between tasks, so this also bounds a burst.
	maxBufferedBytes = 64 << 10
	// bufferPollInterval is how often a blocked write reads that count, for which there is no event.
	bufferPollInterval = 4 * time.Millisecond
	// maxUnreadTexts bounds the text messages that wait for their reader. Further ones are dropped.
	maxUnreadTexts = 4
)

var uint8Array = js.Global().Get("Uint8Array")

// CheckPlainWebSocket returns an error if the page is on HTTPS and host is not this machine. The browser
// then blocks a WebSocket without TLS as mixed content.
func CheckPlainWebSocket(host string) error {
	location := js.Global().Get("location")
	isSecurePage := location.Truthy() && strings.HasPrefix(location.Get("origin").String(), "https:")
	addr, _ := netip.ParseAddr(host)
	if !isSecurePage || addr.IsLoopback() || host == "localhost" || strings.HasSuffix(host, ".localhost") {
		return nil
	}
	return fmt.Errorf("this page is on HTTPS, so it needs a server with a certificate for %s: "+
		"start the server with --domain, or --tls-cert and --tls-key, and use the URL that ends in ?tls=PORT", host)
}

// A webSocketConn is the byte stream in a WebSocket's binary messages.
type webSocketConn struct {
	webSocket js.Value
	onEvent   js.Func
	// failure is the error for a WebSocket that closes before it opens. The browser hides the cause from the page.
	failure error
	texts   chan string
	// opened is closed by the open event. readable has a token after a message.
	opened, readable chan struct{}
	// ended ends with the close event or with Close.
	ended context.Context
	end   context.CancelFunc
	// written ends with the first message that is sent, or with ended.
	written     context.Context
	markWritten context.CancelFunc
	closeOnce   sync.Once

	mu     sync.Mutex
	unread bytes.Buffer
}

var webSocketEvents = []string{"open", "message", "close"}

// startWebSocket starts to connect to address, a host and port, inside TLS if secure. The handshake
// request carries firstPacket, unless that is nil. The caller must call waitUntilOpen.
func startWebSocket(address string, secure bool, firstPacket []byte) (*webSocketConn, error) {
	host, _, _ := net.SplitHostPort(address) // the browser rejects a malformed address
	url, remedy := "wss://"+address+wire.WebSocketPath, "; the server needs a certificate for "+host+" that the browser trusts"
	if !secure {
		url, remedy = "ws://"+address+wire.WebSocketPath, ""
		if err := CheckPlainWebSocket(host); err != nil {
			return nil, err
		}
	}
	subprotocols := []any{wire.WebSocketProtocol}
	if firstPacket != nil {
		subprotocols = append(subprotocols, wire.FormatFirstPacket(firstPacket))
	}
	webSocket, err := construct("WebSocket", url, subprotocols)
	if err != nil {
		return nil, fmt.Errorf("open a WebSocket to %s: %w", url, err)
	}
	c := &webSocketConn{
		webSocket: webSocket, failure: fmt.Errorf("the WebSocket to %s failed%s", url, remedy),
		texts: make(chan string, maxUnreadTexts), opened: make(chan struct{}), readable: make(chan struct{}, 1),
	}
	c.ended, c.end = context.WithCancel(context.Background())
	c.written, c.markWritten = context.WithCancel(c.ended)
	c.onEvent = js.FuncOf(c.handleEvent)
	webSocket.Set("binaryType", "arraybuffer")
	for _, name := range webSocketEvents {
		webSocket.Set("on"+name, c.onEvent)
	}
	return c, nil
}

// waitUntilOpen returns nil once the WebSocket is open. If that fails or ctx ends, it closes c.
func (c *webSocketConn) waitUntilOpen(ctx context.Context) (err error) {
	select {
	case <-c.opened:
		return nil
	case <-c.ended.Done():
		err = c.failure
	case <-ctx.Done():
		err = fmt.Errorf("open a WebSocket to %s: %w", c.webSocket.Get("url").String(), ctx.Err())
	}
	c.Close()
	return err
}

// construct calls the global constructor className with args, and returns its exception as an error.
func construct(className string, args ...any) (object js.Value, err error) {
	defer func() {
		if exception := recover(); exception != nil {
			err = fmt.Errorf("%v", exception)
		}
	}()
	return js.Global().Get(className).New(args...), nil
}

func (c *webSocketConn) handleEvent(_ js.Value, args []js.Value) any {
	event := args[0]
	switch event.Get("type").String() {
	case "open":
		close(c.opened)
	case "message":
		c.handleMessage(event.Get("data"))
	default:
		c.end()
	}
	return nil
}

// handleMessage queues data for Read if it is binary, and otherwise in c.texts.
func (c *webSocketConn) handleMessage(data js.Value) {
	if data.Type() == js.TypeString {
		select {
		case c.texts <- data.String():
		default:
		}
		return
	}
	message := uint8Array.New(data)
	size := message.Length()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.unread.Len()+size > maxUnreadBytes {
		c.Close()
		return
	}
	c.unread.Grow(size)
	buffer := c.unread.AvailableBuffer()[:size]
	js.CopyBytesToGo(buffer, message)
	c.unread.Write(buffer)
	select {
	case c.readable <- struct{}{}:
	default:
	}
}

func (c *webSocketConn) Read(buffer []byte) (int, error) {
	for {
		c.mu.Lock()
		count, _ := c.unread.Read(buffer) // fails only if it is empty
		c.mu.Unlock()
		switch {
		case count > 0:
			return count, nil
		case c.ended.Err() != nil:
			return 0, io.EOF
		}
		select {
		case <-c.readable:
		case <-c.ended.Done():
		}
	}
}

// Write sends data as one message, and first waits while the browser holds more than maxBufferedBytes.
func (c *webSocketConn) Write(data []byte) (int, error) {
	for c.ended.Err() == nil && c.webSocket.Get("bufferedAmount").Int() > maxBufferedBytes {
		time.Sleep(bufferPollInterval)
	}
	if c.ended.Err() != nil {
		return 0, net.ErrClosed
	}
	message := uint8Array.New(len(data))
	js.CopyBytesToJS(message, data)
	c.webSocket.Call("send", message)
	c.markWritten()
	return len(data), nil
}

// Close starts the closing handshake. The browser first sends what has been written.
func (c *webSocketConn) Close() error {
	c.closeOnce.Do(func() {
		for _, name := range webSocketEvents {
			c.webSocket.Set("on"+name, nil)
		}
		c.onEvent.Release()
		c.webSocket.Call("close")
		c.end()
	})
	return nil
}

// LocalAddr and RemoteAddr are zero, because the browser does not reveal them.
func (*webSocketConn) LocalAddr() net.Addr  { return &net.TCPAddr{} }
func (*webSocketConn) RemoteAddr() net.Addr { return &net.TCPAddr{} }

// Deadlines have no effect. A stream ends its read by Close, once its queue is empty.
func (*webSocketConn) SetDeadline(time.Time) error      { return nil }
func (*webSocketConn) SetReadDeadline(time.Time) error  { return nil }
func (*webSocketConn) SetWriteDeadline(time.Time) error { return nil }
