// Package tunnel carries an unmodified game over [punch] connections, on any of its UDP and TCP
// ports. The joiner's game connects to local ports as if the game's server were there. The host's
// game sees each player at a loopback address of its own, which never changes.
//
// A host calls [NewServer] and [Server.Serve], or [Host] for one UDP port. A joiner calls [Listen]
// and [JoinWith], or [Join] with its own UDP socket. The members of a session call [Attach].
package tunnel

import (
	"context"

	engine "github.com/punchthrough-net/punchthrough/internal/client/tunnel"
	"github.com/punchthrough-net/punchthrough/internal/protocol/link"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
)

// Game is the punch command's [punch.Config].Game. A program that gives the same
// can join that command's sessions, and be joined by it.
const Game = wire.TunnelGame

// The limits of a tunnel.
const (
	// MaxPorts is how many ports of each protocol a host may share: 64.
	MaxPorts = engine.MaxPorts
	// MaxStreams is how many TCP connections one joiner may have at once: 128. Further ones wait.
	MaxStreams = engine.MaxStreams
	// MaxNameLength is the length in bytes to which a player's name is truncated: 64.
	MaxNameLength = engine.MaxNameLength
)

var (
	// ErrKicked matches, on both sides, the error of a tunnel that [Server.KickPlayer] has ended.
	ErrKicked = engine.ErrKicked
	// ErrBanned matches, on both sides, the error of a tunnel that a ban has ended or refused.
	ErrBanned = engine.ErrBanned
	// ErrOutdated is the host's error for a joiner that supports only one UDP port, when the host
	// shares more. The joiner is told to upgrade.
	ErrOutdated = engine.ErrOutdated
	// ErrNoGame matches the error of [Server.CheckGame].
	ErrNoGame = engine.ErrNoGame
	// ErrNoSuchPlayer means that no connected player has the given number.
	ErrNoSuchPlayer = engine.ErrNoSuchPlayer
)

// MinecraftDiscovery is 224.0.2.60:4445, where Minecraft: Java Edition announces a world that is open
// to the LAN. Joiners always accept its announcements of a shared TCP port.
var MinecraftDiscovery = engine.MinecraftDiscovery

// A Protocol is the transport protocol of a port.
type Protocol uint8

// The protocols.
const (
	UDP = Protocol(engine.UDP)
	TCP = Protocol(engine.TCP)
)

// String returns "udp" or "tcp".
func (p Protocol) String() string { return engine.Protocol(p).String() }

// A connAdapter implements [engine.Conn].
type connAdapter struct{ *punch.Conn }

func (c connAdapter) Send(ctx context.Context, data []byte, channel wire.Channel) error {
	return c.Conn.Send(ctx, data, punch.Channel(channel))
}

func (c connAdapter) TrySend(data []byte, channel wire.Channel) error {
	return c.Conn.TrySend(data, punch.Channel(channel))
}

func (c connAdapter) Receive(ctx context.Context) (link.Message, error) {
	message, err := c.Conn.Receive(ctx)
	return link.Message{Channel: wire.Channel(message.Channel), Data: message.Data}, err
}

func (c connAdapter) Batch(queue func()) { c.Endpoint().Batch(queue) }
func (connAdapter) MaxDatagramSize() int { return link.MaxUnreliable }
func (c connAdapter) QueuedBytes() int   { return c.Stats().Queued }
