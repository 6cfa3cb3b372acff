package tunnel

import (
	"sync"

	engine "github.com/punchthrough-net/punchthrough/internal/client/tunnel"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
)

// An Event is a change or a fault to report to the player.
type Event struct {
	Kind EventKind
	Conn *punch.Conn
	// Status is set for PathChanged, and Err for Left, Oversized, Crowded and SharedAddress.
	Status punch.Status
	Err    error
	// Player is the other side of Conn, in every event of a host.
	Player Player
	// Ports says where the joiner listens, in its Joined and PortsChanged events. The first is the
	// port of the invite. It is empty if the connection ended before the joiner listened.
	Ports []LocalPort
}

// An EventKind says what happened.
type EventKind uint8

// The kinds of event.
const (
	// Joined and Left are a connection's first and last events.
	Joined = EventKind(engine.Joined)
	Left   = EventKind(engine.Left)
	// PathChanged is a new path, or a new reason for it.
	PathChanged = EventKind(engine.PathChanged)
	// GameSilent means that the tunnel works but the host's game does not
	// answer, and GameAnswering that it does again. Both sides get them.
	GameSilent    = EventKind(engine.GameSilent)
	GameAnswering = EventKind(engine.GameAnswering)
	// Oversized means that the game sent a datagram too large to carry. It is
	// reported once for each socket.
	Oversized = EventKind(engine.Oversized)
	// Crowded means that too many sockets use a joiner's ports: the newest UDP
	// sockets are ignored, and the newest TCP connections wait. It is reported once.
	Crowded = EventKind(engine.Crowded)
	// SharedAddress means that the host's game sees all players at one IP address: on macOS, or if
	// the game listens only on IPv6 or on another machine. A host reports it once.
	SharedAddress = EventKind(engine.SharedAddress)
	// PortsChanged replaces the Ports of Joined, if the host's list of ports arrived after that event.
	PortsChanged = EventKind(engine.PortsChanged)
)

// A Reporter receives events, from several goroutines. It must not block, because forwarding may wait for
// it. It may be nil.
type Reporter func(Event)

// adaptReporter returns a reporter that passes the events of conn to report, and adds PathChanged
// between Joined and Left.
func adaptReporter(conn *punch.Conn, report Reporter) engine.Reporter {
	if report == nil {
		return func(engine.Event) {}
	}
	var follower sync.WaitGroup
	left := make(chan struct{})
	return func(event engine.Event) {
		converted := Event{Kind: EventKind(event.Kind), Conn: conn, Err: event.Err, Player: convertPlayer(event.Player)}
		for _, port := range event.Ports {
			converted.Ports = append(converted.Ports, LocalPort{Protocol(port.Protocol), port.Number, port.Address})
		}
		if converted.Kind == Left {
			close(left)
			follower.Wait()
		}
		report(converted)
		if converted.Kind == Joined {
			follower.Go(func() { reportPathChanges(conn, converted.Player, report, left) })
		}
	}
}

// reportPathChanges reports each new status of conn, whose other side is player, until stop is closed.
func reportPathChanges(conn *punch.Conn, player Player, report Reporter, stop <-chan struct{}) {
	for {
		select {
		case status, isOpen := <-conn.Changes():
			if !isOpen {
				return
			}
			report(Event{Kind: PathChanged, Conn: conn, Status: status, Player: player})
		case <-stop:
			return
		}
	}
}
