package signaling

import (
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/server/lobbies"
)

// A DropReason is why a packet was dropped. It is used as a metric label.
type DropReason string

const (
	dropMalformed   DropReason = "malformed"
	dropForged      DropReason = "forged"
	dropReplayed    DropReason = "replayed"
	dropUnknownLink DropReason = "unknown_link"
	dropOverLimit   DropReason = "over_limit"
	dropUnvalidated DropReason = "unproven"
	dropPostponed   DropReason = "postponed"
	dropOverQuota   DropReason = "over_budget"
)

// A MigrationReason is why a session has a new host.
type MigrationReason = lobbies.MigrationReason

// The values of [MigrationReason].
const (
	HostLeft   = lobbies.HostLeft
	HostLost   = lobbies.HostLost
	HandedOver = lobbies.HandedOver
)

// Gauges holds the current sizes of a server's tables.
type Gauges struct{ Clients, Sessions, Handshakes, Pairs, Queued int }

// Counters receives a server's metrics. Its methods are called under the server's lock.
type Counters interface {
	// Dropped counts a packet that was dropped for reason.
	Dropped(reason DropReason)
	// Joined counts a join that was refused with statusCode, or accepted if statusCode is zero.
	Joined(statusCode wire.StatusCode)
	// Registered counts a listener of game. isRestored is set if it reclaimed its code.
	Registered(game wire.Game, isRestored bool)
	// Connected counts a client's report of one connection: its NAT's mapping behaviour (zero
	// if unknown), whether the final path is direct, and the setup time. The values are untrusted.
	Connected(nat wire.Mapping, isDirect bool, setupTime time.Duration)
	// Relayed counts a client's report that a connection is relayed for reason, which is untrusted.
	Relayed(reason string)
	// Migrated counts a change of host.
	Migrated(reason MigrationReason)
	// Forwarded counts a packet of size bytes that was forwarded between peers.
	Forwarded(size int)
	// Holding sets the gauges.
	Holding(Gauges)
}

type nopCounters struct{}

func (nopCounters) Dropped(DropReason)                          {}
func (nopCounters) Joined(wire.StatusCode)                      {}
func (nopCounters) Registered(wire.Game, bool)                  {}
func (nopCounters) Connected(wire.Mapping, bool, time.Duration) {}
func (nopCounters) Relayed(string)                              {}
func (nopCounters) Migrated(MigrationReason)                    {}
func (nopCounters) Forwarded(int)                               {}
func (nopCounters) Holding(Gauges)                              {}
