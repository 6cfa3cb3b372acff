//go:build !js

package punch

import (
	"cmp"

	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// selectNetwork returns configured, or the machine's network if that is nil.
func selectNetwork(configured Network, _ wire.ServerURL) (socket.Network, error) {
	return cmp.Or[socket.Network](configured, socket.System), nil
}

func isSystemNetwork(network socket.Network) bool { return network == socket.System }
