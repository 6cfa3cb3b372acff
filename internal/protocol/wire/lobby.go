package wire

// This file has the state of a session. The server owns it, and every member holds a copy.

// A MemberID identifies a member of one session. IDs start at 1 and are never reassigned to another
// player.
type MemberID uint32

// Records is a session's state, or a change to it, as encoded records: each [Member] under its ID, and the
// others under the keys below. An empty record is a deletion. Members store the records as received, so
// that they can upload fields that they do not understand.
type Records map[int64][]byte

// The keys of the records that are not members.
const (
	OriginRecord     = -1
	SettingsRecord   = -2
	HostStateRecord  = -3
	RoundRecord      = -4
	BansRecord       = -5 // an array of [Ban]
	ModerationRecord = -6
	DeparturesRecord = -7 // an array of [Departure]
	// A member's [CommandHistory] has the key CommandRecordBase minus its ID.
	CommandRecordBase = -256
)

// A SessionID distinguishes sessions that have had the same code.
type SessionID [16]byte

// SessionOrigin is the immutable part of a session's state.
type SessionOrigin struct {
	ID   SessionID `cbor:"1,keyasint"`
	Code Code      `cbor:"2,keyasint"`
	Game Game      `cbor:"3,keyasint,omitzero"`
	// Created is in Unix milliseconds.
	Created int64 `cbor:"4,keyasint"`
}

// Properties are a game's own keys and values.
type Properties = map[string]string

// A Password is the hash of a password, which the server encrypts in a [Settings] record. Zero means none.
type Password [32]byte

// Settings are the parameters of a session that its host and its owner control.
type Settings struct {
	Name        string     `cbor:"1,keyasint,omitzero"`
	Public      bool       `cbor:"2,keyasint,omitzero"`
	Password    Password   `cbor:"3,keyasint,omitzero"`
	MaxPlayers  int        `cbor:"4,keyasint"`
	Properties  Properties `cbor:"5,keyasint,omitempty"`
	Teams       []Team     `cbor:"6,keyasint,omitempty"`
	AutoBalance bool       `cbor:"7,keyasint,omitzero"`
	TeamsLocked bool       `cbor:"8,keyasint,omitzero"`
	LateJoins   bool       `cbor:"9,keyasint,omitzero"`
	// A round starts automatically once both counts of ready players are reached, unless both are zero.
	StartReady        int `cbor:"10,keyasint,omitzero"`
	StartReadyPerTeam int `cbor:"11,keyasint,omitzero"`

	LoadTimeout Milliseconds `cbor:"12,keyasint,omitzero"`
	SlotHold    Milliseconds `cbor:"13,keyasint"`
	HostTimeout Milliseconds `cbor:"14,keyasint"`

	Mesh       bool       `cbor:"15,keyasint,omitzero"`
	OnHostLoss HostLoss   `cbor:"16,keyasint,omitzero"`
	HostChoice HostChoice `cbor:"17,keyasint,omitzero"`
	// HasOwner makes the session's creator its owner. Otherwise whoever hosts has the owner's permissions.
	HasOwner bool `cbor:"18,keyasint,omitzero"`
}

// A Team is a group that players can join.
type Team struct {
	Name string `cbor:"1,keyasint"`
	// Size is the maximum number of players. Zero means that only the session's limit applies.
	Size int `cbor:"2,keyasint,omitzero"`
}

// HostLoss is what a session does when its host is lost.
type HostLoss uint8

// The values of [HostLoss].
const (
	LossMigrate HostLoss = iota
	LossWait
	LossEnd
)

// HostChoice is how a session picks its host.
type HostChoice uint8

// The values of [HostChoice].
const (
	ByNetwork HostChoice = iota
	BySeniority
	ByScore
)

// HostState identifies the session's host and its successors.
type HostState struct {
	Host MemberID `cbor:"1,keyasint"`
	// Epoch started when Host became the host.
	Epoch Epoch `cbor:"2,keyasint"`
	// Standbys are the members that are next to become host. They receive snapshots, and every member keeps a
	// link to them.
	Standbys []MemberID `cbor:"3,keyasint,omitempty"`
	// Handover is the target of a planned host transfer. The host completes the transfer once the target holds
	// its snapshot, and by the deadline in the next field.
	Handover         MemberID    `cbor:"4,keyasint,omitzero"`
	HandoverDeadline SessionTime `cbor:"5,keyasint,omitzero"`
	// PendingStart is a round start that waits for the host transfer.
	PendingStart StartTrigger `cbor:"6,keyasint,omitzero"`
	LastMemberID MemberID     `cbor:"7,keyasint"`
	// Destination is the session to which the host last moved its party. The next field is the time of that
	// move.
	Destination Code        `cbor:"8,keyasint,omitzero"`
	MovedAt     SessionTime `cbor:"9,keyasint,omitzero"`
	// ModerationRevision is the revision of the latest kick, ban or unban.
	ModerationRevision Revision `cbor:"10,keyasint,omitzero"`
	// Owner is zero if whoever hosts is the owner. OwnerRevision is the revision in which it last changed, or zero.
	Owner         MemberID `cbor:"11,keyasint,omitzero"`
	OwnerRevision Revision `cbor:"12,keyasint,omitzero"`
}

// StartTrigger says what requested the start of a round.
type StartTrigger uint8

// The values of [StartTrigger].
const (
	TriggerNone StartTrigger = iota
	TriggerHost
	TriggerRule
)

// A Phase is the stage of a session's current round.
type Phase uint8

// The values of [Phase].
const (
	InLobby Phase = iota
	Loading
	Playing
)

// String returns "lobby", "loading" or "playing".
func (p Phase) String() string { return [...]string{"lobby", "loading", "playing"}[min(p, Playing)] }

// A Round is the state of the latest match. It remains after the session returns to the lobby.
type Round struct {
	Number    uint32      `cbor:"1,keyasint,omitzero"`
	Phase     Phase       `cbor:"2,keyasint,omitzero"`
	StartedAt SessionTime `cbor:"3,keyasint,omitzero"`
	Roster    []Player    `cbor:"4,keyasint,omitempty"`
	// LateMembers lists the members that had not loaded when play began.
	LateMembers []MemberID `cbor:"5,keyasint,omitempty"`
	// Result is an encoded [SignedResult] for the round in the next field, which may be an earlier one.
	Result      []byte `cbor:"6,keyasint,omitempty"`
	ResultRound uint32 `cbor:"7,keyasint,omitzero"`
}

// A Player is a member's identity and team at the start of a round.
type Player struct {
	ID      MemberID `cbor:"1,keyasint"`
	Key     Key      `cbor:"2,keyasint"`
	Team    string   `cbor:"3,keyasint,omitzero"`
	Subject string   `cbor:"4,keyasint,omitzero"`
}

// A Ban excludes Key and, if Subject is set, every key whose token has that subject.
type Ban struct {
	Key     Key    `cbor:"1,keyasint"`
	Subject string `cbor:"2,keyasint,omitzero"`
}

// A Profile is the data that a member sets for itself.
type Profile struct {
	Name       string     `cbor:"1,keyasint,omitzero"`
	Properties Properties `cbor:"2,keyasint,omitempty"`
	Score      int64      `cbor:"3,keyasint,omitzero"`
	// Headless is for a host that does not play.
	Headless bool `cbor:"4,keyasint,omitzero"`
	// Acknowledges says that the member sends and understands each [MessageAck].
	Acknowledges bool `cbor:"20,keyasint,omitzero"`
}

// A Member is a player that occupies a slot in a session.
type Member struct {
	ID  MemberID `cbor:"1,keyasint"`
	Key Key      `cbor:"2,keyasint"`
	// Incarnation identifies this run of the member's game. It is zero if the slot is only reserved.
	Incarnation Incarnation `cbor:"3,keyasint,omitzero"`
	Profile     Profile     `cbor:"4,keyasint,omitzero"`
	Team        string      `cbor:"5,keyasint,omitzero"`
	Ready       bool        `cbor:"6,keyasint,omitzero"`
	Loaded      bool        `cbor:"7,keyasint,omitzero"`
	// AwaySince is the time at which the member disconnected and the hold on its slot began. It is zero while
	// connected.
	AwaySince SessionTime `cbor:"8,keyasint,omitzero"`
	// Subject is the subject of the member's token.
	Subject string `cbor:"9,keyasint,omitzero"`
}
