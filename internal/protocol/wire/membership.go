package wire

import "crypto/sha256"

// This file has the records of a session that only the server interprets.

// A ModerationAction is the kind of a [ModerationEntry].
type ModerationAction uint8

// The values of [ModerationAction].
const (
	ActionKick ModerationAction = iota
	ActionBan
	ActionUnban
)

// A ModerationEntry records one kick, ban or unban.
type ModerationEntry struct {
	At     SessionTime      `cbor:"1,keyasint"`
	Action ModerationAction `cbor:"2,keyasint,omitzero"`
	// Member is the target of a kick or ban, and Key that of a ban or unban.
	Member MemberID `cbor:"3,keyasint,omitzero"`
	Key    Key      `cbor:"4,keyasint,omitzero"`
	// Author was the host in Epoch, or the owner if Epoch is zero. Both are zero for the operator.
	Author MemberID `cbor:"5,keyasint,omitzero"`
	Epoch  Epoch    `cbor:"6,keyasint,omitzero"`
	// IsVoid marks an entry that a merge did not apply, because Author had lost its authority.
	IsVoid bool `cbor:"7,keyasint,omitzero"`
}

// A ModerationLog has a session's latest kicks, bans and unbans, so that two copies can be merged.
type ModerationLog struct {
	// Entries is in order of At.
	Entries []ModerationEntry `cbor:"1,keyasint,omitempty"`
	// TruncatedAt is the At of the latest entry that was dropped for lack of space.
	TruncatedAt SessionTime `cbor:"2,keyasint,omitzero"`
}

// Digest returns the first 8 bytes of the SHA-256 of the encoded log.
func (l *ModerationLog) Digest() [8]byte {
	digest := sha256.Sum256(Encode(l))
	return [8]byte(digest[:])
}

// A Departure is the state of a roster member that left or dropped during the round, and may return.
type Departure struct {
	_           struct{} `cbor:",toarray"`
	ID          MemberID
	Incarnation Incarnation
	// TeamIndex is an index into Settings.Teams, or -1.
	TeamIndex     int
	Ready, Loaded bool
	// HasDropped says that its slot expired, so its game may still be running.
	HasDropped bool
}

// A CommandHistory has the results of one member's commands, so that a repeated command is not applied twice.
type CommandHistory struct {
	// LastNumber is the highest [Command] number processed in the member's current incarnation.
	LastNumber uint32 `cbor:"1,keyasint"`
	// Rejections are the latest runs of refused commands.
	Rejections []RejectionRange `cbor:"2,keyasint,omitempty"`
}

// A RejectionRange records that the commands numbered First to Last were rejected with one status code.
type RejectionRange struct {
	_           struct{} `cbor:",toarray"`
	First, Last uint32
	Code        StatusCode
}
