package replication

import (
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/ratelimit"
	"github.com/punchthrough-net/punchthrough/internal/protocol/lobby"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// maxIntroductionSize is the longest encoded [wire.Introduction] that is read.
const maxIntroductionSize = 512

// introductionRate limits the introductions that a host passes on for one member. The burst lets a new standby link to every member.
var introductionRate = ratelimit.Rate{PerSecond: 4, Burst: lobby.MaxMembers}

// SetIntroductionHandler has handle called with each introduction from the host. handle must not call the Replicator.
func (r *Replicator) SetIntroductionHandler(handle func(now time.Time, introduction *wire.Introduction)) {
	r.handleIntroduction = handle
}

// SendIntroduction sends introduction to the host, for introduction.Member. It is dropped if there is no link to the host.
func (r *Replicator) SendIntroduction(now time.Time, introduction wire.Introduction) {
	if host := r.outbox.findHost(); host != nil {
		host.sendControl(now, wire.RouteIntroduction, introduction)
	}
}

// receiveIntroduction handles the encoded introduction from p. A host passes it on, or refuses it if it cannot.
func (r *Replicator) receiveIntroduction(now time.Time, p *peer, encoded []byte) {
	if len(encoded) > maxIntroductionSize {
		return
	}
	introduction, err := wire.Decode[wire.Introduction](encoded)
	recipient := r.peers.byID[introduction.Member]
	switch {
	case err != nil:
	case p.isHost() && p.allowsIntroductions() && r.handleIntroduction != nil:
		r.handleIntroduction(now, &introduction)
	case r.host == nil || !p.introductionBudget.Take(now.Sub(p.createdAt), introductionRate, 1):
	case recipient != nil && recipient.allowsIntroductions() && p.allowsIntroductions() && r.view.state.ShouldLink(p.id, recipient.id):
		introduction.Member = p.id
		recipient.sendControl(now, wire.RouteIntroduction, introduction)
	case introduction.Hello != nil:
		p.sendControl(now, wire.RouteIntroduction, introduction.Refusal())
	}
}

// allowsIntroductions reports whether the link to p may carry introductions, which reveal a member's address.
func (p *peer) allowsIntroductions() bool { return p.link != nil && p.link.AllowsDirect() }
