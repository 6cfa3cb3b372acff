package rendezvous_test

import (
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/link"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/server/access"
	"github.com/punchthrough-net/punchthrough/internal/server/rendezvous"
	"github.com/punchthrough-net/punchthrough/internal/store"
	"github.com/punchthrough-net/punchthrough/internal/testing/memorystore"
	"github.com/punchthrough-net/punchthrough/internal/testing/testnet"
)

// The events that the fuzzer applies to a node between its clients' requests.
const (
	eventStoreDown = iota
	eventStoreRestartsEmpty
	eventLeaseExpires
	eventBan
	eventCloseSessions
	eventFreshKeys
	eventCount
)

// A fuzzedNode is a server's cluster environment: the store, and a second node that follows it.
type fuzzedNode struct {
	w      *testnet.World
	id     store.NodeID
	memory *memorystore.Memory
	other  store.Store

	mu      sync.Mutex
	entries map[wire.Code]store.Entry
}

// acceptAnyToken returns a grant whose subject is token, valid for a minute from now.
func acceptAnyToken(now time.Time, token string) (access.Grant, error) {
	return access.NewGrant(token, now.Add(time.Minute))
}

func newFuzzedNode(w *testnet.World) *fuzzedNode {
	n := &fuzzedNode{w: w, memory: memorystore.New(), entries: map[wire.Code]store.Entry{}}
	n.other = n.memory.Join(store.Node{ID: 2, Host: "other.test", Port: 3478})
	n.other.Follow(n)
	w.Config.Tokens = acceptAnyToken
	w.Config.Cluster = &rendezvous.Cluster{NodeHost: "server.test", Join: func(self store.Node, _ [32]byte) (store.Store, error) {
		n.id = self.ID
		return n.memory.Join(self), nil
	}}
	return n
}

func (n *fuzzedNode) applyEvent(event byte, clientIndex int, lobby wire.SessionOrigin, response wire.Code) {
	rule := func(change func(*access.Rules)) {
		_ = n.w.Server.ChangeRules(func(rules *access.Rules) error { change(rules); return nil }) // the store may be down
	}
	switch event % eventCount {
	case eventStoreDown:
		n.memory.Stop()
	case eventStoreRestartsEmpty:
		n.memory.StartEmpty()
	case eventLeaseExpires:
		n.memory.Disconnect(n.id)
		time.Sleep(store.NodeLease)
		for code, entry := range map[wire.Code]store.Entry{lobby.Code: {Session: lobby.ID}, response: {}} {
			n.other.Claim(code, entry, func(error) { n.OnRelease(code, entry) })
		}
		n.memory.Reconnect(n.id)
	case eventBan:
		rule(func(r *access.Rules) { r.Bans[access.SubjectTarget(strconv.Itoa(clientIndex))] = "" })
	case eventCloseSessions:
		closure := access.Closure{Until: time.Now().Add(time.Minute)}
		rule(func(r *access.Rules) { r.Closed[lobby.Code.String()], r.Closed[response.String()] = closure, closure })
	case eventFreshKeys:
		n.w.Server.Signaling().SetKeys(issueKeys(n.w, nil, day))
	}
}

func (n *fuzzedNode) expectEmptyStore() {
	n.memory.Start()
	time.Sleep(2 * store.RecoveryPeriod)
	n.mu.Lock()
	defer n.mu.Unlock()
	for code, entry := range n.entries {
		n.w.T.Errorf("%v is still filed as %+v", code, entry)
	}
}

func (n *fuzzedNode) OnPut(code wire.Code, entry store.Entry) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.entries[code] = entry
}

func (n *fuzzedNode) OnRelease(code wire.Code, _ store.Entry) {
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.entries, code)
}

func (*fuzzedNode) OnMembershipChange([]store.Node) {}
func (*fuzzedNode) OnRulesChange(store.Rules)       {}

// sendRequests sends requests, and returns the last message received.
func (c *rawClient) sendRequests(requests ...wire.ClientMessage) (last wire.ServerMessage) {
	for _, request := range requests {
		c.queueRequest(wire.Encode(request))
	}
	c.serverMessages = []wire.ServerMessage{{}}
	c.exchangePackets()
	return c.serverMessages[len(c.serverMessages)-1]
}

func TestPairAffinityIsReleasedAfterKeyChange(t *testing.T) {
	testnet.Run(t, 1, func(w *testnet.World) {
		node := newFuzzedNode(w)
		w.StartServer()
		dialRaw(w, w.Home(), link.NewIdentity()).sendRequests(wire.ClientMessage{Token: "a"}, wire.ClientMessage{RestorePair: &wire.RestorePairRequest{Link: fuzzedPair, IsHost: true}})
		node.mu.Lock()
		if len(node.entries) != 1 {
			w.T.Errorf("filed: %v", node.entries)
		}
		node.mu.Unlock()
		node.applyEvent(eventFreshKeys, 0, wire.SessionOrigin{}, wire.Code{})
		time.Sleep(11 * time.Second)
		node.expectEmptyStore()
	})
}

func TestTicketRestoresOnlyItsOwnSession(t *testing.T) {
	testnet.Run(t, 1, func(w *testnet.World) {
		w.StartServer()
		c := dialRaw(w, w.Home(), link.NewIdentity())
		first := c.sendRequests(wire.ClientMessage{Register: &wire.RegisterRequest{ID: 1}}).RegisterResponse
		if err := w.Server.ChangeRules(func(r *access.Rules) error { r.Games = []string{"another"}; return nil }); err != nil {
			w.T.Fatal(err)
		}
		if again := c.sendRequests(wire.ClientMessage{Register: &wire.RegisterRequest{ID: 1, Ticket: first.Ticket}}).RegisterResponse; again.Code != first.Code {
			w.T.Errorf("its own session: %+v", again)
		}
		if second := c.sendRequests(wire.ClientMessage{Register: &wire.RegisterRequest{ID: 2, Ticket: first.Ticket}}).RegisterResponse; second.StatusCode != wire.StatusBannedByOperator {
			w.T.Errorf("a second session: %+v", second)
		}
	})
}

func TestTokenSurvivesTokenFloodFromSameAddress(t *testing.T) {
	testnet.Run(t, 1, func(w *testnet.World) {
		w.Config.Tokens = acceptAnyToken
		w.StartServer()
		home := w.Home()
		neighbour, player := dialRaw(w, home, link.NewIdentity()), dialRaw(w, home, link.NewIdentity())
		flood := func() {
			for range 200 {
				neighbour.queueRequest(wire.Encode(wire.ClientMessage{Token: "n"}))
			}
		}
		for range 60 {
			flood()
			neighbour.exchangePackets()
		}
		flood()
		for packet := neighbour.link.Pack(time.Now(), nil); packet != nil; packet = neighbour.link.Pack(time.Now(), nil) {
			neighbour.writePacket(packet)
		}
		if answer := player.sendRequests(wire.ClientMessage{Token: "p"}, wire.ClientMessage{Join: &wire.JoinRequest{}}).JoinResponse; answer.StatusCode != wire.StatusRateLimited {
			w.T.Errorf("during the flood: %+v", answer)
		}
		time.Sleep(time.Second)
		if response := player.sendRequests(wire.ClientMessage{Register: &wire.RegisterRequest{ID: 1}}).RegisterResponse; response.StatusCode != 0 {
			w.T.Errorf("after it: %+v", response)
		}
	})
}
