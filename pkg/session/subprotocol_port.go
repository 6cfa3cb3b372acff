package session

import (
	"time"

	"github.com/punchthrough-net/punchthrough/internal/client/membership"
	"github.com/punchthrough-net/punchthrough/internal/client/subprotocol"
)

// subprotocolRef gives the embedded [subprotocol.Ref] an unexported field name.
type subprotocolRef = subprotocol.Ref

// lockSubprotocolPort is lockActive for a subprotocol.
func (s *Session) lockSubprotocolPort() (subprotocol.Port, time.Time, error) {
	c, now, err := s.lockActive()
	return subprotocolPort{c}, now, err
}

// A subprotocolPort implements [subprotocol.Port].
type subprotocolPort struct{ core *sessionCore }

func (p subprotocolPort) Lock() time.Time            { return p.core.client.lockEngine() }
func (p subprotocolPort) Unlock(hasSent bool)        { p.core.client.port.Unlock(hasSent) }
func (p subprotocolPort) Batch(queue func())         { p.core.client.endpoint.Batch(queue) }
func (p subprotocolPort) Member() *membership.Member { return p.core.member }
func (p subprotocolPort) Mux() *subprotocol.Mux      { return &p.core.subprotocols }
func (p subprotocolPort) PushEvent(event any)        { p.core.events.pushEvent(event.(Event)) }
func (p subprotocolPort) IsGameHosting() bool        { return p.core.isHost() }

func (p subprotocolPort) PendingTakeover() (state []byte, isHost bool) {
	term := p.core.hostTerm
	if term == nil || term.isRecovering {
		return nil, false
	}
	return term.state, true
}
