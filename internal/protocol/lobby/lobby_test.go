package lobby

import (
	"reflect"
	"testing"

	"pgregory.net/rapid"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// For any sequence of commands, the limits hold, a rejected command changes nothing, and a replica that applies the
// records stays equal.
func TestRandomCommandsPreserveInvariants(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := New(wire.SessionOrigin{}, wire.Settings{
			MaxPlayers: 5, Teams: []wire.Team{{Name: "red", Size: 2}, {Name: "blue", Size: 2}}, SlotHold: 9, HostTimeout: 500, LoadTimeout: 3,
			AutoBalance: rapid.Bool().Draw(t, "balance"), StartReady: rapid.IntRange(0, 2).Draw(t, "ready"),
		})
		s.AddMember(1, []wire.Key{{}}, wire.Profile{})
		replica, records := &State{}, wire.Records{}
		for now := wire.SessionTime(2); now < 80 && s.Member(s.HostState.Host) != nil; now++ {
			anyMemberID := rapid.Map(rapid.IntRange(0, int(s.HostState.LastMemberID)), func(id int) wire.MemberID { return wire.MemberID(id) })
			by, before := anyMemberID.Draw(t, "by"), encodeRecords(s)
			opcode := wire.Opcode(rapid.OneOf(rapid.IntRange(0, 12), rapid.IntRange(32, 47)).Draw(t, "opcode"))
			if partyKeys := []wire.Key{{byte(now)}, {byte(now), 1}}[:1+now%2]; opcode > wire.OpVote+1 && opcode < wire.OpSetName {
				if s.CheckAdmission(partyKeys, s.Settings.Password) == Allowed {
					s.AddMember(now, partyKeys, wire.Profile{Headless: true})
				}
			} else if status := s.ApplyCommand(now, by, wire.Command{
				Opcode: opcode, Member: anyMemberID.Draw(t, "member"), Text: rapid.SampledFrom([]string{"", "red", "blue"}).Draw(t, "text"),
				Count: rapid.Int64Range(-1, 6).Draw(t, "count"), Flag: rapid.Bool().Draw(t, "on"),
			}); status != Allowed && s.UpdateRecords(before, new(wire.Encoder)) != nil {
				t.Fatalf("the state changed despite the rejection %+v", status)
			}
			s.Advance(now, func() wire.MemberID { return 0 })
			if len(s.Members) > s.Settings.MaxPlayers || s.teamTable().teamSize("red") > 2 || s.teamTable().teamSize("blue") > 2 || CheckSettings(s.Settings) != Allowed {
				t.Fatalf("a limit is exceeded: %+v", s)
			}
			err := replica.ApplyRecords(s.UpdateRecords(records, new(wire.Encoder)))
			if expected := encodeRecords(s); err != nil || !reflect.DeepEqual(encodeRecords(replica), expected) || !reflect.DeepEqual(records, expected) {
				t.Fatalf("the copy is %+v, %v", replica, err)
			}
		}
	})
}

func FuzzApply(f *testing.F) {
	for key, record := range encodeRecords(New(wire.SessionOrigin{}, wire.Settings{Name: "x"})) {
		f.Add(key, record)
	}
	f.Add(int64(3), wire.Encode(wire.Member{Team: "red"}))
	f.Fuzz(func(t *testing.T, key int64, record []byte) {
		var s, again State
		if s.ApplyRecords(wire.Records{key: record}) != nil {
			return
		}
		if err := again.ApplyRecords(encodeRecords(&s)); err != nil || !reflect.DeepEqual(encodeRecords(&again), encodeRecords(&s)) {
			t.Errorf("%+v was decoded as %+v, %v", s, again, err)
		}
	})
}

func encodeRecords(s *State) wire.Records { return s.UpdateRecords(wire.Records{}, new(wire.Encoder)) }
