package signaling

import (
	"net/netip"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/server/lobbies"
	"github.com/punchthrough-net/punchthrough/internal/store"
)

// lobbyAdapter implements [lobbies.Env] with the parts of a server.
type lobbyAdapter struct {
	*environment
	clients *clientTable
	codes   *codeRegistry
	policy  *accessPolicy
}

func (a *lobbyAdapter) Notify(now time.Time, c lobbies.Client, message wire.ServerMessage) {
	a.clients.sendMessage(now, c.(*client), message)
}

func (a *lobbyAdapter) NotifyBy(now, deadline time.Time, c lobbies.Client, encoded []byte) {
	a.clients.sendEncodedBy(now, deadline, c.(*client), encoded)
}

func (a *lobbyAdapter) OnUnbind(c lobbies.Client) { a.limits.sessions.Release(c.(*client).account) }

func (a *lobbyAdapter) OnMigration(reason MigrationReason) { a.counters.Migrated(reason) }

func (a *lobbyAdapter) PublishEntry(code wire.Code, entry store.Entry) {
	a.codes.publishEntry(code, entry)
}

func (a *lobbyAdapter) ReleaseCode(code wire.Code, last store.Entry) { a.codes.releaseCode(code, last) }

func (a *lobbyAdapter) CheckBan(key wire.Key, subject string) wire.Status {
	return a.policy.rules.CheckPlayer(key, subject, netip.Addr{})
}

func (a *lobbyAdapter) RecoveryDeadline() time.Time { return a.codes.recovery.deadline }

func (a *lobbyAdapter) BehindUntil(now time.Time) time.Time { return a.load.BehindUntil(now) }

func (a *lobbyAdapter) ClockCheckSeconds() uint16 {
	return uint16(a.clients.perClientInterval(clockChecksPerSecond) / time.Second)
}

func (a *lobbyAdapter) UnderMemoryPressure() bool { return a.underMemoryPressure() }
