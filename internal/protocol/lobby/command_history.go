package lobby

import (
	"slices"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

const (
	// maxRetainedRejections is how many runs of refused commands the server keeps for each member.
	maxRetainedRejections = 64
	// maxRejectionRanges is how many of those are in the member's record, which bounds the size of a session.
	maxRejectionRanges = 2
)

// RecordCommand notes that the command number of member id was answered with statusCode, which is zero for success.
func (s *State) RecordCommand(id wire.MemberID, number uint32, statusCode wire.StatusCode) {
	if s.Member(id) == nil {
		return
	}
	history := s.Commands[id]
	if statusCode != 0 {
		ranges := slices.Clone(history.Rejections) // clones of the state share the original
		if last := len(ranges) - 1; last >= 0 && ranges[last].Last == history.LastNumber && ranges[last].Code == statusCode {
			ranges[last].Last = number
		} else {
			ranges = append(ranges, wire.RejectionRange{First: number, Last: number, Code: statusCode})
		}
		history.Rejections = ranges[max(len(ranges)-maxRetainedRejections, 0):]
	}
	history.LastNumber = max(history.LastNumber, number)
	s.setCommandHistory(id, history)
}

// FindCommandResult returns the recorded result of the command number of member id, without its detail.
func (s *State) FindCommandResult(id wire.MemberID, number uint32) wire.Status {
	for _, rejected := range s.Commands[id].Rejections {
		if rejected.First <= number && number <= rejected.Last {
			return wire.Status{Code: rejected.Code}
		}
	}
	return Allowed
}

func (s *State) setCommandHistory(id wire.MemberID, history wire.CommandHistory) {
	if s.Commands == nil {
		s.Commands = map[wire.MemberID]wire.CommandHistory{}
	}
	s.Commands[id] = history
}

// applyCommandHistory decodes the record of member id's commands, or removes them if it is empty.
func (s *State) applyCommandHistory(id wire.MemberID, record []byte) error {
	if len(record) == 0 {
		delete(s.Commands, id)
		return nil
	}
	history, err := wire.Decode[wire.CommandHistory](record)
	s.setCommandHistory(id, history)
	return err
}
