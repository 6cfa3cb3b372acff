package session

import (
	"time"

	"github.com/punchthrough-net/punchthrough/pkg/punch"
)

// An Event is something that has happened to a session, such as a [Message].
// A game should ignore any type that it does not know.
type Event interface{ isEvent() }

// Joined is the first event. A [MemberJoined] follows for each member, this one
// included, and then a [HostChanged].
type Joined struct{}

// Ended is the last event. Err is [ErrLeft] after Leave or Close.
type Ended struct{ Err error }

// A Message is one that a member sent. It can arrive after its sender's [MemberLeft] if it
// was queued while this member was away, or if the sender was kicked or dropped.
type Message struct {
	From    MemberID
	Channel punch.Channel
	// Data is valid until the next event is read.
	Data []byte
	// ToHost marks one sent with SendToHost, and FromHost one that the host sent any other way.
	ToHost, FromHost bool
}

// MemberJoined reports a new member.
type MemberJoined struct{ Member Member }

// MemberChanged is any change to a member, such as its team, or its being away or back.
type MemberChanged struct {
	Member Member
	// Restarted says that a new run of the member's game has taken its slot, as after a crash. The last
	// reliable messages of the earlier run may be missing, and the new run has none of its state.
	Restarted bool
}

// MemberLeft reports that a member has gone. Err matches [ErrLeft], [ErrKicked], [ErrBanned] or [ErrDropped].
type MemberLeft struct {
	Member Member
	Err    error
}

// SettingsChanged says that the host or the owner has changed something in [Session.Info].
type SettingsChanged struct{}

// HostChanged starts an epoch. No later message from an earlier host has FromHost set.
type HostChanged struct {
	Host MemberID
	// Epoch rises with each appointment, and has one host.
	Epoch uint64
	// State is for the new host alone: the latest snapshot, or nil if there is
	// none. The reliable SendToHost messages that it does not include follow this event. It may be
	// older than some joins and departures, which [Session.Members] has.
	State []byte
}

// OwnerChanged says that [Session.Owner] has changed. There is none for the owner at the time of [Joined].
type OwnerChanged struct{ Owner MemberID }

// Snapshot is the host's latest state, for a member that has joined or has missed
// messages. It arrives before any message, and is followed by all that the host has
// sent reliably to everyone since it published it.
type Snapshot struct{ State []byte }

// MessagesLost says that some reliable messages from a member will never arrive.
// It precedes the later messages of their channel. If that member is the host,
// they may be ones that it was to pass on. The game should ask for whatever state
// it derives from them. Only a crash or an outage causes it.
type MessagesLost struct{ From MemberID }

// MessagesUndelivered says that some of this member's reliable messages to
// another have been given up, because that member dropped out, was unreachable
// for too long, or was unreachable as the session ended.
type MessagesUndelivered struct{ To MemberID }

// Started begins a round. Every member gets the same.
type Started struct {
	Round  int
	Roster []Player
	// At is the [Session.Clock] of the start.
	At time.Duration
}

// AllLoaded follows [Started] once everyone has loaded, or LoadTimeout has elapsed. Late lists the members that had not loaded.
type AllLoaded struct{ Late []MemberID }

// BackInLobby ends a round. Nobody is ready any more.
type BackInLobby struct{}

// Decided is the server's count of a round's reported outcomes.
type Decided struct{ Result Result }

// PartyMoved says that this session's host or owner has taken everyone into another.
// The game must read the new Session's events and close it, like any other.
type PartyMoved struct{ Session *Session }

// Rejected says that the server refused a change, because another came first.
type Rejected struct{ Err error }

// Reconnecting says that this member reaches neither the server nor the game: its host, or if
// it hosts, most of its members. The others may have replaced it, so a game should pause.
// [Reconnected] or [Ended] follows.
type Reconnecting struct{}

// Reconnected ends the outage that [Reconnecting] reported.
type Reconnected struct{}

func (Reconnecting) isEvent()        {}
func (Reconnected) isEvent()         {}
func (Joined) isEvent()              {}
func (Ended) isEvent()               {}
func (Message) isEvent()             {}
func (MemberJoined) isEvent()        {}
func (MemberChanged) isEvent()       {}
func (MemberLeft) isEvent()          {}
func (SettingsChanged) isEvent()     {}
func (HostChanged) isEvent()         {}
func (OwnerChanged) isEvent()        {}
func (Snapshot) isEvent()            {}
func (MessagesLost) isEvent()        {}
func (MessagesUndelivered) isEvent() {}
func (Started) isEvent()             {}
func (AllLoaded) isEvent()           {}
func (BackInLobby) isEvent()         {}
func (Decided) isEvent()             {}
func (PartyMoved) isEvent()          {}
func (Rejected) isEvent()            {}
