package facade

import "github.com/punchthrough-net/punchthrough/pkg/session"

// NextEvent implements [Source].
func (s *Session) NextEvent(e *Event) bool {
	s.eventMember = nil
	if s.IsPaused.Load() {
		return false
	}
	switch received := s.SDK.Poll().(type) {
	case nil:
		return false
	case session.Message:
		e.Type, e.Member, e.Channel, e.Data = EventMessage, uint32(received.From), uint32(received.Channel), received.Data
		e.Flags = selectFlag(received.ToHost, FlagToHost) | selectFlag(received.FromHost, FlagFromHost)
	case session.Joined:
		*e = NewTextEvent(EventJoined, s.SDK.Code())
		e.Member = uint32(s.SDK.Me())
	case session.Ended:
		*e = NewEndedEvent(received.Err)
	case session.MemberJoined:
		*e = s.withMember(received.Member, NewTextEvent(EventMemberJoined, received.Member.Name))
	case session.MemberChanged:
		*e = s.withMember(received.Member, NewTextEvent(EventMemberChanged, received.Member.Name))
		e.Flags = selectFlag(received.Restarted, FlagRestarted)
	case session.MemberLeft:
		*e = s.withMember(received.Member, NewErrorEvent(EventMemberLeft, received.Err))
	case session.SettingsChanged:
		e.Type = EventSettingsChanged
	case session.HostChanged:
		e.Type, e.Member, e.Value, e.Data = EventHostChanged, uint32(received.Host), int64(received.Epoch), received.State
	case session.OwnerChanged:
		e.Type, e.Member = EventOwnerChanged, uint32(received.Owner)
	case session.Snapshot:
		e.Type, e.Data = EventSnapshot, received.State
	case session.MessagesLost:
		e.Type, e.Member = EventMessagesLost, uint32(received.From)
	case session.MessagesUndelivered:
		e.Type, e.Member = EventMessagesUndelivered, uint32(received.To)
	case session.Started:
		e.Type, e.Round, e.Value = EventStarted, uint32(received.Round), received.At.Microseconds()
	case session.AllLoaded:
		e.Type, e.Detail = EventAllLoaded, received
	case session.BackInLobby:
		e.Type = EventBackInLobby
	case session.Decided:
		s.signedResult = received.Result.Signed
		*e = NewTextEvent(EventDecided, received.Result.Outcome)
		e.Round, e.Flags = uint32(received.Result.Round), selectFlag(received.Result.Disputed, FlagDisputed)
	case session.PartyMoved:
		moved := &Session{Root: s.Root, SDK: received.Session}
		e.Type, e.NewChild = EventPartyMoved, func(Handle) Source { return moved }
	case session.Rejected:
		*e = NewErrorEvent(EventRejected, received.Err)
	case session.Reconnecting:
		e.Type = EventReconnecting
	case session.Reconnected:
		e.Type = EventReconnected
	case session.FileOffered:
		*e = s.convertFileOffer(received)
	case session.TransferProgress:
		e.Type, e.Transfer, e.Member, e.Value, e.Total = EventTransferProgress, uint32(received.Transfer), uint32(received.Member), received.Bytes, received.Size
	case session.TransferEnded:
		*e = s.convertTransferEnd(received)
	default:
		if s.tunnel != nil {
			*e = s.tunnel.ConvertEvent(received)
		}
	}
	return true
}

// withMember returns e with member as its subject, and retains member for queries until the next event.
func (s *Session) withMember(member session.Member, e Event) Event {
	s.eventMember, e.Member, e.Detail = &member, uint32(member.ID), member
	return e
}

// selectFlag returns flag if isSet, and otherwise 0.
func selectFlag(isSet bool, flag uint32) uint32 {
	if isSet {
		return flag
	}
	return 0
}
