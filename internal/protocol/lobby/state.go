// Package lobby has the rules of a session: admission, permissions, teams and rounds.
// The server applies them, and a member checks them first on its copy. It does
// no I/O. The argument now of a change is the revision that will contain it.
package lobby

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sort"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// State is the replicated state of one session.
type State struct {
	Origin    wire.SessionOrigin
	Settings  wire.Settings
	HostState wire.HostState
	Round     wire.Round
	Bans      []wire.Ban
	// Members is in order of ID.
	Members    []wire.Member
	Moderation wire.ModerationLog
	Departures []wire.Departure
	// Commands has entries only for members and departures.
	Commands map[wire.MemberID]wire.CommandHistory

	// Left has the reason for each member that was removed since the last revision, and Ended the reason
	// that the session ended. The server sends them to the members.
	Left  map[wire.MemberID]wire.Status
	Ended wire.Status
	// isHostChoicePending is set from a request to start a round until Advance has chosen its host.
	isHostChoicePending bool
}

// Allowed is the zero status, which means success.
var Allowed wire.Status

func newStatus(statusCode wire.StatusCode, format string, args ...any) wire.Status {
	return wire.Status{Code: statusCode, Detail: fmt.Sprintf(format, args...)}
}

func (s *State) findMemberIndex(id wire.MemberID) (int, bool) {
	// By index, since members are too large to copy for each comparison.
	return sort.Find(len(s.Members), func(i int) int { return cmp.Compare(id, s.Members[i].ID) })
}

// Member returns the member with id, or nil. The pointer is valid until a member joins or leaves.
func (s *State) Member(id wire.MemberID) *wire.Member {
	if i, found := s.findMemberIndex(id); found {
		return &s.Members[i]
	}
	return nil
}

// MemberByKey returns the member with key, or nil.
func (s *State) MemberByKey(key wire.Key) *wire.Member {
	if i := slices.IndexFunc(s.Members, func(m wire.Member) bool { return m.Key == key }); i >= 0 {
		return &s.Members[i]
	}
	return nil
}

// MemberBySubject returns the member whose token has subject, or nil. An empty subject matches no member.
func (s *State) MemberBySubject(subject string) *wire.Member {
	if i := slices.IndexFunc(s.Members, func(m wire.Member) bool { return m.Subject == subject }); i >= 0 && subject != "" {
		return &s.Members[i]
	}
	return nil
}

// countPlayers returns the number of members, other than a headless host, that satisfy matches.
func countPlayers(members []wire.Member, matches func(*wire.Member) bool) (n int) {
	for i := range members {
		if m := &members[i]; !m.Profile.Headless && matches(m) {
			n++
		}
	}
	return n
}

// PlayerCount returns the number of occupied slots, including those held for members that are away.
func (s *State) PlayerCount() int {
	return countPlayers(s.Members, func(*wire.Member) bool { return true })
}

// ShouldLink reports whether members a and b should have a peer link.
func (s *State) ShouldLink(a, b wire.MemberID) bool {
	linksToAll := func(id wire.MemberID) bool {
		return id == s.HostState.Host || slices.Contains(s.HostState.Standbys, id)
	}
	return a != b && (s.Settings.Mesh || linksToAll(a) || linksToAll(b))
}

// Listing returns the session's public description.
func (s *State) Listing() wire.Listing {
	return NewListing(wire.KindSession, s.Origin, s.Settings, s.Round.Phase, s.PlayerCount())
}

// NewListing returns the public description of a session or listener that is in phase and has playerCount players.
func NewListing(kind wire.ListingKind, origin wire.SessionOrigin, settings wire.Settings, phase wire.Phase, playerCount int) wire.Listing {
	return wire.Listing{
		Kind: kind, Code: origin.Code, Name: settings.Name, Players: playerCount, MaxPlayers: settings.MaxPlayers,
		HasPassword: settings.Password != wire.Password{}, Joinable: playerCount < settings.MaxPlayers && acceptsNewPlayers(&settings, phase),
		Phase: phase, Properties: settings.Properties, Created: origin.Created,
	}
}

// Clone returns a copy that can be modified independently. It shares properties and rosters, which this
// package replaces and never modifies.
func (s *State) Clone() *State {
	clone := *s
	clone.Members, clone.Bans, clone.HostState.Standbys = slices.Clone(s.Members), slices.Clone(s.Bans), slices.Clone(s.HostState.Standbys)
	clone.Departures, clone.Commands = slices.Clone(s.Departures), maps.Clone(s.Commands)
	clone.Left = nil
	return &clone
}

// UpdateRecords updates records to the encoding of s, and returns the records that changed, or nil. It encodes
// with scratch, so only a changed record allocates.
func (s *State) UpdateRecords(records wire.Records, scratch *wire.Encoder) (change wire.Records) {
	recordChange := func(key int64, record []byte) {
		if change == nil {
			change = wire.Records{}
		}
		change[key] = record
	}
	revisePart := func(key int64, part any) {
		if record := scratch.Encode(part); !bytes.Equal(record, records[key]) {
			records[key] = bytes.Clone(record)
			recordChange(key, records[key])
		}
	}
	for key := range records {
		if !s.hasRecord(key) {
			delete(records, key)
			recordChange(key, []byte{})
		}
	}
	if records[wire.OriginRecord] == nil { // it is immutable
		revisePart(wire.OriginRecord, &s.Origin)
	}
	revisePart(wire.SettingsRecord, &s.Settings)
	revisePart(wire.HostStateRecord, &s.HostState)
	revisePart(wire.RoundRecord, &s.Round)
	revisePart(wire.BansRecord, &s.Bans)
	if s.hasRecord(wire.ModerationRecord) {
		revisePart(wire.ModerationRecord, &s.Moderation)
	}
	if s.hasRecord(wire.DeparturesRecord) {
		revisePart(wire.DeparturesRecord, &s.Departures)
	}
	for i := range s.Members {
		revisePart(int64(s.Members[i].ID), &s.Members[i])
	}
	if len(s.Commands) > 0 {
		history := new(wire.CommandHistory) // one allocation for all members
		for id := range s.Commands {
			*history = s.Commands[id]
			history.Rejections = history.Rejections[max(len(history.Rejections)-maxRejectionRanges, 0):]
			revisePart(wire.CommandRecordBase-int64(id), history)
		}
	}
	return change
}

// hasRecord reports whether the state has the part with key. Optional parts are absent while they are empty.
func (s *State) hasRecord(key int64) bool {
	switch {
	case key > 0:
		return s.Member(wire.MemberID(key)) != nil
	case key == wire.ModerationRecord:
		return len(s.Moderation.Entries) > 0
	case key == wire.DeparturesRecord:
		return len(s.Departures) > 0
	case key < wire.CommandRecordBase:
		_, found := s.Commands[wire.MemberID(wire.CommandRecordBase-key)]
		return found
	}
	return true
}

// decodeOptional decodes record, or returns the zero value if it is empty.
func decodeOptional[T any](record []byte) (part T, err error) {
	if len(record) == 0 {
		return part, nil
	}
	return wire.Decode[T](record)
}

// ApplyRecords decodes the records in change into s.
func (s *State) ApplyRecords(change wire.Records) (err error) {
	for key, record := range change {
		switch {
		case key == wire.OriginRecord:
			s.Origin, err = wire.Decode[wire.SessionOrigin](record)
		case key == wire.SettingsRecord:
			s.Settings, err = wire.Decode[wire.Settings](record)
		case key == wire.HostStateRecord:
			s.HostState, err = wire.Decode[wire.HostState](record)
		case key == wire.RoundRecord:
			s.Round, err = wire.Decode[wire.Round](record)
		case key == wire.BansRecord:
			s.Bans, err = wire.Decode[[]wire.Ban](record)
		case key == wire.ModerationRecord:
			s.Moderation, err = decodeOptional[wire.ModerationLog](record)
		case key == wire.DeparturesRecord:
			s.Departures, err = decodeOptional[[]wire.Departure](record)
		case key < wire.CommandRecordBase:
			err = s.applyCommandHistory(wire.MemberID(wire.CommandRecordBase-key), record)
		case key > 0:
			err = s.applyMember(wire.MemberID(key), record)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *State) applyMember(id wire.MemberID, record []byte) error {
	i, found := s.findMemberIndex(id)
	if found {
		s.Members = slices.Delete(s.Members, i, i+1)
	}
	if len(record) == 0 {
		return nil
	}
	member, err := wire.Decode[wire.Member](record)
	member.ID = id
	s.Members = slices.Insert(s.Members, i, member)
	return err
}

// MinRestorableRevision returns the revision of the latest epoch change, change of owner or expulsion. The session must not be restored
// from an earlier one.
func (s *State) MinRestorableRevision() wire.Revision {
	return max(s.HostState.Epoch.Revision(), s.HostState.ModerationRevision, s.HostState.OwnerRevision)
}
