// Package store is the directory of sessions: it records the owner of each code, and answers
// searches.
//
// Each node keeps the whole [Directory] in memory, so no search or join waits for another machine.
// The nodes of one service replicate it through a [Store], which also arbitrates when two claim the
// same code.
package store

import (
	"errors"
	"net"
	"strconv"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

const (
	// NodeLease is how long an unresponsive node keeps exclusive ownership of its codes.
	NodeLease = 3 * time.Second
	// OrphanTTL is how long a dead node's entries remain for other nodes to claim.
	OrphanTTL = time.Minute
	// LeaderTTL is how long one node remains the leader for a game's quick matches.
	LeaderTTL = time.Second
	// RecoveryPeriod is the recovery period after a store outage, in which nodes republish their
	// entries. During it no lease expires and no new code can be claimed.
	RecoveryPeriod = 2 * time.Second
)

var (
	// ErrTaken reports that another live node owns the code.
	ErrTaken = errors.New("another node holds the code")
	// ErrUnavailable reports that the store is unreachable, or is still in its recovery period and
	// does not know which nodes are live and what they own.
	ErrUnavailable = errors.New("the store is unavailable")
)

// A Health says whether a store accepts writes, and if not, why.
type Health uint8

// The values of [Health].
const (
	Healthy     Health = iota
	Unreachable        // it does not respond, or rejects the node
	ReadOnly           // it responds, but refuses every write
	OutOfMemory        // it serves the entries that it has, and stores no new one
)

// A NodeID identifies one run of one node. It is random, and never zero.
type NodeID uint64

// A Node is one server of a service, with the address at which players reach it.
type Node struct {
	ID            NodeID
	Host          string
	Port, TLSPort uint16
}

// Address returns HOST:PORT, which is the same for every run of a node.
func (n Node) Address() string { return net.JoinHostPort(n.Host, strconv.Itoa(int(n.Port))) }

// Rules are the operator's access rules. Data is opaque to a store, which keeps the highest
// Revision.
type Rules struct {
	Revision int64
	Data     []byte
}

// A Store is one node's connection to the state that all nodes share. No method except Close blocks
// or invokes a callback before it returns, so they can be called under the lock that the follower
// takes. Writes take effect in call order.
//
// Each done callback is called once, on the goroutine that calls the follower, after the follower
// has received everything that any node wrote before the call. While the store is known to be down,
// done receives [ErrUnavailable] immediately.
type Store interface {
	// Follow starts delivering the store's contents, and then its changes, to a follower. It must
	// be called once, before any other method.
	Follow(Follower)
	// Claim stores entry under code if code is free, this node's, a dead node's, or held for the
	// same non-zero Owner. Otherwise done receives [ErrTaken].
	Claim(code wire.Code, entry Entry, done func(error))
	// Put stores entry under code if code is this node's or free. If another node owns it, the
	// follower receives that node's entry. Entries that a node has claimed or put, and not
	// released, are republished whenever the store loses them.
	Put(code wire.Code, entry Entry)
	// Release frees code if this node owns it. The other nodes receive last as its final entry.
	Release(code wire.Code, last Entry)
	// Sync calls done once the follower is up to date. It fails for [RecoveryPeriod] after an outage,
	// because another node may not yet have published the entries that it created meanwhile.
	Sync(done func(error))
	// ElectLeader passes done the live node that makes game's quick matches. If there is none, this node
	// becomes the leader for [LeaderTTL].
	ElectLeader(game wire.Game, done func(NodeID, error))
	// PublishRules publishes rules to all nodes, now and whenever the store loses them. The follower first
	// receives the rules that they replace.
	PublishRules(Rules)
	// Connected reports whether the store executed the latest request.
	Connected() bool
	// Health returns the store's condition as of the latest request.
	Health() Health
	// Close ends this node's lease immediately, and leaves its entries as orphans. It may wait for
	// the follower, so the caller must not hold the follower's lock.
	Close() error
}

// A Follower receives other nodes' changes. One goroutine calls its methods.
type Follower interface {
	// OnPut reports another node's new or changed entry for code. If this node owned code, it no
	// longer does.
	OnPut(code wire.Code, entry Entry)
	// OnRelease reports that another node removed its entry for code, possibly before that entry was
	// delivered. last is its final value. It does not affect an entry that this node has just put
	// under code.
	OnRelease(code wire.Code, last Entry)
	// OnMembershipChange reports the live nodes, including this one, whenever they change. A node that starts
	// at another's address ends that one's lease.
	OnMembershipChange(nodes []Node)
	// OnRulesChange reports rules with a higher revision than any reported before, including this node's
	// own.
	OnRulesChange(Rules)
}
