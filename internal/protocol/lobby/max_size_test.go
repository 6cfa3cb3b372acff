package lobby

import (
	"crypto/ed25519"
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

func TestLargestSessionFitsInOneMessage(t *testing.T) {
	text := func(size int) string { return strings.Repeat("x", size) }
	properties := func(size int) wire.Properties {
		all := wire.Properties{}
		for i := range maxProperties {
			all[fmt.Sprintf("%02d", i)] = text(size/maxProperties - 2)
		}
		return all
	}
	const late = math.MaxUint32 + 1
	s := New(wire.SessionOrigin{Game: wire.Game{Name: text(wire.MaxLabel), Version: text(wire.MaxLabel)}}, wire.Settings{Name: text(MaxName), Properties: properties(MaxSessionProperties)})
	for range MaxTeams {
		s.Settings.Teams = append(s.Settings.Teams, wire.Team{Name: text(MaxTeamName), Size: MaxMembers})
	}
	for range MaxBans {
		s.Bans = append(s.Bans, wire.Ban{Subject: text(MaxSubject)})
	}
	for i := range wire.MemberID(MaxMembers + 1) {
		m := wire.Member{
			ID: math.MaxInt32 - i, Incarnation: late, AwaySince: late, Ready: true, Loaded: true, Team: text(MaxTeamName), Subject: text(MaxSubject),
			Profile: wire.Profile{Name: text(MaxName), Properties: properties(MaxPlayerProperties), Score: math.MaxInt64},
		}
		s.Members, s.Round.LateMembers = append(s.Members, m), append(s.Round.LateMembers, m.ID)
		s.Round.Roster = append(s.Round.Roster, wire.Player{ID: m.ID, Team: m.Team, Subject: m.Subject})
	}
	for range maxModerationEntries {
		s.logModeration(late, wire.ModerationEntry{
			At: late, Action: wire.ActionBan, Member: math.MaxInt32, Key: wire.Key{1}, Author: math.MaxInt32, Epoch: late, IsVoid: true,
		})
	}
	const commandCount = 1 << 20
	history := wire.CommandHistory{LastNumber: commandCount}
	for range maxRejectionRanges {
		history.Rejections = append(history.Rejections, wire.RejectionRange{First: commandCount, Last: commandCount})
	}
	for i := range wire.MemberID(MaxMembers) { // the whole roster has departed, and late joiners fill the session
		s.Departures = append(s.Departures, wire.Departure{ID: math.MaxInt32/2 + i, Incarnation: late, TeamIndex: MaxTeams - 1})
		s.setCommandHistory(math.MaxInt32/2+i, history)
		s.setCommandHistory(math.MaxInt32-i, history)
	}
	key := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	s.Round.Result = wire.NewResultSigner(key, key, late).Sign(time.Unix(0, 0), wire.Result{Roster: s.Round.Roster, Outcome: text(MaxOutcome)})
	if size := len(wire.Encode(wire.ClientMessage{ResumeSession: &wire.ResumeSessionRequest{Records: encodeRecords(s)}})); size > wire.MaxControlMessage-8<<10 {
		t.Errorf("the request has %d bytes, which leaves no space for a ticket and votes", size)
	}
}
