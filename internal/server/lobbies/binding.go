package lobbies

import (
	"slices"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/ratelimit"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/server/compact"
	"github.com/punchthrough-net/punchthrough/internal/server/election"
)

// A Binding associates a member with the client that acts for it. Its exported fields are read-only.
type Binding struct {
	Lobby  *Instance
	Client Client
	// Handle is the client's own identifier for this session.
	Handle wire.SessionHandle
	Member wire.MemberID
	// IsHidden is set if the client's address must not be given to peers.
	IsHidden bool

	// hasRecords is set once the client has been sent all records, and so needs only changes.
	hasRecords bool
	// isReadmitted is wire.SessionUpdate.IsReadmitted for the next update.
	isReadmitted bool
	// resumedRevision is the revision that the client held when it resumed, until it has been sent all records.
	resumedRevision wire.Revision
	// lastRepeatedCommand is the highest command number that was processed over an earlier link.
	lastRepeatedCommand uint32
	commandTokens       ratelimit.Bucket
	// memberSubject is the subject in the member's record. It is valid while the lobby is packed.
	memberSubject string
}

// IndexKey returns b.Handle.
func (b *Binding) IndexKey() wire.SessionHandle { return b.Handle }

// Bindings holds the bindings of one client. The zero value is empty.
type Bindings = compact.SortedSet[wire.SessionHandle, *Binding]

// bindMember binds member, which must have no binding, to c under handle.
func (l *Instance) bindMember(c Client, handle wire.SessionHandle, member wire.MemberID, isHidden bool) *Binding {
	b := &Binding{Lobby: l, Client: c, Handle: handle, Member: member, IsHidden: isHidden}
	l.bindings = append(l.bindings, b)
	l.health[member] = &election.HealthReport{RTT: c.RTT()}
	c.Bindings().Add(b)
	return b
}

// unbindMember removes b. The member stays in the lobby.
func (t *Table) unbindMember(b *Binding) {
	b.Client.Bindings().Remove(b)
	b.Lobby.bindings = slices.DeleteFunc(b.Lobby.bindings, func(other *Binding) bool { return other == b })
	delete(b.Lobby.health, b.Member)
	t.env.OnUnbind(b.Client)
}

// terminateBinding removes b and sends reason to its client.
func (t *Table) terminateBinding(now time.Time, b *Binding, reason wire.Status) {
	t.unbindMember(b)
	t.env.Notify(now, b.Client, wire.ServerMessage{SessionExit: &wire.SessionExit{Handle: b.Handle, Status: reason}})
}

// Disconnect removes the bindings of c, whose link has ended. Its members are marked away only
// when their peers lose them too. If isClosedByClient, its pending joins are cancelled.
func (t *Table) Disconnect(now time.Time, c Client, isClosedByClient bool) {
	for _, b := range c.Bindings().All() {
		b.Lobby.activate()
		if isClosedByClient {
			b.Lobby.cancelJoin(b.Member)
		}
		t.unbindMember(b)
		t.deadlines.ScheduleAt(&b.Lobby.timer, now)
	}
}
