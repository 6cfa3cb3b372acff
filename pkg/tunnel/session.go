package tunnel

import (
	"net/netip"

	"github.com/punchthrough-net/punchthrough/internal/client/subprotocol"
	engine "github.com/punchthrough-net/punchthrough/internal/client/tunnel"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

// ErrNoServer is the error of [SessionTunnel.Connect] while the host's game is not listening.
var ErrNoServer = engine.ErrNoServer

// sessionEvent makes the types that embed it implement [session.Event]. Its value is nil.
type sessionEvent = session.Event //nolint:unused // only its method set is used

// StartServer says that this member hosts. The game starts its server, and then calls [SessionTunnel.Serve].
type StartServer struct {
	sessionEvent //nolint:unused // it implements session.Event
	// Address is on 127.0.0.1, with a port that was free for UDP and TCP at [Attach]. The server may use any other port.
	Address netip.AddrPort
	Epoch   uint64
	// State is that of the [session.HostChanged] with Epoch, or nil if the game read that before [Attach].
	State []byte
}

// JoinServer says that the host's game listens. The game calls [SessionTunnel.Connect], and connects a client.
type JoinServer struct {
	sessionEvent //nolint:unused // it implements session.Event
	Host         session.MemberID
	Epoch        uint64
}

// Disconnected says that the game must close its server or its client. It comes between any two
// [StartServer] or [JoinServer] events. Err matches [punch.ErrClosed].
type Disconnected struct {
	sessionEvent //nolint:unused // it implements session.Event
	Err          error
}

// A Diagnostic reports a fault of the tunnel to Member, or its end, for the game's log.
type Diagnostic struct {
	sessionEvent //nolint:unused // it implements session.Event
	// Kind is [GameSilent], [GameAnswering], [Oversized] or [Crowded]. Err is set for the last two.
	Kind   EventKind
	Member session.MemberID
	Err    error
}

// A SessionTunnel carries a game's own UDP or TCP transport between each member of a session and
// whoever hosts. It is safe for concurrent use.
type SessionTunnel struct{ carrier *engine.Carrier }

// Attach adds a tunnel to s, which must have joined and have no other. The events of s then
// include [StartServer], [JoinServer], [Disconnected] and [Diagnostic]. The tunnel ends with s.
func Attach(s *session.Session) (*SessionTunnel, error) {
	serverAddress, err := engine.FindFreeAddress()
	if err != nil {
		return nil, err
	}
	port, now, err := subprotocol.LockPort(s)
	if err != nil {
		return nil, err
	}
	defer port.Unlock(true)
	carrier, err := engine.NewCarrier(now, port, serverAddress.Port(), carrierObserver{port, serverAddress})
	if err != nil {
		return nil, err
	}
	return &SessionTunnel{carrier}, nil
}

// Serve says that the game's server listens on port of 127.0.0.1 or ::1, for protocols, or for UDP
// if there are none. No traffic reaches that port before the call. Each member then gets
// [JoinServer], after [Disconnected] if this is not the first call of the epoch. The error matches
// [session.ErrNotHost] if the host has changed since [StartServer].
func (t *SessionTunnel) Serve(port uint16, protocols ...Protocol) error {
	converted := []engine.Protocol{engine.UDP}
	if len(protocols) > 0 {
		converted = nil
	}
	for _, protocol := range protocols {
		converted = append(converted, engine.Protocol(protocol))
	}
	return t.carrier.Serve(port, converted)
}

// Connect returns the address on 127.0.0.1 that leads to the host's game, without waiting for the
// network. The address is the same for each host, unless another program has taken its port. What
// was sent to it between [Disconnected] and this call is discarded, so close the previous client
// first. Another call before the next Disconnected only returns the address. The error is
// [ErrNoServer] if the server has gone since [JoinServer].
func (t *SessionTunnel) Connect() (netip.AddrPort, error) { return t.carrier.Connect() }

// FindMember returns, on the host, the member whose data of protocol the game's server has received
// from source. A source with port 0 matches by its IP address, except on macOS and for a server
// that listens only on IPv6, where all members have the same.
func (t *SessionTunnel) FindMember(protocol Protocol, source netip.AddrPort) (session.MemberID, bool) {
	id, ok := t.carrier.FindMember(engine.Protocol(protocol), source)
	return session.MemberID(id), ok
}

// ListAddresses returns, on the host, the source addresses for which [SessionTunnel.FindMember] returns id, oldest first.
func (t *SessionTunnel) ListAddresses(protocol Protocol, id session.MemberID) []netip.AddrPort {
	return t.carrier.ListAddresses(engine.Protocol(protocol), wire.MemberID(id))
}

// Close ends the tunnel and closes its sockets. The session goes on, and may be given another
// tunnel. If this member hosts, the others get [Disconnected]. It may be called more than once.
func (t *SessionTunnel) Close() error {
	t.carrier.Close()
	return nil
}

// A carrierObserver implements [engine.CarrierObserver] with the session's event queue.
type carrierObserver struct {
	port          subprotocol.Port
	serverAddress netip.AddrPort
}

func (o carrierObserver) OnStartServer(epoch wire.Epoch, state []byte) {
	o.port.PushEvent(StartServer{Address: o.serverAddress, Epoch: uint64(epoch), State: state})
}

func (o carrierObserver) OnJoinServer(host wire.MemberID, epoch wire.Epoch) {
	o.port.PushEvent(JoinServer{Host: session.MemberID(host), Epoch: uint64(epoch)})
}

func (o carrierObserver) OnDisconnected(err error) { o.port.PushEvent(Disconnected{Err: err}) }

func (o carrierObserver) OnDiagnostic(member wire.MemberID, event engine.Event) {
	o.port.PushEvent(Diagnostic{Kind: EventKind(event.Kind), Member: session.MemberID(member), Err: event.Err})
}
