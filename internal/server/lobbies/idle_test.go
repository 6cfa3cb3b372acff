package lobbies

import (
	"bytes"
	"maps"
	"reflect"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/lobby"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/server/serverkey"
)

// advanceBy runs the table's timers for duration.
func (s *fakeServer) advanceBy(duration time.Duration) {
	end := s.now.Add(duration)
	for deadline := s.Deadline(); !deadline.IsZero() && deadline.Before(end); deadline = s.Deadline() {
		s.now = deadline
		s.Advance(s.now)
	}
	s.now = end
	s.Advance(end)
}

// createPackedLobby is createLobby for three members, which calls prepare and then leaves the lobby idle until it is packed.
func (s *fakeServer) createPackedLobby(password wire.Password, prepare func(*Instance, []*fakeClient)) (*Instance, []*fakeClient) {
	s.t.Helper()
	l, clients := s.createLobby(password, 3)
	prepare(l, clients)
	s.advanceBy(2 * idleTimeout)
	if l.workingSet != nil {
		s.t.Fatal("the idle lobby is not packed")
	}
	return l, clients
}

func TestIdleLobbyIsUnchangedByPacking(t *testing.T) {
	s := newFakeServer(t, serverkey.Seed{}.Keys())
	var expected workingSet
	l, clients := s.createPackedLobby(wire.Password{1}, func(l *Instance, clients []*fakeClient) {
		s.HandleReport(s.now, clients[1], &wire.HealthReport{Handle: 1, Reachability: wire.ReachabilityOpen, RTTMillis: map[wire.MemberID]uint16{1: 7}})
		s.sendCommand(clients[0], wire.Command{Number: 1, Opcode: wire.OpStartRound, Count: 1})
		s.advanceBy(idleTimeout - time.Second) // past the handover that starts the round
		// The records lack these rejections, and have no room for all of them.
		for number := range uint32(6) {
			s.sendCommand(clients[1], wire.Command{Number: number + 1, Opcode: []wire.Opcode{wire.OpEnd, 200}[number%2]})
		}
		l.health[2].ReceivedAt = time.Time{}
		expected = workingSet{state: l.state.Clone(), records: maps.Clone(l.records), health: l.health}
	})
	if status := s.sendCommand(clients[2], wire.Command{Opcode: wire.OpClock}); status != lobby.Allowed || l.workingSet != nil {
		t.Errorf("a clock request has status %+v and leaves the lobby packed: %t; expected success and true", status, l.workingSet == nil)
	}
	if !bytes.Equal(wire.Encode(l.State()), wire.Encode(expected.state)) {
		t.Errorf("the state is %+v; expected %+v", l.state, expected.state)
	}
	if !reflect.DeepEqual(l.records, expected.records) || !reflect.DeepEqual(l.health, expected.health) {
		t.Errorf("the records and reports are %v and %v; expected %v and %v", l.records, l.health, expected.records, expected.health)
	}
}

func TestEveryOperationWorksOnPackedLobby(t *testing.T) {
	kicked, newKeys := wire.Status{Code: wire.StatusKicked}, serverkey.Seed{1}.Keys()
	for name, operation := range map[string]func(*fakeServer, *Instance, []*fakeClient) (isApplied bool){
		"command": func(s *fakeServer, l *Instance, clients []*fakeClient) bool {
			return s.sendCommand(clients[1], wire.Command{Number: 1, Opcode: wire.OpSetReady, Flag: true}) == lobby.Allowed && l.State().Member(2).Ready
		},
		"join": func(s *fakeServer, l *Instance, _ []*fakeClient) bool {
			s.joinLobby(l, &fakeClient{key: wire.Key{9}})
			return len(l.State().Members) == 4
		},
		"match": func(_ *fakeServer, l *Instance, clients []*fakeClient) bool {
			return !l.AcceptsMatch("", []wire.Key{clients[0].key})
		},
		"resume": func(s *fakeServer, l *Instance, clients []*fakeClient) bool {
			return s.resumeMember(clients[1], clients[1].resume) == l.Binding(2).Client
		},
		"refresh": func(s *fakeServer, l *Instance, clients []*fakeClient) bool {
			previous := clients[0].resume.Ticket
			s.Refresh(s.now, l.Binding(1))
			return !bytes.Equal(previous, clients[0].resume.Ticket)
		},
		"host failure": func(s *fakeServer, l *Instance, clients []*fakeClient) bool {
			for _, c := range clients[1:] {
				s.HandleReport(s.now, c, &wire.HealthReport{Handle: 1, Epoch: c.resume.Epoch, Unresponsive: []wire.MemberID{1}})
			}
			s.Advance(s.now)
			return l.State().HostState.Host == 2
		},
		"disconnect": func(s *fakeServer, _ *Instance, clients []*fakeClient) bool {
			for _, c := range clients {
				s.Disconnect(s.now, c, true)
			}
			s.Advance(s.now)
			return s.Find(wire.Code{}) == nil && s.Deadline().IsZero()
		},
		"end": func(s *fakeServer, l *Instance, _ []*fakeClient) bool {
			s.End(s.now, l, kicked)
			return s.Find(wire.Code{}) == nil
		},
		"evict": func(s *fakeServer, l *Instance, _ []*fakeClient) bool {
			s.Evict(s.now, l, kicked)
			return s.Find(wire.Code{}) == nil
		},
		"expel": func(s *fakeServer, l *Instance, clients []*fakeClient) bool {
			s.ExpelClient(s.now, clients[2], kicked)
			return l.State().Member(3) == nil
		},
		"inspection": func(_ *fakeServer, l *Instance, _ []*fakeClient) bool {
			return len(l.InspectState().Members) == 3 && l.workingSet == nil
		},
		"ban of another player": func(s *fakeServer, l *Instance, _ []*fakeClient) bool {
			s.bannedSubject = "player9"
			s.ExpelBanned(s.now)
			return l.workingSet == nil
		},
		"ban of a member": func(s *fakeServer, l *Instance, clients []*fakeClient) bool {
			s.bannedSubject, clients[2].subject = "player3", "another token"
			s.ExpelBanned(s.now)
			return l.State().Member(3) == nil
		},
		"new keys": func(s *fakeServer, l *Instance, _ []*fakeClient) bool {
			s.SetKeys(newKeys)
			s.advanceBy(2 * idleTimeout)
			return s.CheckAdmission(l, &fakeClient{}, []wire.Key{{9}}, wire.Password{1}) == lobby.Allowed
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newFakeServer(t, serverkey.Seed{}.Keys())
			l, clients := s.createPackedLobby(wire.Password{1}, func(*Instance, []*fakeClient) {})
			if !operation(s, l, clients) {
				t.Error("the operation did not have its effect")
			}
		})
	}
}

func TestVoteSurvivesIdlePeriod(t *testing.T) {
	s := newFakeServer(t, serverkey.Seed{}.Keys())
	l, clients := s.createLobby(wire.Password{}, 3)
	s.sendCommand(clients[0], wire.Command{Number: 1, Opcode: wire.OpStartRound, Count: 1})
	for i, c := range clients {
		s.sendCommand(c, wire.Command{Number: 2, Opcode: wire.OpVote, Count: 1, Text: "red"})
		if i == 0 {
			s.advanceBy(3 * idleTimeout)
		}
	}
	if round := l.State().Round; round.ResultRound != 1 {
		t.Errorf("the round is %+v; expected a result", round)
	}
}
