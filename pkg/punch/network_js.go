package punch

import (
	"github.com/punchthrough-net/punchthrough/internal/client/browser"
	"github.com/punchthrough-net/punchthrough/internal/client/endpoint"
	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// selectNetwork returns configured, or a new network of the browser if that is nil. It fails if the page
// cannot connect to serverURL, which is zero for [NoServer].
func selectNetwork(configured Network, serverURL wire.ServerURL) (socket.Network, error) {
	if configured != nil {
		return configured, nil
	}
	if serverURL.Host != "" && serverURL.TLSPort == 0 {
		if err := browser.CheckPlainWebSocket(serverURL.Host); err != nil {
			return nil, endpoint.Classify(ErrInvalid, err)
		}
	}
	return browser.NewNetwork(), nil
}

// isSystemNetwork returns false without referring to socket.System, so that the linker omits its resolver and sockets.
func isSystemNetwork(socket.Network) bool { return false }
