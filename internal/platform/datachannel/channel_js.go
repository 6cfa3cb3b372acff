package datachannel

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"syscall/js"
	"time"
)

const (
	// maxMessageLifetime is how long SCTP may hold a message for its congestion window before it
	// drops the message. A limit on retransmissions would leave that wait unbounded.
	maxMessageLifetime = 20 * time.Millisecond
	// maxBufferedAmount bounds the bytes that the browser has accepted and not yet sent or dropped.
	maxBufferedAmount = 256 << 10
	// receiveQueueLength bounds the messages that wait for Read. Further messages are dropped.
	receiveQueueLength = 256
	// gatheringGracePeriod is how long WaitForCandidates waits for the other IP version after the first STUN response.
	gatheringGracePeriod = 50 * time.Millisecond
)

// ErrUnsupported is returned by [Open] where there is no RTCPeerConnection, as in a Web Worker.
var ErrUnsupported = errors.New("this JavaScript environment has no RTCPeerConnection")

var errFailed = errors.New("the data channel's ICE or DTLS transport failed")

var uint8Array = js.Global().Get("Uint8Array")

// A Channel is the browser's side of a data channel. Write, Close and LocalParameters return
// at once. The other methods wait for the event loop, so a [js.Func] must not call them.
//
// WebAssembly runs one goroutine at a time without preemption, so the fields need no lock.
type Channel struct {
	connection, channel js.Value
	sendBuffer          js.Value
	removeHandlers      []func()

	local   Parameters
	mediaID string

	// ctx ends when the channel closes. gathered and opened end at those events, or with ctx.
	ctx, gathered, opened    context.Context
	cancel                   context.CancelCauseFunc
	markGathered, markOpened context.CancelFunc
	messages                 chan []byte
}

// IsSupported reports whether the JavaScript environment has WebRTC.
func IsSupported() bool { return js.Global().Get("RTCPeerConnection").Type() == js.TypeFunction }

// Open creates a channel and starts to gather its candidates from stunServers, each a
// host and port. The caller must call [Channel.Close].
func Open(ctx context.Context, stunServers []string) (*Channel, error) {
	if !IsSupported() {
		return nil, ErrUnsupported
	}
	var iceServers []any
	for _, server := range stunServers {
		iceServers = append(iceServers, map[string]any{"urls": "stun:" + server})
	}
	c := &Channel{messages: make(chan []byte, receiveQueueLength)}
	err := catchException(func() {
		c.connection = js.Global().Get("RTCPeerConnection").New(map[string]any{"iceServers": iceServers})
		c.channel = c.connection.Call("createDataChannel", "", map[string]any{
			"negotiated": true, "id": StreamID, "ordered": false, "maxPacketLifeTime": maxMessageLifetime.Milliseconds(),
		})
	})
	if err != nil {
		return nil, fmt.Errorf("create an RTCPeerConnection: %w", err)
	}
	c.channel.Set("binaryType", "arraybuffer")
	c.sendBuffer = uint8Array.New(MaxMessageSize)
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
	c.gathered, c.markGathered = context.WithCancel(c.ctx)
	c.opened, c.markOpened = context.WithCancel(c.ctx)
	c.addHandlers()
	if err := c.createOffer(ctx); err != nil {
		c.Close()
		return nil, fmt.Errorf("create a data channel's offer: %w", err)
	}
	return c, nil
}

func (c *Channel) createOffer(ctx context.Context) error {
	if _, err := c.awaitPromise(ctx, c.connection.Call("setLocalDescription")); err != nil {
		return err
	}
	local, mediaID, err := parseOffer(c.connection.Get("localDescription").Get("sdp").String())
	local.Candidates = c.local.Candidates
	c.local, c.mediaID = local, mediaID
	return err
}

func (c *Channel) addHandlers() {
	c.addHandler(c.connection, "onicecandidate", c.handleCandidate)
	c.addHandler(c.connection, "onconnectionstatechange", func(js.Value) {
		if c.connection.Get("connectionState").String() == "failed" {
			c.cancel(errFailed)
		}
	})
	c.addHandler(c.channel, "onopen", func(js.Value) { c.markOpened() })
	c.addHandler(c.channel, "onclose", func(js.Value) { c.cancel(net.ErrClosed) })
	c.addHandler(c.channel, "onmessage", c.handleMessage)
}

// addHandler sets the event handler property of target until Close.
func (c *Channel) addHandler(target js.Value, property string, handle func(event js.Value)) {
	handler := js.FuncOf(func(_ js.Value, args []js.Value) any {
		handle(args[0])
		return nil
	})
	target.Set(property, handler)
	c.removeHandlers = append(c.removeHandlers, func() {
		target.Set(property, nil)
		handler.Release()
	})
}

func (c *Channel) handleCandidate(event js.Value) {
	if event.Get("candidate").IsNull() {
		c.markGathered()
		return
	}
	candidate, isReflexive, ok := parseCandidate(event.Get("candidate").Get("candidate").String())
	if !ok || len(c.local.Candidates) == MaxCandidates || slices.Contains(c.local.Candidates, candidate) {
		return
	}
	c.local.Candidates = append(c.local.Candidates, candidate)
	if isReflexive {
		time.AfterFunc(gatheringGracePeriod, c.markGathered)
	}
}

func (c *Channel) handleMessage(event js.Value) {
	data := event.Get("data")
	if data.Type() != js.TypeObject {
		return // a text message
	}
	array := uint8Array.New(data)
	size := array.Length()
	if size > MaxMessageSize {
		return
	}
	message := make([]byte, size)
	js.CopyBytesToGo(message, array)
	select {
	case c.messages <- message:
	default:
	}
}

// WaitForCandidates returns soon after a STUN server has responded, or when gathering or ctx ends.
func (c *Channel) WaitForCandidates(ctx context.Context) {
	select {
	case <-c.gathered.Done():
	case <-ctx.Done():
	}
}

// LocalParameters returns this side's parameters, with the candidates gathered so far.
func (c *Channel) LocalParameters() Parameters {
	local := c.local
	local.Candidates = slices.Clone(local.Candidates)
	return local
}

// Connect starts ICE as the controlling agent, and returns when the channel to remote is
// open. role is this side's. Between two browsers, ICE resolves the conflict of two
// controlling agents (RFC 8445 §7.3.1.1).
func (c *Channel) Connect(ctx context.Context, remote Parameters, role Role) error {
	if err := remote.Validate(); err != nil {
		return err
	}
	answer := map[string]any{"type": "answer", "sdp": formatAnswer(remote, c.mediaID, role)}
	if _, err := c.awaitPromise(ctx, c.connection.Call("setRemoteDescription", answer)); err != nil {
		return fmt.Errorf("set a data channel's answer: %w", err)
	}
	select {
	case <-c.opened.Done():
		return context.Cause(c.ctx)
	case <-ctx.Done():
		return ctx.Err()
	}
}

// FindRemoteAddr returns the remote address of the pair that ICE has selected. It returns the zero
// value if the browser hides that address, as it may that of a peer-reflexive candidate.
func (c *Channel) FindRemoteAddr(ctx context.Context) netip.AddrPort {
	report, err := c.awaitPromise(ctx, c.connection.Call("getStats"))
	if err != nil {
		return netip.AddrPort{}
	}
	entries := js.Global().Get("Array").Call("from", report.Call("values"))
	for index := range entries.Length() {
		pair := entries.Index(index)
		if id := pair.Get("selectedCandidatePairId"); id.Truthy() {
			pair = report.Call("get", id)
		} else if !pair.Get("selected").Truthy() { // Firefox marks the pair itself
			continue
		}
		var remote netip.AddrPort
		_ = catchException(func() { // A report that lacks a field leaves remote zero.
			candidate := report.Call("get", pair.Get("remoteCandidateId"))
			addr, _ := netip.ParseAddr(candidate.Get("address").String())
			remote = netip.AddrPortFrom(addr, uint16(candidate.Get("port").Int()))
		})
		return remote
	}
	return netip.AddrPort{}
}

// Read waits for a message and copies it to buffer. It fails once the channel has closed or failed.
func (c *Channel) Read(buffer []byte) (int, error) {
	select {
	case message := <-c.messages:
		return copy(buffer, message), nil
	case <-c.ctx.Done():
		return 0, context.Cause(c.ctx)
	}
}

// Write sends message, which has at most MaxMessageSize bytes, or drops it if the send buffer is full.
func (c *Channel) Write(message []byte) (int, error) {
	if len(message) > MaxMessageSize {
		return 0, fmt.Errorf("the message has %d bytes; expected at most %d", len(message), MaxMessageSize)
	}
	if c.channel.Get("bufferedAmount").Int() > maxBufferedAmount {
		return len(message), nil
	}
	js.CopyBytesToJS(c.sendBuffer, message)
	if err := catchException(func() { c.channel.Call("send", c.sendBuffer.Call("subarray", 0, len(message))) }); err != nil {
		return 0, err
	}
	return len(message), nil
}

// Close closes the channel, and ends the calls that wait on it. It returns nil.
func (c *Channel) Close() error {
	for _, remove := range c.removeHandlers {
		remove()
	}
	c.removeHandlers = nil
	c.connection.Call("close")
	c.cancel(net.ErrClosed)
	return nil
}

// awaitPromise returns the value of promise, or the reason for which it is rejected. The
// promises of a closed RTCPeerConnection are never settled, so it also returns when c closes.
func (c *Channel) awaitPromise(ctx context.Context, promise js.Value) (js.Value, error) {
	outcomes := make(chan js.Value, 1)
	var onSettled js.Func
	onSettled = js.FuncOf(func(_ js.Value, args []js.Value) any {
		onSettled.Release()
		outcomes <- args[0].Index(0)
		return nil
	})
	js.Global().Get("Promise").Call("allSettled", []any{promise}).Call("then", onSettled)
	select {
	case outcome := <-outcomes:
		if outcome.Get("status").String() == "rejected" {
			return js.Undefined(), js.Error{Value: outcome.Get("reason")}
		}
		return outcome.Get("value"), nil
	case <-c.ctx.Done():
		return js.Undefined(), context.Cause(c.ctx)
	case <-ctx.Done():
		return js.Undefined(), ctx.Err()
	}
}

// catchException calls call, and returns the JavaScript exception or type error that ends it.
func catchException(call func()) (err error) {
	defer func() {
		switch recovered := recover().(type) {
		case nil:
		case js.Error:
			err = recovered
		case *js.ValueError:
			err = recovered
		default:
			panic(recovered)
		}
	}()
	call()
	return nil
}
