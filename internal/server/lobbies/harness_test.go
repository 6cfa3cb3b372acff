package lobbies

import (
	"fmt"
	"maps"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/lobby"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/server/serverkey"
	"github.com/punchthrough-net/punchthrough/internal/store"
)

// A fakeClient records the latest messages that it was sent.
type fakeClient struct {
	key      wire.Key
	subject  string
	bindings Bindings
	// resume is the request that would resume its membership.
	resume     wire.ResumeSessionRequest
	lastResult wire.Status
	lastUpdate wire.SessionUpdate
}

func (c *fakeClient) Key() wire.Key       { return c.key }
func (c *fakeClient) Subject() string     { return c.subject }
func (c *fakeClient) RTT() time.Duration  { return 0 }
func (c *fakeClient) Bindings() *Bindings { return &c.bindings }

// A fakeServer is the [Env] of a table with one lobby, whose code is zero.
type fakeServer struct {
	*Table
	t                   *testing.T
	now                 time.Time
	underMemoryPressure bool
	bannedSubject       string
	// commitCount counts the calls to PublishEntry, of which each commit makes one.
	commitCount int
}

func newFakeServer(t *testing.T, keys *serverkey.Keys) *fakeServer {
	s := &fakeServer{t: t, now: time.UnixMilli(1000)}
	s.Table = NewTable(s.now, s, keys)
	return s
}

func (s *fakeServer) Notify(_ time.Time, client Client, message wire.ServerMessage) {
	c := client.(*fakeClient)
	if message.CommandResult != nil {
		c.lastResult = message.CommandResult.Status
	}
	if update := message.SessionUpdate; update != nil {
		l := s.Find(wire.Code{})
		c.lastUpdate = *update
		c.resume = wire.ResumeSessionRequest{
			Handle: 1, Revision: update.Revision, Ticket: update.Ticket, Records: maps.Clone(l.records),
			Incarnation: l.state.MemberByKey(c.key).Incarnation, Epoch: l.state.HostState.Epoch, ModerationRevision: l.state.HostState.ModerationRevision,
		}
	}
}

func (s *fakeServer) NotifyBy(now, _ time.Time, client Client, encoded []byte) {
	message, err := wire.Decode[wire.ServerMessage](encoded)
	if err != nil {
		s.t.Fatal(err)
	}
	s.Notify(now, client, message)
}

func (*fakeServer) OnUnbind(Client)                       {}
func (*fakeServer) OnMigration(MigrationReason)           {}
func (s *fakeServer) PublishEntry(wire.Code, store.Entry) { s.commitCount++ }
func (*fakeServer) ReleaseCode(wire.Code, store.Entry)    {}
func (*fakeServer) BehindUntil(time.Time) time.Time       { return time.Time{} }
func (*fakeServer) RecoveryDeadline() time.Time           { return time.Time{} }
func (*fakeServer) ClockCheckSeconds() uint16             { return 0 }
func (s *fakeServer) UnderMemoryPressure() bool           { return s.underMemoryPressure }

func (s *fakeServer) CheckBan(_ wire.Key, subject string) wire.Status {
	if subject != "" && subject == s.bannedSubject {
		return wire.Status{Code: wire.StatusBannedByOperator}
	}
	return lobby.Allowed
}

// createLobby creates the lobby with password and memberCount members. The first is its host.
func (s *fakeServer) createLobby(password wire.Password, memberCount byte) (*Instance, []*fakeClient) {
	l := s.Create(lobby.New(wire.SessionOrigin{}, wire.Settings{MaxPlayers: 8, SlotHold: 30_000, HostTimeout: 1000, Password: password}))
	var clients []*fakeClient
	for i := range memberCount {
		c := &fakeClient{key: wire.Key{i + 1}, subject: fmt.Sprint("player", i+1)}
		s.joinLobby(l, c)
		s.sendCommand(c, wire.Command{Opcode: wire.OpClock}) // confirms the join
		clients = append(clients, c)
	}
	return l, clients
}

func (s *fakeServer) joinLobby(l *Instance, c *fakeClient, party ...wire.Key) {
	s.Join(s.now, l, c, &wire.JoinSessionRequest{Handle: 1, Party: party}, append([]wire.Key{c.key}, party...))
}

// sendCommand returns the result of command from c.
func (s *fakeServer) sendCommand(c *fakeClient, command wire.Command) wire.Status {
	command.Handle = 1
	s.HandleCommand(s.now, c, &command)
	return c.lastResult
}

// resumeMember sends request from a new client with the identity of previous, and returns that client.
func (s *fakeServer) resumeMember(previous *fakeClient, request wire.ResumeSessionRequest) *fakeClient {
	s.t.Helper()
	c := &fakeClient{key: previous.key, subject: previous.subject}
	plan, status := s.PlanResume(s.now, &request, CodeStatus{})
	if status == lobby.Allowed {
		status = s.Resume(s.now, c, &request, plan)
	}
	if status != lobby.Allowed {
		s.t.Fatalf("the resume was refused: %+v", status)
	}
	return c
}
