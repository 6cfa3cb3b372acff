package load

import (
	"context"
	"encoding/binary"
	"fmt"
	"net/netip"
	"runtime"
	"slices"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/client/signaling"
	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/internal/protocol/link"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

const (
	batchSize     = 64
	minTimerDelay = 20 * time.Microsecond
	// Linux sends from any address of 127/8, so there players share sockets and
	// have an address each, counting from firstAddress.
	playersPerSocket = 4096
	firstAddress     = 127<<24 | 1<<16
)

// A sharedSocket is a socket and the players who use it.
type sharedSocket struct {
	conn socket.Conn
	// first is the index in the swarm of players[0].
	first   int
	players []*player
}

// SharesSockets reports whether the players share sockets, and have an address each.
// Otherwise they have a socket each, and share the machine's address.
func (s *Swarm) SharesSockets() bool {
	addr := s.nodes[s.config.URL][0].Addr()
	return addr.Is4() && addr.IsLoopback() && runtime.GOOS == "linux" && s.config.Network == socket.System
}

// resolveNode returns the addresses of the server or one of its nodes, which it looks up once for all players.
func (s *Swarm) resolveNode(ctx context.Context, url wire.ServerURL) ([]netip.AddrPort, error) {
	if s.nodes[url] == nil {
		addrs, err := s.config.Network.Lookup(ctx, url.Host)
		if err != nil {
			return nil, fmt.Errorf("resolve the server: %w", err)
		}
		for _, addr := range addrs {
			if addr.Is4() || !slices.ContainsFunc(addrs, netip.Addr.Is4) {
				s.nodes[url] = append(s.nodes[url], netip.AddrPortFrom(addr, url.Port))
			}
		}
	}
	return s.nodes[url], nil
}

func (s *Swarm) openSockets(ctx context.Context) error {
	if _, err := s.resolveNode(ctx, s.config.URL); err != nil {
		return err
	}
	for len(s.players) < s.config.Players {
		if err := ctx.Err(); err != nil {
			s.closeSockets()
			return err
		}
		conn, err := s.config.Network.ListenUDP(netip.AddrPortFrom(netip.IPv4Unspecified(), 0))
		if err != nil && len(s.players) > 0 {
			break
		} else if err != nil {
			return fmt.Errorf("open a socket: %w", err)
		}
		b, count := sharedSocket{conn: conn, first: len(s.players)}, 1
		if s.SharesSockets() {
			count = min(playersPerSocket, s.config.Players-b.first)
		}
		for i := range count {
			p := &player{swarm: s, conn: conn, identity: link.NewIdentity()}
			p.timer.Owner = p
			if s.SharesSockets() {
				p.addr = netip.AddrFrom4([4]byte(binary.BigEndian.AppendUint32(nil, uint32(firstAddress+b.first+i))))
			}
			b.players = append(b.players, p)
		}
		s.sockets = append(s.sockets, b)
		s.players = append(s.players, b.players...)
	}
	return nil
}

func (s *Swarm) closeSockets() {
	for _, b := range s.sockets {
		b.conn.Close()
	}
}

// playerAt returns the player that a packet arrived for, or nil.
func (b sharedSocket) playerAt(addr netip.Addr) *player {
	if !b.players[0].addr.IsValid() {
		return b.players[0]
	}
	bytes := addr.As16()
	if i := int(binary.BigEndian.Uint32(bytes[12:])) - firstAddress - b.first; i >= 0 && i < len(b.players) {
		return b.players[i]
	}
	return nil
}

func (s *Swarm) readPackets(b sharedSocket) {
	batch := socket.NewBatch(min(batchSize, len(b.players)), wire.MaxDatagram)
	for {
		n, err := b.conn.Read(batch)
		if err != nil {
			return
		}
		s.mu.Lock()
		for _, packet := range batch[:n] {
			if p := b.playerAt(packet.Local); p != nil && p.server != nil && !p.isClosed && p.server.IsServer(packet.Remote) {
				s.now = time.Now()
				s.traffic.Received.addPacket(packet.Data, packet.Remote)
				p.handlePacket(s.now, packet.Remote, packet.Data)
			}
		}
		s.flushAndSetTimer(time.Time{})
		s.mu.Unlock()
	}
}

func (p *player) newServerTransport(url wire.ServerURL, client *signaling.Client) signaling.ServerTransport {
	ctx, cancel := context.WithTimeout(context.Background(), joinTimeout)
	defer cancel()
	addrs, _ := p.swarm.resolveNode(ctx, url) // a node without an address is one that does not answer
	client.SetAddrs(p.swarm.now, addrs)
	return (*serverTransport)(p)
}

// serverTransport adapts a player to [signaling.ServerTransport]. It opens no streams.
type serverTransport player

func (*serverTransport) Keep(time.Time, bool, int) {}

func (p *serverTransport) Send(to netip.AddrPort, packet []byte) {
	p.swarm.traffic.Sent.addPacket(packet, to)
	p.swarm.batchWriter.Add(p.conn, to, nil, packet).Local = p.addr
}
