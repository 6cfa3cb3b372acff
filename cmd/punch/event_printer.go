package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/tunnel"
)

const pingInterval = 5 * time.Second

// An eventPrinter turns a tunnel's events into output.
type eventPrinter struct {
	out *console
	// unresponsiveText is printed when the host's game does not respond.
	unresponsiveText string
	// checkGame, on a host, finds the cause of that.
	checkGame func() error
	// relocationText is printed before Joined if the joiner does not listen on the host's port numbers.
	relocationText string

	mu    sync.Mutex
	peers map[*punch.Conn]*peer
}

type peer struct {
	name string
	// These are the values last printed as text.
	path punch.Path
	ping time.Duration
}

func newEventPrinter(out *console, unresponsiveText string) *eventPrinter {
	return &eventPrinter{out: out, unresponsiveText: unresponsiveText, checkGame: func() error { return nil }, peers: map[*punch.Conn]*peer{}}
}

func (n *eventPrinter) printEvent(e tunnel.Event) {
	n.mu.Lock()
	defer n.mu.Unlock()
	line := event{Peer: e.Conn.Peer().String(), Player: e.Player.Number, Name: e.Player.Name, Subject: e.Player.Subject, Address: e.Player.Address}
	text, p := "", n.peers[e.Conn]
	switch e.Kind {
	case tunnel.Joined:
		p = &peer{name: "The host"}
		n.peers[e.Conn], line.Event = p, "joined"
		switch {
		case e.Player.Number != 0:
			p.name = describePlayer(e.Player)
			text = p.name + " joined."
			if e.Player.Address.IsValid() {
				text += fmt.Sprintf(" The game sees this player at %v.", e.Player.Address)
			}
		case len(e.Ports) > 0:
			line.setPorts(e.Ports)
			text = "Joined. " + describeLocalPorts(e.Ports)
			if slices.ContainsFunc(e.Ports, isRelocated) {
				text = n.relocationText + text
			}
		default:
			return // the connection has ended, as the next event says
		}
	case tunnel.PortsChanged:
		line.setPorts(e.Ports)
		line.Event, text = "ports", describeLocalPorts(e.Ports)
	case tunnel.PathChanged:
		line.Event, line.Path, line.Reason = "path", e.Status.Path.String(), e.Status.Reason
		switch e.Status.Path {
		case punch.NoPath:
			line.Event, line.Path = "interrupted", ""
		case p.path:
			line.Event = "reason"
		}
		stats := e.Conn.Stats()
		p.path, p.ping = e.Status.Path, stats.RTT
		line.ReasonCode, text = e.Status.ReasonCode.String(), p.describePath(e.Status)
		line.setMeasurements(stats)
	case tunnel.GameSilent:
		line.Event, text = "game-silent", n.unresponsiveText
		if err := n.checkGame(); err != nil {
			line.Error, text = err.Error(), fmt.Sprintf("%s\n  Cause: %v.", text, err)
		}
	case tunnel.GameAnswering:
		line.Event, text = "game-answering", "The game is answering again."
	case tunnel.Oversized:
		line.Event, line.Error, text = "oversized", e.Err.Error(), "Warning: "+e.Err.Error()
	case tunnel.SharedAddress:
		line.Event, line.Error, text = "shared-address", e.Err.Error(), fmt.Sprintf("Note: %v.", e.Err)
	case tunnel.Crowded:
		line.Event, line.Error = "crowded", e.Err.Error()
		text = fmt.Sprintf("Warning: %v. If the host is this machine, the tunnel has taken the game's port and is feeding itself: join with another --listen port.", e.Err)
	case tunnel.Left:
		delete(n.peers, e.Conn)
		line.Event, line.Reason, text = "left", e.Err.Error(), p.describeDeparture(e)
	}
	n.out.printLine(line, text)
}

// describeDeparture returns the text for e, a Left event. It is empty if this side was interrupted,
// and for a joiner that was removed or cannot listen: its host has not left, and it prints its error.
func (p *peer) describeDeparture(e tunnel.Event) string {
	isJoiner := e.Player.Number == 0
	if errors.Is(e.Err, context.Canceled) || isJoiner && (isRemoval(e.Err) || isListenError(e.Err)) {
		return ""
	}
	return fmt.Sprintf("%s left: %v.", p.name, e.Err)
}

// describePlayer returns the player's number, and its name if it has chosen one.
func describePlayer(player tunnel.Player) string {
	description := fmt.Sprint("Player ", player.Number)
	if player.Name != description {
		description += fmt.Sprintf(" %q", player.Name)
	}
	return description
}

// setPorts sets the fields that say where a joiner listens.
func (e *event) setPorts(ports []tunnel.LocalPort) {
	e.Listen = ports[0].Address.String()
	for _, port := range ports {
		e.Ports = append(e.Ports, portMapping{port.Protocol.String(), port.HostPort, port.Address})
	}
}

func (p *peer) describePath(status punch.Status) string {
	if status.Path == punch.NoPath {
		return fmt.Sprintf("%s: %s; trying to get it back", p.name, status.Reason)
	}
	return fmt.Sprintf("%s: path %v, ping %.0f ms (%s)", p.name, status.Path, toMilliseconds(p.ping), status.Reason)
}

// startPingReports prints each peer's RTT until stop is called: every pingInterval in JSON mode,
// and otherwise only after a noticeable change.
func (n *eventPrinter) startPingReports() (stop func()) {
	ticker, stopped := time.NewTicker(pingInterval), make(chan struct{})
	go func() {
		defer ticker.Stop()
		for {
			select {
			case <-stopped:
				return
			case <-ticker.C:
				n.printPings()
			}
		}
	}()
	return func() { close(stopped) }
}

func (n *eventPrinter) printPings() {
	n.mu.Lock()
	defer n.mu.Unlock()
	for conn, p := range n.peers {
		stats, text := conn.Stats(), ""
		if stats.Path == punch.NoPath {
			continue
		}
		if (stats.RTT - p.ping).Abs() > p.ping/4+5*time.Millisecond {
			p.ping = stats.RTT
			text = p.describePath(stats.Status)
		}
		line := event{Event: "ping", Peer: conn.Peer().String()}
		line.setMeasurements(stats)
		n.out.printLine(line, text)
	}
}

// setMeasurements copies the RTT, the jitter and the packet size limit from stats.
func (e *event) setMeasurements(stats punch.Stats) {
	e.PingMS, e.JitterMS, e.MaxPacketSize = toMilliseconds(stats.RTT), new(toMilliseconds(stats.Jitter)), stats.MaxPacketSize
}

func toMilliseconds(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }
