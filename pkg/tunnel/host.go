package tunnel

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"sync"

	"github.com/punchthrough-net/punchthrough/internal/client/endpoint"
	engine "github.com/punchthrough-net/punchthrough/internal/client/tunnel"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
)

// A SharedPort is an address at which the host's game listens. For 127.0.0.1, ::1 is tried too.
type SharedPort struct {
	Protocol Protocol
	Address  netip.AddrPort
}

// A Player is one connection to a [Server].
type Player struct {
	// Number counts a server's connections from 1.
	Number int
	// Name is chosen by the player, so it is neither unique nor verified. It is one line of printable
	// text, of at most [MaxNameLength] bytes. The default is "Player" and Number.
	Name string
	// Key and Subject are [punch.Conn.Peer] and [punch.Conn.Subject].
	Key     punch.Key
	Subject string
	// Address is the player's IP address as the game sees it, in 127.0.0.0/8. It depends only on
	// Subject or, if that is empty, on Key, unless another connected player already has it. It is
	// the zero value where the game cannot be reached from such an address; see [SharedAddress].
	Address netip.Addr
}

func convertPlayer(player engine.Player) Player {
	return Player{player.Number, player.Name, punch.Key(player.Key), player.Subject, player.Address}
}

// A Ban refuses every player that has its Key or its Subject. Either may be left unset.
type Ban struct {
	Key     punch.Key `json:"key"`
	Subject string    `json:"subject,omitempty"`
}

// Matches reports whether b and other have the same Key or the same Subject, other than an unset one.
func (b Ban) Matches(other Ban) bool { return b.toIdentity().MatchesBan(other.toIdentity()) }

func (b Ban) toIdentity() engine.Identity {
	return engine.Identity{Key: wire.Key(b.Key), Subject: b.Subject}
}

// ServerConfig describes a [Server].
type ServerConfig struct {
	// Ports are all that players can reach: at least one, and at most [MaxPorts] of each protocol.
	Ports []SharedPort
	// Discovery has up to 8 addresses that the game uses to find servers on a LAN, such as
	// [MinecraftDiscovery]. Each is an IPv4 multicast group or 255.255.255.255, with a port. If that
	// port is shared, joiners' queries to the address reach the game. Otherwise the game's
	// announcements to it reach the joiners. Broadcast queries to a shared port need no entry.
	Discovery []netip.AddrPort
	// Bans are the initial bans, such as those that [Server.Bans] returned in an earlier run.
	Bans []Ban
	// Report receives the events of all players. It may be nil, and may call the server's methods.
	Report Reporter
}

// A Server shares a game's ports with players. It is safe for concurrent use.
type Server struct {
	host      *engine.Host
	discovery []netip.AddrPort
	report    Reporter
}

// NewServer returns a server for config, or an error that matches [punch.ErrInvalid]. It needs no closing.
func NewServer(config ServerConfig) (*Server, error) {
	var ports []engine.SharedPort
	for _, port := range config.Ports {
		ports = append(ports, engine.SharedPort{Protocol: engine.Protocol(port.Protocol), Address: port.Address})
	}
	var bans []engine.Identity
	for _, ban := range config.Bans {
		bans = append(bans, ban.toIdentity())
	}
	host, err := engine.NewHost(ports, bans)
	err = cmp.Or(err, engine.CheckDiscoveryAddresses(config.Discovery))
	if err != nil {
		return nil, endpoint.Classify(punch.ErrInvalid, err)
	}
	return &Server{host, slices.Clone(config.Discovery), config.Report}, nil
}

// Ports returns the shared ports without repetitions, UDP before TCP. The first is the port for [NewInvite].
func (s *Server) Ports() (ports []SharedPort) {
	for _, port := range s.host.Ports() {
		ports = append(ports, SharedPort{Protocol(port.Protocol), port.Address})
	}
	return ports
}

// CheckGame returns an error that matches [ErrNoGame] if no program listens at any shared address. The
// error says so if one listens on the same port at another address or for the other protocol. It
// sends nothing, and assumes that a game on another machine listens. Outside Linux it binds each
// address for an instant.
func (s *Server) CheckGame() error { return s.host.CheckGame() }

// Serve carries every player who joins listener to the game, until ctx ends or the listener does. It
// then closes their connections, and returns why it ended, which is never nil. The listener is the
// caller's to close.
func (s *Server) Serve(ctx context.Context, listener *punch.Listener) error {
	var guests sync.WaitGroup
	defer guests.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	s.host.ForwardAnnouncements(ctx, &guests, s.discovery)
	for {
		conn, err := listener.Accept(ctx)
		if err != nil {
			return err
		}
		identity := engine.Identity{Key: wire.Key(conn.Peer()), Subject: conn.Subject()}
		guests.Go(func() { s.host.ServeConn(ctx, connAdapter{conn}, identity, adaptReporter(conn, s.report)) })
	}
}

// Players returns the connected players, in the order in which they joined.
func (s *Server) Players() (players []Player) {
	for _, player := range s.host.Players() {
		players = append(players, convertPlayer(player))
	}
	return players
}

// KickPlayer disconnects the player with number, and tells it reason, which may be empty. The player
// may join again. The error matches [ErrNoSuchPlayer].
func (s *Server) KickPlayer(number int, reason string) error {
	return s.host.KickPlayer(number, reason)
}

// BanPlayer is [Server.KickPlayer], but also adds a [Ban] with the player's key and subject, and
// disconnects every other connection that has either.
func (s *Server) BanPlayer(number int, reason string) error { return s.host.BanPlayer(number, reason) }

// AddBan adds ban, and disconnects the players that it matches.
func (s *Server) AddBan(ban Ban) { s.host.AddBan(ban.toIdentity(), "") }

// RemoveBan removes the bans that have the key or the subject of ban, and reports whether there were any.
func (s *Server) RemoveBan(ban Ban) bool { return s.host.RemoveBan(ban.toIdentity()) }

// Bans returns the bans, oldest first.
func (s *Server) Bans() (bans []Ban) {
	for _, identity := range s.host.Bans() {
		bans = append(bans, Ban{punch.Key(identity.Key), identity.Subject})
	}
	return bans
}

// Host is [Server.Serve] for a game with the one UDP address game.
func Host(ctx context.Context, listener *punch.Listener, game netip.AddrPort, report Reporter) error {
	server, err := NewServer(ServerConfig{Ports: []SharedPort{{UDP, game}}, Report: report})
	if err != nil {
		return err
	}
	return server.Serve(ctx, listener)
}
