package link

import "github.com/punchthrough-net/punchthrough/internal/protocol/wire"

// ServerLimits returns the limits of a link between a client and the server. The server passes the
// budget that its links share; a client passes nil.
func ServerLimits(budget *Budget) *Limits {
	// The window is large enough for one PeerInfo per peer of a host, as sent after a server
	// restart.
	return &Limits{MaxMessage: wire.MaxControlMessage, MaxChannels: 4, Window: 512 << 10, Budget: budget}
}
