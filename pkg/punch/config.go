package punch

import (
	"cmp"
	"context"
	"log/slog"
	"net"
	"net/netip"
	"time"
	"unicode/utf8"

	"github.com/punchthrough-net/punchthrough/internal/client/endpoint"
	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// A Network is a machine's view of the Internet. A Host of package natsim is
// one; games do not write their own, and it may gain methods.
type Network interface {
	// ListenUDP opens a UDP socket at local. Port 0 is any free port.
	ListenUDP(local netip.AddrPort) (socket.Conn, error)
	// ListenTCP opens a TCP listener at local.
	ListenTCP(local netip.AddrPort) (net.Listener, error)
	// DialTCP connects to remote.
	DialTCP(ctx context.Context, remote netip.AddrPort) (net.Conn, error)
	// Lookup resolves host. An address literal resolves to itself.
	Lookup(ctx context.Context, host string) ([]netip.Addr, error)
	// Addrs lists the machine's addresses with their subnets, the default route's
	// first, without loopback and link-local ones.
	Addrs() ([]netip.Prefix, error)
	// Watch calls changed whenever the result of Addrs may have changed, until ctx ends.
	Watch(ctx context.Context, changed func())
}

// Config adjusts an [Endpoint]. The zero value is right for most games.
type Config struct {
	// Game and Version, each at most 64 bytes, keep sessions apart. To another
	// game a code is unknown, and another version gets [ErrVersionMismatch].
	Game, Version string

	// Identity is the key that peers know this player by. The default is a new
	// one at each Open.
	Identity Identity

	// Token is a JWT from the game's backend, for a server that requires one. See
	// [Endpoint.SetToken] for when it expires.
	Token string

	// Admit decides whether a player who has the code may join. The text of its
	// error goes to that player, in a [RefusedError]. It runs on a goroutine of
	// its own for each join. The default admits everyone. session.Open fails if it is set.
	Admit func(peer Key) error

	// RelayOnly keeps this player's address from every peer, at the price of a
	// relay's delay. The server still sees it.
	RelayOnly bool

	// NoQualityRelaying keeps a direct path for as long as it works. By default a
	// connection moves to a relay that has clearly less loss or delay, and back when
	// the direct path recovers. It applies to a connection if either side sets it.
	NoQualityRelaying bool

	// Port is the UDP port to use, for a player who has forwarded it by hand.
	// The default is any free port.
	Port uint16

	// NoPortMapping stops the endpoint from asking the home router to forward
	// its port by PCP, NAT-PMP or UPnP.
	NoPortMapping bool

	// Proxy is the socks5://, http:// or https:// proxy to use where UDP is
	// blocked. The default comes from HTTPS_PROXY, ALL_PROXY, HTTP_PROXY and NO_PROXY,
	// or from the settings of Windows or macOS. If a default proxy fails, TCP is tried directly.
	Proxy string

	// JoinTimeout is how long hosting or joining may take. The default is 10 s. It does
	// not run while the player's position in a busy server's queue changes: see [Endpoint.QueuePosition].
	JoinTimeout time.Duration

	// PeerTimeout is how long a peer may be silent on every path before the
	// connection ends with [ErrPeerLost]. The default is 30 s, and the least 6 s,
	// since an idle peer is heard from only every 5 s.
	PeerTimeout time.Duration

	// Log gets the endpoint's changes of state. The default logs nothing.
	Log *slog.Logger

	// Network replaces the machine's, in tests. Port mapping and the
	// environment's proxy are then off.
	Network Network
}

// DefaultJoinTimeout is the default of Config.JoinTimeout.
const DefaultJoinTimeout = 10 * time.Second

const (
	// minJoinTimeout catches a number without its unit, which would be reported as an unreachable server.
	minJoinTimeout     = time.Millisecond
	minPeerTimeout     = 6 * time.Second
	defaultPeerTimeout = 30 * time.Second
)

// buildEngineConfig validates c and fills in its defaults. serverURL is zero for [NoServer].
func (c Config) buildEngineConfig(serverURL wire.ServerURL) (endpoint.Config, error) {
	c.JoinTimeout = cmp.Or(c.JoinTimeout, DefaultJoinTimeout)
	c.PeerTimeout = cmp.Or(c.PeerTimeout, defaultPeerTimeout)
	if err := c.checkLimits(); err != nil {
		return endpoint.Config{}, err
	}
	token, err := normalizeToken(c.Token)
	if err != nil {
		return endpoint.Config{}, err
	}
	isEphemeral := c.Identity == Identity{}
	if isEphemeral {
		c.Identity = NewIdentity()
	}
	network, err := selectNetwork(c.Network, serverURL)
	if err != nil {
		return endpoint.Config{}, err
	}
	config := endpoint.Config{
		ServerURL: serverURL, Game: wire.Game{Name: c.Game, Version: c.Version}, Token: token,
		Identity: *c.Identity.private, IsIdentityEphemeral: isEphemeral,
		RelayOnly: c.RelayOnly, Port: c.Port, NoPortMapping: c.NoPortMapping || c.RelayOnly || !isSystemNetwork(network), Proxy: c.Proxy,
		JoinTimeout: c.JoinTimeout, PeerTimeout: c.PeerTimeout, NoQualityRelaying: c.NoQualityRelaying,
		Log: cmp.Or(c.Log, slog.New(slog.DiscardHandler)), Network: network,
		NewRefusedError: func(reason string) error { return &RefusedError{reason} },
		NewClosedError:  func(byPeer bool, reason string) error { return &ClosedError{byPeer, reason} },
	}
	if c.Admit != nil {
		config.Admit = func(peer wire.Key) error { return c.Admit(Key(peer)) }
	}
	return config, nil
}

func (c Config) checkLimits() error {
	for _, label := range []string{c.Game, c.Version} {
		if len(label) > wire.MaxLabel || !utf8.ValidString(label) {
			return endpoint.Invalidf("Game or Version is %q; expected at most %d bytes of UTF-8", label, wire.MaxLabel)
		}
	}
	if c.JoinTimeout < minJoinTimeout {
		return endpoint.Invalidf("JoinTimeout is %v; expected at least %v", c.JoinTimeout, minJoinTimeout)
	}
	if c.PeerTimeout < minPeerTimeout {
		return endpoint.Invalidf("PeerTimeout is %v; expected at least %v", c.PeerTimeout, minPeerTimeout)
	}
	return nil
}
