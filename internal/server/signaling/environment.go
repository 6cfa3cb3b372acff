package signaling

import (
	"cmp"
	"net/netip"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/server/serverkey"
)

// An environment is the configuration and the limits that the parts of a [Server] share.
type environment struct {
	// keys is guarded by Server.mu. The other fields never change.
	keys                *serverkey.Keys
	counters            Counters
	limits              limits
	quota               Quota
	load                LoadMonitor
	landmarks           landmarkSource
	underMemoryPressure func() bool
	startedAt           time.Time
}

func newEnvironment(now time.Time, config Config) *environment {
	env := &environment{
		keys:                config.Keys,
		counters:            cmp.Or[Counters](config.Counters, nopCounters{}),
		limits:              newLimits(config.MaxPerIP, cmp.Or(config.MaxSessions, defaultMaxSessions)),
		load:                cmp.Or[LoadMonitor](config.Load, idleMonitor{}),
		quota:               config.Quota,
		landmarks:           newLandmarkSource(config),
		underMemoryPressure: config.UnderMemoryPressure,
		startedAt:           now,
	}
	if env.underMemoryPressure == nil {
		env.underMemoryPressure = func() bool { return false }
	}
	return env
}

// uptimeAt converts now to the clock of every lease and [ratelimit.Bucket] in the server.
func (e *environment) uptimeAt(now time.Time) time.Duration { return now.Sub(e.startedAt) }

// hasEgressQuota reports whether more bytes may be sent for payer.
func (e *environment) hasEgressQuota(now time.Time, payer netip.Addr) bool {
	return e.quota == nil || e.quota.Charge(now, payer, 0) == nil
}

// chargeEgress counts a packet or message of size bytes against the quota of payer.
func (e *environment) chargeEgress(now time.Time, payer netip.Addr, size int) {
	const maxHeaderSize = 48 // IPv6 and UDP
	if e.quota != nil {
		_ = e.quota.Charge(now, payer, int64(size+maxHeaderSize)) // the next hasEgressQuota reports exhaustion
	}
}

// countJoin counts a join that ended with statusCode. A redirected join is counted by the node that completes it.
func (e *environment) countJoin(statusCode wire.StatusCode) {
	if statusCode != wire.StatusRedirect {
		e.counters.Joined(statusCode)
	}
}
