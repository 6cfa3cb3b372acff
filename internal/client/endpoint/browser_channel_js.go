package endpoint

import (
	"context"
	"net"
	"strconv"

	"github.com/punchthrough-net/punchthrough/internal/client/traversal"
	"github.com/punchthrough-net/punchthrough/internal/platform/datachannel"
	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
)

func init() { RegisterChannelDriver(newBrowserDriver) }

// A browserDriver is the [ChannelDriver] of a page. Its STUN server is the rendezvous server.
type browserDriver struct{ stunServer string }

// newBrowserDriver returns nil if e is not on a browser's network, or the page has no WebRTC.
func newBrowserDriver(e *Endpoint) ChannelDriver {
	if !e.addresses.local.IsBrowser || !datachannel.IsSupported() {
		return nil
	}
	url := e.config.ServerURL
	return browserDriver{net.JoinHostPort(url.Host, strconv.Itoa(int(url.Port)))}
}

func (d browserDriver) OpenChannel(ctx context.Context) (DataChannel, error) {
	channel, err := datachannel.Open(ctx, []string{d.stunServer})
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, traversal.ChannelGatherTimeout)
	defer cancel()
	channel.WaitForCandidates(ctx)
	return channel, nil
}

// Receive returns false, because the browser has its own sockets.
func (browserDriver) Receive(socket.Conn, *socket.Packet) bool { return false }
