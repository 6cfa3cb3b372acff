package lobby

import (
	"cmp"
	"slices"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// maxModerationEntries is the length of the moderation log.
const maxModerationEntries = 128

// Expel removes member id on the operator's behalf. No copy from before now can undo that.
func (s *State) Expel(now wire.SessionTime, id wire.MemberID, reason wire.Status) {
	s.logModeration(now, wire.ModerationEntry{At: now, Member: id})
	s.Remove(id, reason)
}

// kickMember removes command.Member for sender, and bans it if command.Flag.
func (s *State) kickMember(now wire.SessionTime, sender wire.MemberID, command wire.Command) wire.Status {
	m, statusCode := s.Member(command.Member), wire.StatusKicked
	entry := s.newMemberEntry(now, sender, wire.ActionKick)
	switch {
	case m == nil:
		return noSuchMember
	case m.ID == sender:
		return newStatus(wire.StatusNotAllowed, "a member cannot kick itself")
	case m.Profile.Headless && s.Settings.HasOwner:
		return newStatus(wire.StatusNotAllowed, "a headless host cannot be kicked")
	case m.ID == s.HostState.Host && s.Settings.OnHostLoss != wire.LossMigrate:
		return newStatus(wire.StatusNotAllowed, "this session does not migrate, so its host cannot be kicked")
	case command.Flag && len(s.Bans) == MaxBans:
		return newStatus(wire.StatusInvalid, "the session has %d bans, which is the limit", MaxBans)
	case command.Flag:
		s.Bans, statusCode = append(s.Bans, wire.Ban{Key: m.Key, Subject: m.Subject}), wire.StatusBanned
		entry.Action, entry.Key = wire.ActionBan, m.Key
	}
	entry.Member = m.ID
	s.logModeration(now, entry)
	s.Remove(m.ID, wire.Status{Code: statusCode, Detail: command.Text})
	return Allowed
}

// unbanKey removes the ban of key for sender, if there is one.
func (s *State) unbanKey(now wire.SessionTime, sender wire.MemberID, key wire.Key) {
	if !s.isBanned(key, "") {
		return
	}
	entry := s.newMemberEntry(now, sender, wire.ActionUnban)
	entry.Key = key
	s.logModeration(now, entry)
	s.removeBan(key)
}

// newMemberEntry returns the entry for action by author. It has an epoch unless author is the session's own owner.
func (s *State) newMemberEntry(now wire.SessionTime, author wire.MemberID, action wire.ModerationAction) wire.ModerationEntry {
	entry := wire.ModerationEntry{At: now, Action: action, Author: author}
	if author != s.HostState.Owner {
		entry.Epoch = s.HostState.Epoch
	}
	return entry
}

func (s *State) removeBan(key wire.Key) {
	s.Bans = slices.DeleteFunc(s.Bans, func(ban wire.Ban) bool { return ban.Key == key })
}

// isBanned reports whether a ban names key, or subject if that is not empty.
func (s *State) isBanned(key wire.Key, subject string) bool {
	return slices.ContainsFunc(s.Bans, func(ban wire.Ban) bool { return isSamePlayer(ban.Key, ban.Subject, key, subject) })
}

// isSamePlayer reports whether two identities share a key or a non-empty subject.
func isSamePlayer(key wire.Key, subject string, otherKey wire.Key, otherSubject string) bool {
	return key == otherKey || subject != "" && subject == otherSubject
}

// logModeration inserts entry into the log in the revision now. It never changes the log's memory, which clones share.
func (s *State) logModeration(now wire.SessionTime, entry wire.ModerationEntry) {
	log := &s.Moderation
	log.Entries = append(slices.Clip(log.Entries), entry)
	slices.SortStableFunc(log.Entries, func(a, b wire.ModerationEntry) int { return cmp.Compare(a.At, b.At) })
	if len(log.Entries) > maxModerationEntries {
		log.TruncatedAt, log.Entries = log.Entries[0].At, log.Entries[1:]
	}
	s.HostState.ModerationRevision = wire.Revision(now)
}

// hasKickOrBanSince reports whether anyone may have been kicked or banned at or after start.
func (s *State) hasKickOrBanSince(start wire.SessionTime) bool {
	if len(s.Moderation.Entries) == 0 {
		return s.HostState.ModerationRevision.Time() >= start
	}
	return s.Moderation.TruncatedAt >= start ||
		moderationHistory(s.Moderation).hasEffectiveEntry(func(e wire.ModerationEntry) bool { return e.Action != wire.ActionUnban && e.At >= start })
}

// MergeModeration applies the kicks, bans and unbans that other, another copy of the session, has
// and s lacks. Of a ban and an unban of one key, the later holds. An entry is void if its author had
// been expelled before it. So is a member's entry for which lacksAuthority returns true.
func (s *State) MergeModeration(now wire.SessionTime, other *State, lacksAuthority func(wire.ModerationEntry) bool) {
	for _, entry := range other.Moderation.Entries {
		if moderationHistory(s.Moderation).hasProcessed(entry) {
			continue
		}
		entry.IsVoid = entry.IsVoid || entry.Author != 0 && (lacksAuthority(entry) || moderationHistory(s.Moderation).wasKickedOrBannedBefore(entry.Author, entry.At))
		s.logModeration(now, entry)
		if !entry.IsVoid {
			s.applyModeration(entry, other)
		}
	}
}

// MergeUnloggedBans adds the bans of other that neither log mentions: those that have been
// truncated from it, or that a server without the log made.
func (s *State) MergeUnloggedBans(other *State) {
	for _, ban := range other.Bans {
		hasKey := func(e wire.ModerationEntry) bool { return e.Key == ban.Key }
		if !slices.ContainsFunc(s.Moderation.Entries, hasKey) && !slices.ContainsFunc(other.Moderation.Entries, hasKey) {
			s.enforceBan(ban)
		}
	}
}

// applyModeration applies entry, which comes from the copy source.
func (s *State) applyModeration(entry wire.ModerationEntry, source *State) {
	isSuperseded := moderationHistory(s.Moderation).hasEffectiveEntry(func(e wire.ModerationEntry) bool {
		return e.Key == entry.Key && e.Action != entry.Action && e.At > entry.At
	})
	switch entry.Action {
	case wire.ActionKick:
		s.Remove(entry.Member, wire.Status{Code: wire.StatusKicked})
	case wire.ActionBan:
		s.Remove(entry.Member, wire.Status{Code: wire.StatusBanned})
		index := slices.IndexFunc(source.Bans, func(ban wire.Ban) bool { return ban.Key == entry.Key })
		if index >= 0 && !isSuperseded {
			s.enforceBan(source.Bans[index])
		}
	case wire.ActionUnban:
		if !isSuperseded {
			s.removeBan(entry.Key)
		}
	}
}

// enforceBan adds ban if there is space, and removes the members with its key or subject.
func (s *State) enforceBan(ban wire.Ban) {
	if len(s.Bans) < MaxBans && !slices.Contains(s.Bans, ban) {
		s.Bans = append(s.Bans, ban)
	}
	for _, m := range slices.Backward(s.Members) {
		if isSamePlayer(ban.Key, ban.Subject, m.Key, m.Subject) {
			s.Remove(m.ID, wire.Status{Code: wire.StatusBanned})
		}
	}
}

// moderationHistory answers queries about a moderation log, without the rest of the state.
type moderationHistory wire.ModerationLog

// hasEffectiveEntry reports whether an entry of the log that is not void satisfies matches.
func (l moderationHistory) hasEffectiveEntry(matches func(wire.ModerationEntry) bool) bool {
	return slices.ContainsFunc(l.Entries, func(e wire.ModerationEntry) bool { return !e.IsVoid && matches(e) })
}

// hasProcessed reports whether the log has entry, void or not, or is truncated past it.
func (l moderationHistory) hasProcessed(entry wire.ModerationEntry) bool {
	return entry.At <= l.TruncatedAt || slices.ContainsFunc(l.Entries, func(own wire.ModerationEntry) bool {
		own.IsVoid = entry.IsVoid
		return own == entry
	})
}

func (l moderationHistory) wasKickedOrBannedBefore(id wire.MemberID, at wire.SessionTime) bool {
	return l.hasEffectiveEntry(func(e wire.ModerationEntry) bool { return e.Member == id && e.At < at })
}
