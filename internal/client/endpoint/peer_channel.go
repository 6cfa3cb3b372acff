package endpoint

import (
	"context"
	"io"
	"net/netip"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/client/traversal"
	"github.com/punchthrough-net/punchthrough/internal/platform/datachannel"
	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
)

// A DataChannel is one side of a WebRTC data channel to a peer. Write does not block and is
// called with the lock. The other methods are called without it.
type DataChannel interface {
	// LocalParameters returns this side's parameters.
	LocalParameters() datachannel.Parameters
	// Connect returns when the channel to remote is open. role is this side's.
	Connect(ctx context.Context, remote datachannel.Parameters, role datachannel.Role) error
	// FindRemoteAddr returns the peer's address in the pair that ICE selected, or the zero value if that is unknown.
	FindRemoteAddr(ctx context.Context) netip.AddrPort
	io.ReadWriteCloser
}

// A ChannelDriver creates one endpoint's data channels.
type ChannelDriver interface {
	// OpenChannel returns a channel that has gathered its candidates. It is called without the lock.
	OpenChannel(ctx context.Context) (DataChannel, error)
	// Receive handles packet, which arrived on conn, and reports whether it belongs to a channel.
	Receive(conn socket.Conn, packet *socket.Packet) bool
}

// newChannelDriver is nil unless the program has WebRTC.
var newChannelDriver func(*Endpoint) ChannelDriver

// RegisterChannelDriver gives data channels to every endpoint. Only an init function may call it.
func RegisterChannelDriver(newDriver func(*Endpoint) ChannelDriver) { newChannelDriver = newDriver }

// A peerChannel implements [traversal.ChannelEnv]. It runs each channel of one peer on a goroutine.
type peerChannel struct {
	peer *peerTransport
	// cancel ends the current channel's goroutine, and connectRequests passes it the arguments of ConnectChannel.
	cancel          context.CancelFunc
	connectRequests chan connectRequest
	// open is nil unless the current channel is open.
	open DataChannel
}

type connectRequest struct {
	remote datachannel.Parameters
	role   datachannel.Role
}

func (c *peerChannel) OpenChannel() {
	e := c.peer.client.endpoint
	ctx, cancel := context.WithCancel(e.ctx)
	requests := make(chan connectRequest, 1)
	c.cancel, c.connectRequests = cancel, requests
	e.Go(func() {
		err := c.runChannel(ctx, requests)
		c.dispatchEvent(ctx, func(now time.Time) {
			e.config.Log.Debug("the data channel has ended", "error", err)
			c.peer.paths.HandleChannelClose(now)
		})
	})
}

func (c *peerChannel) ConnectChannel(remote datachannel.Parameters, role datachannel.Role) {
	c.connectRequests <- connectRequest{remote, role}
}

func (c *peerChannel) CloseChannel() {
	c.cancel()
	c.open = nil
}

// sendPacket sends packet if the channel is open.
func (c *peerChannel) sendPacket(packet []byte) {
	if c.open != nil {
		_, _ = c.open.Write(packet) // Read reports a channel that has failed.
	}
}

// dispatchEvent calls handle with the lock, unless ctx, that of the event's channel, has ended.
func (c *peerChannel) dispatchEvent(ctx context.Context, handle func(now time.Time)) {
	c.peer.client.endpoint.Do(func(now time.Time) {
		if ctx.Err() == nil {
			handle(now)
			c.peer.conn.MarkDirty()
		}
	})
}

// runChannel opens, connects and reads a channel until that fails or ctx ends. It runs without the lock.
func (c *peerChannel) runChannel(ctx context.Context, requests <-chan connectRequest) error {
	channel, err := c.peer.client.channelDriver.OpenChannel(ctx)
	if err != nil {
		return err
	}
	defer channel.Close()
	defer context.AfterFunc(ctx, func() { channel.Close() })()
	local := channel.LocalParameters()
	c.dispatchEvent(ctx, func(now time.Time) { c.peer.paths.HandleChannelParameters(now, local) })
	select {
	case <-ctx.Done():
		return ctx.Err()
	case request := <-requests:
		if err := channel.Connect(ctx, request.remote, request.role); err != nil {
			return err
		}
	}
	return c.readPackets(ctx, channel)
}

func (c *peerChannel) readPackets(ctx context.Context, channel DataChannel) error {
	remote := channel.FindRemoteAddr(ctx)
	var path traversal.Path
	c.dispatchEvent(ctx, func(now time.Time) {
		c.open = channel
		path = c.peer.paths.HandleChannelOpen(now, remote)
	})
	buffer := make([]byte, datachannel.MaxMessageSize)
	for {
		size, err := channel.Read(buffer)
		if err != nil {
			return err
		}
		c.dispatchEvent(ctx, func(now time.Time) {
			c.peer.client.endpoint.dropped.countError(c.peer.receiveOnPath(now, path, buffer[:size]))
		})
	}
}
