package lobbies

import (
	"slices"
	"testing"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/server/serverkey"
)

// Members hold tickets across a server upgrade, so the bytes that a ticket authenticates are fixed.
func TestTicketSubjectEncodingIsStable(t *testing.T) {
	const expected = "\xa2\x65Stamp\x07\x67Records\xa1\x01\x41\x02"
	if actual := wire.Encode(ticketSubject{7, wire.Records{1: {2}}}); string(actual) != expected {
		t.Errorf("the subject is encoded as %q; expected %q", actual, expected)
	}
}

func TestEachUpdateHasItsRecipientsHandle(t *testing.T) {
	s := newFakeServer(t, serverkey.Seed{}.Keys())
	l, host := s.createLobby(wire.Password{}, 1)
	clients := map[*fakeClient]wire.SessionHandle{host[0]: 1}
	for i, handle := range []wire.SessionHandle{2, 1, 2, 3} {
		joiner := &fakeClient{key: wire.Key{0, byte(i + 1)}}
		s.Join(s.now, l, joiner, &wire.JoinSessionRequest{Handle: handle}, []wire.Key{joiner.key})
		clients[joiner] = handle
		for c, expected := range clients {
			if update := c.lastUpdate; update.Handle != expected || update.Revision != l.revision || (update.OwnID != 0) != (c == joiner) {
				t.Fatalf("the update is %+v; expected handle %d, revision %d, and OwnID only for the joiner", update, expected, l.revision)
			}
		}
	}
}

func TestRoutineReportCausesCommitOnlyIfStandbysChange(t *testing.T) {
	s := newFakeServer(t, serverkey.Seed{}.Keys())
	l, clients := s.createLobby(wire.Password{}, 4)
	reportRTT := func(rttMillis map[wire.MemberID]uint16) (commitCount int) {
		s.commitCount = 0
		s.HandleReport(s.now, clients[1], &wire.HealthReport{Handle: 1, RTTMillis: rttMillis})
		s.advanceBy(rerankDelay)
		return s.commitCount
	}
	if count := reportRTT(map[wire.MemberID]uint16{1: 1}); count != 0 || !slices.Contains(l.state.HostState.Standbys, 2) {
		t.Errorf("a low RTT caused %d commits and the standbys %v; expected none, and member 2 among them", count, l.state.HostState.Standbys)
	}
	if count := reportRTT(map[wire.MemberID]uint16{1: 900}); count != 1 || slices.Contains(l.state.HostState.Standbys, 2) {
		t.Errorf("a high RTT caused %d commits and the standbys %v; expected one, without member 2", count, l.state.HostState.Standbys)
	}
	if clients[3].lastUpdate.Revision != l.revision {
		t.Errorf("a member has revision %d; expected %d", clients[3].lastUpdate.Revision, l.revision)
	}
}
