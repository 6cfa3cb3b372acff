package rendezvous_test

import (
	"slices"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/link"
	"github.com/punchthrough-net/punchthrough/internal/protocol/lobby"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/testing/testnet"
)

var lobbySettings = &wire.Settings{MaxPlayers: 3, Public: true, SlotHold: 1000, HostTimeout: 200, StartReady: 2, Teams: []wire.Team{{Name: "a"}}}

// A lobbyCopy is the latest complete lobby state that any client received.
type lobbyCopy struct {
	wire.SessionUpdate
	state lobby.State
}

func (l *lobbyCopy) applyUpdate(t *testing.T, update *wire.SessionUpdate) {
	*l = lobbyCopy{SessionUpdate: *update}
	state := &l.state
	if err := state.ApplyRecords(update.Records); err != nil || state.Member(update.OwnID) == nil || state.Member(state.HostState.Host) == nil ||
		state.PlayerCount() > state.Settings.MaxPlayers {
		t.Fatalf("the server sent member %d the state %+v: %v", update.OwnID, state, err)
	}
}

// completeRequest fills the zero fields of request that a fuzzer could not guess.
func (l *lobbyCopy) completeRequest(request []byte) []byte {
	r, _ := wire.Decode[wire.ClientMessage](request)
	switch origin := l.state.Origin; {
	case r.JoinSession != nil && r.JoinSession.Code == wire.Code{}:
		r.JoinSession.Code = origin.Code
	case r.HealthReport != nil && r.HealthReport.Epoch == 0:
		r.HealthReport.Epoch = l.state.HostState.Epoch
	case r.ResumeSession != nil && r.ResumeSession.Code == wire.Code{} && l.OwnID != 0:
		r.ResumeSession.Code, r.ResumeSession.Session, r.ResumeSession.Incarnation = origin.Code, origin.ID, l.state.Member(l.OwnID).Incarnation
		r.ResumeSession.Revision, r.ResumeSession.Records, r.ResumeSession.Ticket = l.Revision, l.Records, l.Ticket
	default:
		return request
	}
	return wire.Encode(r)
}

// lobbyScripts are FuzzClients' seeds for the requests of a lobby's members.
func lobbyScripts(request func(client byte, r wire.ClientMessage) []byte) (scripts [][]byte) {
	join := func(client byte, join wire.JoinSessionRequest) []byte {
		return request(client, wire.ClientMessage{JoinSession: &join})
	}
	command := func(client byte, command wire.Command) []byte {
		command.Handle = 1
		return request(client, wire.ClientMessage{Command: &command})
	}
	reportUnresponsive := func(client byte, member wire.MemberID) []byte {
		return request(client, wire.ClientMessage{HealthReport: &wire.HealthReport{Handle: 1, Unresponsive: []wire.MemberID{member}, HeldSnapshot: 1, MinUsableSnapshot: 2, RTTMillis: map[wire.MemberID]uint16{1: 1}}})
	}
	resume, wait := request(1, wire.ClientMessage{ResumeSession: &wire.ResumeSessionRequest{Handle: 1}}), rawStep(0, rawWait, 15)
	joined := slices.Concat(join(0, wire.JoinSessionRequest{Handle: 1, Create: lobbySettings}), join(1, wire.JoinSessionRequest{Handle: 1, Link: fuzzedPair, Hello: []byte{1}}))
	for _, rest := range [][]byte{
		slices.Concat(command(0, wire.Command{Opcode: wire.OpStartRound, Count: 1}), command(1, wire.Command{Opcode: wire.OpVote, Count: 1}), command(0, wire.Command{Opcode: wire.OpKick, Member: 2, Flag: true}), resume),
		slices.Concat(command(0, wire.Command{Opcode: wire.OpHandOver, Member: 2}), command(0, wire.Command{Opcode: wire.OpCompleteTransfer, Member: 2}), command(1, wire.Command{Opcode: wire.OpEnd}), resume),
		slices.Concat(reportUnresponsive(1, 1), wait, join(2, wire.JoinSessionRequest{Handle: 1}), reportUnresponsive(1, 3), command(1, wire.Command{Opcode: wire.OpLeave, Member: 1})),
		slices.Concat(reportUnresponsive(0, 2), wait, request(1, wire.ClientMessage{Connect: &wire.ConnectRequest{Handle: 1, Member: 1, Link: fuzzedPair + 1, Hello: []byte{1}}})),
		slices.Concat(rawStep(0, rawClose), rawStep(1, rawClose), rawStep(1, rawReconnect), resume, join(2, wire.JoinSessionRequest{Handle: 1})),
		slices.Concat(join(0, wire.JoinSessionRequest{Handle: 2, Party: []wire.Key{{1}, {2}, {1}}, Create: lobbySettings, Match: &wire.Query{}}), join(2, wire.JoinSessionRequest{Handle: 1, Create: lobbySettings, StableCode: true})),
		request(2, wire.ClientMessage{Search: &wire.SearchRequest{ID: 1, Query: wire.Query{Filters: []wire.Filter{{Property: "a", Is: "<", Value: "1"}}}}}),
	} {
		scripts = append(scripts, slices.Concat(joined, rest))
	}
	return scripts
}

// joinLobby makes c create or join a lobby with the request join, and returns its state.
func joinLobby(c *rawClient, join wire.JoinSessionRequest) (copied lobbyCopy) {
	c.queueRequest(wire.Encode(wire.ClientMessage{JoinSession: &join}))
	c.exchangePackets()
	copied.applyUpdate(c.w.T, c.serverMessages[0].SessionUpdate)
	c.serverMessages = nil
	return copied
}

func TestResumeDoesNotRevealWhetherCodeExists(t *testing.T) {
	testnet.Run(t, 1, func(w *testnet.World) {
		w.StartServer()
		c := dialRaw(w, w.Home(), link.IdentityFromSeed([32]byte{1: 1}))
		for _, code := range []wire.Code{joinLobby(c, wire.JoinSessionRequest{Handle: 1, Create: lobbySettings}).state.Origin.Code, wire.NewCode()} {
			c.queueRequest(wire.Encode(wire.ClientMessage{ResumeSession: &wire.ResumeSessionRequest{Handle: 2, Code: code}}))
			c.exchangePackets()
		}
		if taken, free := c.serverMessages[0].SessionExit, c.serverMessages[1].SessionExit; *taken != *free {
			w.T.Errorf("a code in use gets %+v, and a free one %+v", taken, free)
		}
	})
}

func TestAlternatingHealthReportsAreRateLimited(t *testing.T) {
	testnet.Run(t, 1, func(w *testnet.World) {
		w.StartServer()
		host, reporter := dialRaw(w, w.Home(), link.IdentityFromSeed([32]byte{1: 1})), dialRaw(w, w.Home(), link.IdentityFromSeed([32]byte{1: 2}))
		state := joinLobby(host, wire.JoinSessionRequest{Handle: 1, Create: lobbySettings}).state
		joinLobby(reporter, wire.JoinSessionRequest{Handle: 1, Code: state.Origin.Code})
		start := time.Now()
		for i := range 40 {
			reporter.queueRequest(wire.Encode(wire.ClientMessage{HealthReport: &wire.HealthReport{Handle: 1, Epoch: state.HostState.Epoch, Unresponsive: []wire.MemberID{1}[i%2:]}}))
			reporter.exchangePackets()
		}
		asks := len(slices.DeleteFunc(reporter.serverMessages, func(n wire.ServerMessage) bool { return n.ReportRequest == 0 }))
		if maxAsks := int(4*time.Since(start).Seconds()) + 1; asks == 0 || asks > maxAsks {
			w.T.Errorf("everyone was asked %d times in %v", asks, time.Since(start))
		}
	})
}
