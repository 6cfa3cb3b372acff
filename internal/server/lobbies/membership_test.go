package lobbies

import (
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/lobby"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/server/serverkey"
)

func TestRosterMemberMayReturnAfterCancellingItsRejoin(t *testing.T) {
	s := newFakeServer(t, serverkey.Seed{}.Keys())
	l, clients := s.createLobby(wire.Password{}, 2)
	s.sendCommand(clients[0], wire.Command{Opcode: wire.OpStartRound, Count: 1})
	s.sendCommand(clients[1], wire.Command{Opcode: wire.OpLeave})
	s.joinLobby(l, clients[1])
	s.sendCommand(clients[1], wire.Command{Opcode: wire.OpLeave}) // as a cancelled Join does
	if l.state.Round.Phase == wire.InLobby || len(l.state.Members) != 1 {
		t.Fatalf("expected a round with one member left: %+v", l.state)
	}
	if status := s.CheckAdmission(l, clients[1], []wire.Key{clients[1].key}, wire.Password{}); status != lobby.Allowed {
		t.Errorf("the roster member was refused: %+v", status)
	}
}

func TestBanOfRosterMemberReservedByAPartyCoversItsSubject(t *testing.T) {
	s := newFakeServer(t, serverkey.Seed{}.Keys())
	l, clients := s.createLobby(wire.Password{}, 3)
	s.sendCommand(clients[0], wire.Command{Opcode: wire.OpStartRound, Count: 1})
	s.sendCommand(clients[1], wire.Command{Opcode: wire.OpLeave})
	s.sendCommand(clients[2], wire.Command{Opcode: wire.OpLeave})
	s.joinLobby(l, clients[1], clients[2].key)
	s.resumeMember(clients[2], clients[2].resume)
	s.sendCommand(clients[0], wire.Command{Opcode: wire.OpKick, Member: 3, Flag: true})
	s.sendCommand(clients[0], wire.Command{Opcode: wire.OpBackToLobby, Count: 1})
	newKey := &fakeClient{key: wire.Key{9}, subject: clients[2].subject}
	if status := s.CheckAdmission(l, newKey, []wire.Key{newKey.key}, wire.Password{}); status.Code != wire.StatusBanned {
		t.Errorf("the banned subject got %+v under a new key; expected StatusBanned", status)
	}
}

func TestRepeatedKickSucceedsWhenAnotherMembersCopyAlreadyHasIt(t *testing.T) {
	keys, kick := serverkey.Seed{}.Keys(), wire.Command{Number: 1, Opcode: wire.OpKick, Member: 3}
	s := newFakeServer(t, keys)
	_, clients := s.createLobby(wire.Password{}, 3)
	copyBeforeKick := clients[0].resume
	s.sendCommand(clients[0], kick)

	restarted := newFakeServer(t, keys)
	restarted.now = s.now.Add(time.Second)
	host := restarted.resumeMember(clients[0], copyBeforeKick)
	restarted.resumeMember(clients[1], clients[1].resume)
	if result := restarted.sendCommand(host, kick); result != lobby.Allowed {
		t.Errorf("the repeated kick got %+v; expected success", result)
	}
}

func TestRepeatedCommandsKeepTheirAlternatingResults(t *testing.T) {
	s := newFakeServer(t, serverkey.Seed{}.Keys())
	_, clients := s.createLobby(wire.Password{}, 2)
	var commands []wire.Command
	var expected []wire.StatusCode
	for number := range uint32(20) {
		opcode := []wire.Opcode{wire.OpSetName, wire.OpSetReady}[number%2] // only the host may set the name
		commands = append(commands, wire.Command{Number: number + 1, Opcode: opcode})
		expected = append(expected, s.sendCommand(clients[1], commands[number]).Code)
	}
	member := s.resumeMember(clients[1], clients[1].resume)
	for i, command := range commands {
		if statusCode := s.sendCommand(member, command).Code; statusCode != expected[i] {
			t.Errorf("repeated command %d has status code %d; expected %d", command.Number, statusCode, expected[i])
		}
	}
}

func TestReportedRTTsAreNotRetainedUnderMemoryPressure(t *testing.T) {
	s := newFakeServer(t, serverkey.Seed{}.Keys())
	l, clients := s.createLobby(wire.Password{}, 1)
	for underMemoryPressure, expected := range map[bool]int{false: 1, true: 0} {
		s.underMemoryPressure = underMemoryPressure
		s.HandleReport(s.now, clients[0], &wire.HealthReport{Handle: 1, RTTMillis: map[wire.MemberID]uint16{2: 1}})
		if count := len(l.health[1].RTTMillis); count != expected {
			t.Errorf("with memory pressure %t, %d RTTs are retained; expected %d", underMemoryPressure, count, expected)
		}
	}
}
