package signaling

import (
	"errors"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/ratelimit"
	"github.com/punchthrough-net/punchthrough/internal/protocol/acceptor"
	"github.com/punchthrough-net/punchthrough/internal/protocol/link"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// maxHandshakes bounds the unfinished handshakes, by evicting the oldest.
const maxHandshakes = 8192

var (
	// unvalidatedRate limits handshakes with unvalidated addresses. A completed one is
	// refunded, so legitimate clients need the extra round trip only during a flood.
	unvalidatedRate = ratelimit.Rate{PerSecond: 100, Burst: 512}
	// repeatedFinishRate limits the Finish packets that follow a failed one, each of which costs a key exchange.
	repeatedFinishRate = ratelimit.Rate{PerSecond: 1000, Burst: 256}
)

// A packetAcceptor is the signaling server's [acceptor.Server]. It admits handshakes, and adds the resulting clients to a clientTable.
type packetAcceptor struct {
	*environment
	sender   *packetSender
	clients  *clientTable
	recovery *recoveryWindow
	// nodeURL identifies this node in a cluster, also across restarts. It is empty on a standalone server.
	nodeURL string

	handshakes                              *acceptor.Acceptor[fiveTuple]
	queue                                   admissionQueue
	unvalidatedTokens, repeatedFinishTokens ratelimit.Bucket
}

func newAcceptor(env *environment, sender *packetSender, clients *clientTable, recovery *recoveryWindow, nodeURL string) *packetAcceptor {
	a := &packetAcceptor{
		environment: env, sender: sender, clients: clients, recovery: recovery, nodeURL: nodeURL,
	}
	a.handshakes = acceptor.NewAcceptor(env.startedAt, a, acceptor.Config{Limits: env.limits.link, Node: nodeURL, MaxHandshakes: maxHandshakes})
	return a
}

// handleHello responds to packet, which is a Hello with or without a cookie.
func (a *packetAcceptor) handleHello(now time.Time, from fiveTuple, header wire.Header, packet []byte) {
	switch err := a.handshakes.HandleHello(now, from, header, packet); {
	case err == nil, errors.Is(err, acceptor.ErrNotAdmitted): // AdmitHello has counted it
	case errors.Is(err, acceptor.ErrDeferred):
		a.deferHello(now, from, header.Link, packet)
	case errors.Is(err, link.ErrReplayed):
		a.counters.Dropped(dropReplayed)
	default:
		a.counters.Dropped(dropMalformed)
	}
}

// finishHandshake handles a packet for a link that is not established. It
// returns the new client if packet completes a handshake, and otherwise nil.
func (a *packetAcceptor) finishHandshake(now time.Time, from fiveTuple, header wire.Header, packet []byte) *client {
	established, hadCookie, err := a.handshakes.HandleFinish(now, from, header, packet)
	switch {
	case errors.Is(err, acceptor.ErrUnknownLink):
		a.counters.Dropped(dropUnknownLink)
		return nil
	case errors.Is(err, acceptor.ErrFinishDenied):
		a.counters.Dropped(dropOverLimit)
		return nil
	case err != nil:
		a.counters.Dropped(dropForged)
		return nil
	}
	if !hadCookie {
		a.unvalidatedTokens.Refund(unvalidatedRate, 1)
	}
	if !a.clients.acquireSlot(from.remote.Addr()) {
		a.counters.Dropped(dropOverLimit)
		return nil
	}
	c := a.clients.addClient(now, from, established)
	if a.nodeURL != "" {
		a.clients.sendMessage(now, c, wire.ServerMessage{NodeURL: a.nodeURL})
	}
	return c
}

// AdmitHello allows a Reply if nobody is queued and there is spare capacity. Otherwise the client must
// validate its address, and is then queued. A Hello with a cookie is dropped if from is over its rate limit.
func (a *packetAcceptor) AdmitHello(now time.Time, from fiveTuple, hasCookie bool) acceptor.Action {
	addr := from.remote.Addr()
	canReply := a.queue.countClients() == 0 && a.load.HasSpareCapacity(now)
	switch {
	case !hasCookie && canReply && a.limits.hellos.Allow(now, addr) && a.unvalidatedTokens.Take(a.uptimeAt(now), unvalidatedRate, 1):
		return acceptor.SendReply
	case !hasCookie:
		a.counters.Dropped(dropUnvalidated)
		return acceptor.SendRetry
	case a.queue.isWaiting(from):
		return acceptor.Defer
	case !a.limits.cookieHellos.Allow(now, addr):
		a.counters.Dropped(dropOverLimit)
		return acceptor.Drop
	case canReply:
		return acceptor.SendReply
	default:
		return acceptor.Defer
	}
}

// deferHello queues packet, a valid HelloWithCookie for link id, and sends its position to from.
func (a *packetAcceptor) deferHello(now time.Time, from fiveTuple, id wire.LinkID, packet []byte) {
	request, _ := wire.ParseHelloWithCookie(packet) // the acceptor has parsed it once
	position, backoff := a.queue.enqueueHello(now, from, id, request)
	a.counters.Dropped(dropPostponed)
	a.recovery.extendForBackoff(now, backoff)
	a.handshakes.SendRetry(now, from, wire.Retry{Link: id, Backoff: backoff, QueuePosition: uint32(position)})
}

// admitNext sends the Reply to the first queued client of at least minPriority, and reports whether there was one.
func (a *packetAcceptor) admitNext(now time.Time, minPriority priority) bool {
	next, ok := a.queue.popHello(now, minPriority)
	if ok && !a.HasLink(next.id) && a.handshakes.StartHandshake(now, next.from, next.id, next.hello, true) != nil {
		a.counters.Dropped(dropMalformed)
	}
	return ok
}

// BuildParameters refuses the client if the server is full.
func (a *packetAcceptor) BuildParameters(from fiveTuple) wire.ServerParameters {
	parameters := wire.ServerParameters{Certificate: a.keys.Certificate(), HasLandmarks: a.landmarks.hasLandmarks()}
	if a.sender.second != nil {
		parameters.SecondPort = a.sender.second.LocalAddr().Port()
	}
	if a.clients.acquireSlot(from.remote.Addr()) {
		a.limits.clients.Release(from.remote.Addr()) // only a validated address may hold a slot
	} else {
		parameters.StatusCode = wire.StatusServerFull
	}
	return parameters
}

func (a *packetAcceptor) Keys() (link.Identity, acceptor.Secrets) {
	return a.keys.Identity(), *a.keys.Secrets()
}

func (a *packetAcceptor) Send(to fiveTuple, packet []byte) { a.sender.sendPacket(to, packet) }

func (a *packetAcceptor) HasLink(id wire.LinkID) bool { return a.clients.byID[id] != nil }

func (a *packetAcceptor) AllowRepeatedFinish(now time.Time) bool {
	return a.load.HasSpareCapacity(now) && a.repeatedFinishTokens.Take(a.uptimeAt(now), repeatedFinishRate, 1)
}

func (a *packetAcceptor) AllowReset(now time.Time, to fiveTuple) bool {
	return a.limits.resets.Allow(now, to.remote.Addr())
}
