package tunnel

import (
	"context"
	"net"
	"net/netip"
	"slices"

	"github.com/punchthrough-net/punchthrough/internal/client/endpoint"
	engine "github.com/punchthrough-net/punchthrough/internal/client/tunnel"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
)

// A LocalPort says where a joiner listens for one of the host's ports.
type LocalPort struct {
	Protocol Protocol
	// HostPort is the port of the host's game.
	HostPort uint16
	// Address is where the joiner's game connects. If it is on 127.0.0.1, ::1 has the same port.
	Address netip.AddrPort
}

// LocalPorts is the sockets on which a joiner listens for its game, for one call of [JoinWith].
// Create it before dialling: what a game sends to the invite's UDP port meanwhile then waits there.
type LocalPorts struct{ ports *engine.LocalPorts }

// Listen returns sockets on 127.0.0.1 and ::1, with the same port numbers as the host's game.
// invitePort is [Invite.Port]. A port that is in use or below 1024 is replaced by another, together
// with the ports next to it; the [Joined] event has the result.
func Listen(invitePort uint16) *LocalPorts { return &LocalPorts{engine.ListenForPort(invitePort)} }

// ListenAt is [Listen], but with the invite's port at address, or an error if that is in use. Port 0
// is any free port. The host's other ports move by the same distance.
func ListenAt(address netip.AddrPort) (*LocalPorts, error) {
	ports, err := engine.ListenAt(address)
	if err != nil {
		return nil, err
	}
	return &LocalPorts{ports}, nil
}

// Close closes the sockets, as [JoinWith] does when it returns. It may be called more than once.
func (l *LocalPorts) Close() error {
	l.ports.Close()
	return nil
}

// JoinOptions adjust [JoinWith].
type JoinOptions struct {
	// Name is what the host sees as [Player].Name.
	Name string
	// Discovery has the addresses of [ServerConfig].Discovery, other than Minecraft's. A host cannot
	// make a joiner write announcements to any other port.
	Discovery []netip.AddrPort
	// Report receives the tunnel's events. It may be nil.
	Report Reporter
}

// JoinWith carries what games send to local through conn, until ctx ends or the connection does, and
// then closes both. The error is never nil, and matches [punch.ErrClosed] if the host has finished or
// has removed the player.
//
// The player keeps its [Player].Address from one join to the next if the endpoint has a saved
// [punch.Config].Identity, or a token with a subject.
func JoinWith(ctx context.Context, conn *punch.Conn, local *LocalPorts, options JoinOptions) error {
	if err := engine.CheckDiscoveryAddresses(options.Discovery); err != nil {
		conn.Close()
		local.Close()
		return endpoint.Classify(punch.ErrInvalid, err)
	}
	return engine.Join(ctx, connAdapter{conn}, local.ports, options.Name, slices.Clone(options.Discovery), adaptReporter(conn, options.Report))
}

// Join is [JoinWith] with the caller's socket local for the invite's port. Bind local before
// dialling: what a game sends meanwhile then waits there and is not refused.
func Join(ctx context.Context, conn *punch.Conn, local *net.UDPConn, report Reporter) error {
	ports, err := engine.AdoptSocket(local)
	if err != nil {
		conn.Close()
		return err
	}
	return JoinWith(ctx, conn, &LocalPorts{ports}, JoinOptions{Report: report})
}
