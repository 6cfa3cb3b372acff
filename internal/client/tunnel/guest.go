package tunnel

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

const (
	// outdatedTimeout is how long after greetingTimeout a joiner without a hello counts as the first release.
	outdatedTimeout = 1500 * time.Millisecond
	// gameDialTimeout bounds a TCP connection attempt to the game.
	gameDialTimeout = 10 * time.Second
)

// A guest is the host's end of one player's tunnel.
type guest struct {
	*peer
	host *Host
	// number and address are set by roster.addPlayer.
	number  int
	address netip.Addr
	monitor gameMonitor
	sources sourceSet
	// sockets is indexed by channel number, and belongs to the goroutine that reads the connection.
	sockets      [flowChannelCount + 1]*gameSocket
	udpPortCount int
}

func newGuest(ctx context.Context, host *Host, conn Conn, report Reporter) *guest {
	g := &guest{host: host, udpPortCount: countUDPPorts(host.ports)}
	g.peer = newPeer(ctx, conn, func(event Event) {
		entry, _ := host.roster.findEntry(g.number)
		event.Player = host.describePlayer(entry.player)
		report(event)
	})
	g.handlers[typeHello] = g.handleHello
	g.handlers[typeStreamOpen] = g.handleStreamOpen
	g.handlers[typeQuery] = (&queryResponder{guest: g}).handleQuery
	return g
}

// runUntilLeft runs the tunnel, and returns why it ended.
func (g *guest) runUntilLeft() error {
	g.sendControl(encodePorts(g.host.ports))
	g.workers.Go(g.waitForHello)
	g.workers.Go(func() { g.monitor.watchGame(g.ctx, g.reportGameState) })
	return g.runUntilEnd(g.handleDatagram)
}

// waitForHello reports Joined, and disconnects a joiner of the first release unless the game has
// only one UDP port. A close reason is the only text that such a joiner displays.
func (g *guest) waitForHello() {
	isMissing := g.isGreetingMissing(greetingTimeout)
	g.reportJoined()
	if isMissing && (len(g.host.ports) > 1 || g.udpPortCount == 0) && g.isGreetingMissing(outdatedTimeout) {
		g.closeWithError(ErrOutdated, ErrOutdated.Error())
	}
}

// handleHello names the player. A later hello is ignored, so that a name cannot change.
func (g *guest) handleHello(_ wire.Channel, body []byte) error {
	name, err := parseHello(body)
	if err != nil || isClosed(g.greeted) {
		return err
	}
	g.host.roster.setName(g.number, name)
	g.markGreeted()
	g.reportJoined()
	return nil
}

// removeFromGame ends the tunnel with cause, which is ErrKicked or ErrBanned, and the optional reason.
func (g *guest) removeFromGame(cause error, reason string) {
	g.sendControl(encodeFlag(typeRemoval, errors.Is(cause, ErrBanned)))
	if reason != "" {
		cause = fmt.Errorf("%w: %s", cause, reason)
	}
	g.closeWithError(cause, cause.Error())
}

// handleDatagram writes datagram to the game, from the socket of the flow that has channel.
func (g *guest) handleDatagram(channel uint8, datagram []byte) {
	if g.sockets[channel] == nil {
		index, ok := findPortIndex(channel, g.udpPortCount)
		if !ok {
			return
		}
		g.sockets[channel] = &gameSocket{guest: g, channel: channel, target: g.host.targets[index]}
	}
	g.monitor.recordRequest()
	g.sockets[channel].writeDatagram(datagram)
}

// handleStreamOpen connects a new stream to the game. It resets one to a port that is not shared.
func (g *guest) handleStreamOpen(channel wire.Channel, body []byte) error {
	open, err := parseStreamOpen(body)
	if err != nil {
		return err
	}
	return g.streams.acceptStream(channel, open.id, func(s *stream) (isReset bool) {
		index := slices.Index(g.host.ports, Port{TCP, open.port})
		if index < 0 {
			return true
		}
		local := g.dialGame(g.host.targets[index])
		if local == nil {
			g.monitor.recordRefusal()
			return true
		}
		defer g.sources.addSource(TCP, local.LocalAddr().(*net.TCPAddr).AddrPort())()
		defer g.monitor.recordConnection()()
		return s.forwardConnection(local)
	})
}

// dialGame returns a TCP connection to the first route of game that accepts one, or nil.
func (g *guest) dialGame(game target) *net.TCPConn {
	dialer := net.Dialer{Timeout: gameDialTimeout}
	for _, route := range game {
		conn, err := dialer.DialTCP(g.ctx, "tcp", route.selectSource(g.address), route.address)
		if err == nil {
			g.warnIfAddressShared(route)
			return conn
		}
	}
	return nil
}

// warnIfAddressShared reports SharedAddress, once for each host, if the game sees all players of route at one address.
func (g *guest) warnIfAddressShared(route route) {
	if route.acceptsPlayerAddress {
		return
	}
	g.host.sharedAddressWarning.Do(func() {
		g.reportEvent(Event{Kind: SharedAddress, Err: fmt.Errorf(
			"the game at %v sees all players at one IP address, because %s; its bans and limits by address apply to all of them", route.address, route.explainSharedAddress())})
	})
}

// reportGameState tells both sides whether the game is unresponsive.
func (g *guest) reportGameState(isUnresponsive bool) {
	kind, message := GameAnswering, typeGameAnswering
	if isUnresponsive {
		kind, message = GameSilent, typeGameSilent
	}
	g.reportEvent(Event{Kind: kind})
	g.sendControl([]byte{message})
}
