package dedicated

import (
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/acceptor"
	"github.com/punchthrough-net/punchthrough/internal/protocol/link"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// A handshakePolicy is the [acceptor.Server] of an acceptor.
type handshakePolicy struct{ *serverPort }

func (p handshakePolicy) Keys() (link.Identity, acceptor.Secrets) {
	return p.endpoint.Config().Identity, p.secrets
}

func (p handshakePolicy) Send(to acceptor.FiveTuple, packet []byte) {
	p.endpoint.Sockets().SendTo(to, packet)
}

func (p handshakePolicy) HasLink(id wire.LinkID) bool { return p.endpoint.FindConn(id) != nil }

// AdmitHello asks for a cookie only while unvalidated Hellos are over their limit. A client that
// ignores the Retry retransmits its Hello and falls back to TCP, as if the Hello had been lost.
func (p handshakePolicy) AdmitHello(now time.Time, from acceptor.FiveTuple, hasCookie bool) acceptor.Action {
	hellos, overLimitAction := &p.unvalidatedHellos, acceptor.SendRetry
	if hasCookie || from.IsStream {
		hellos, overLimitAction = &p.validatedHellos, acceptor.Drop
	}
	if !hellos.perIP.Allow(now, from.Remote.Addr()) || !hellos.total.AllowN(now, 1) {
		return overLimitAction
	}
	return acceptor.SendReply
}

// BuildParameters refuses the client if its link would exceed a limit.
func (p handshakePolicy) BuildParameters(from acceptor.FiveTuple) wire.ServerParameters {
	release, ok := p.reserveLink(from.Remote.Addr())
	if !ok {
		return wire.ServerParameters{StatusCode: wire.StatusServerFull}
	}
	release() // only a validated address may keep a reservation
	return wire.ServerParameters{}
}

func (handshakePolicy) AllowRepeatedFinish(time.Time) bool { return true }

func (p handshakePolicy) AllowReset(now time.Time, to acceptor.FiveTuple) bool {
	return p.resets.Allow(now, to.Remote.Addr()) && p.allResets.AllowN(now, 1)
}
