package lobby

import (
	"testing"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// newForkedCopies returns two copies of a session whose members 1 to 3 have the subjects a, b and c.
func newForkedCopies() (first, second *State) {
	first = New(wire.SessionOrigin{}, wire.Settings{MaxPlayers: 8})
	for i, subject := range []string{"a", "b", "c"} {
		first.AddMemberWithSubject(wire.SessionTime(i+1), subject, []wire.Key{{byte(i + 1)}}, wire.Profile{})
	}
	return first, first.Clone()
}

func isNeverStale(wire.ModerationEntry) bool { return false }

func TestMergedBanExpelsSubjectUnderAnotherKeyAndID(t *testing.T) {
	first, second := newForkedCopies()
	first.ApplyCommand(10, 1, wire.Command{Opcode: wire.OpKick, Member: 2, Flag: true})
	second.ApplyCommand(11, 2, wire.Command{Opcode: wire.OpLeave})
	second.AddMemberWithSubject(12, "b", []wire.Key{{9}}, wire.Profile{})
	second.MergeModeration(20, first, isNeverStale)
	if m := second.MemberBySubject("b"); m != nil || len(second.Members) != 2 {
		t.Errorf("members are %+v; expected a and c", second.Members)
	}
}

func TestMergeIgnoresBanByMemberExpelledEarlier(t *testing.T) {
	first, second := newForkedCopies()
	first.ApplyCommand(10, 1, wire.Command{Opcode: wire.OpKick, Member: 2, Flag: true})
	second.StartEpoch(11, 2)
	second.ApplyCommand(12, 2, wire.Command{Opcode: wire.OpKick, Member: 3, Flag: true})
	first.MergeModeration(20, second, isNeverStale)
	first.MergeUnloggedBans(second)
	if first.Member(3) == nil || len(first.Bans) != 1 {
		t.Errorf("members are %+v and bans %+v", first.Members, first.Bans)
	}
}

func TestMergedKickRevokesReturnToRound(t *testing.T) {
	first, _ := newForkedCopies()
	first.startRound(5)
	second := first.Clone()
	first.ApplyCommand(10, 1, wire.Command{Opcode: wire.OpKick, Member: 2})
	second.Remove(2, wire.Status{Code: wire.StatusExpired})
	if second.Clone().Readmit(wire.Key{2}, "b", 2, wire.Profile{}) == nil {
		t.Fatal("the dropped member cannot return before the merge")
	}
	second.MergeModeration(20, first, isNeverStale)
	if second.Readmit(wire.Key{2}, "b", 2, wire.Profile{}) != nil {
		t.Error("the kicked member returned")
	}
}
