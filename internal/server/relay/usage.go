package relay

import (
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"

	"github.com/punchthrough-net/punchthrough/internal/platform/ratelimit"
	"github.com/punchthrough-net/punchthrough/internal/server/quota"
)

const (
	// rateBurst is how far an allocation may run ahead of its rate limit.
	rateBurst = 2 * time.Second

	// maxCredit is the most bytes that an allocation sends between two checks of its limits.
	maxCredit = 64 << 10
	// quotaRetryInterval is how long an allocation that exceeded the quota is suspended before
	// the next check.
	quotaRetryInterval = time.Second
	// An allocation that sent at least minLoggedBytes is logged at info level when it ends.
	minLoggedBytes = 1 << 20
)

// A usageMeter counts one allocation's traffic. Its limits are checked only when its credit runs
// out, so most packets cost one addition and touch no state shared between allocations.
type usageMeter struct {
	sentBytes   atomic.Int64 // bytes on the wire
	creditLimit atomic.Int64 // the value of sentBytes at which the limits are next checked
	suspension  atomic.Pointer[suspension]

	// Guarded by the usageAccountant's lock.
	chargedBytes int64 // the part of sentBytes that has been charged
	rateLimit    ratelimit.Bucket
}

// A suspension drops an allocation's packets, counted under reason, until a deadline.
type suspension struct {
	until  time.Time
	reason dropReason
}

// A usageAccountant charges metered traffic to the rate limit, the quota and the per-game and
// per-user counters.
type usageAccountant struct {
	log   *zap.Logger
	quota *quota.Tracker
	// maxRate is in bytes, and zero for no limit. Its Burst is zero, because rateBurst
	// expressed in bytes could overflow.
	maxRate ratelimit.Rate
	// startTime is the zero of the token buckets' clock.
	startTime time.Time
	credit    int64

	mu    sync.Mutex
	games topCounters[string]
	users topCounters[account]
}

// An account identifies the user to whom traffic is attributed.
type account struct{ game, name string }

func newUsageAccountant(config Config) *usageAccountant {
	l := &usageAccountant{
		log: config.Log, quota: config.Quota, credit: maxCredit,
		maxRate: ratelimit.Rate{PerSecond: int(min(config.MaxRate, math.MaxInt))}, startTime: time.Now(),
		games: topCounters[string]{}, users: topCounters[account]{},
	}
	if config.MaxRate > 0 {
		l.credit = min(maxCredit, config.MaxRate/100+1) // A suspension then lasts about 10 ms.
	}
	return l
}

// checkQuota reports whether a may have another packet forwarded at now, and if not, the reason.
func (l *usageAccountant) checkQuota(now time.Time, a *allocation) (dropReason, bool) {
	m := &a.meter
	if m.sentBytes.Load() < m.creditLimit.Load() {
		return 0, true
	}
	if p := m.suspension.Load(); p != nil && now.Before(p.until) {
		return p.reason, false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	var p suspension
	err := l.chargeUsage(now, a)
	switch resumeTime := l.rateLimitEnd(m); {
	case err != nil:
		p = suspension{now.Add(quotaRetryInterval), dropOverQuota}
	case resumeTime.After(now):
		p = suspension{resumeTime, dropOverRate}
	default:
		m.creditLimit.Store(m.chargedBytes + l.credit)
		return 0, true
	}
	m.suspension.Store(new(p))
	return p.reason, false
}

// rateLimitEnd returns the time from which m is within the rate limit, which may be in the past.
// The caller holds the lock.
func (l *usageAccountant) rateLimitEnd(m *usageMeter) time.Time {
	if l.maxRate.PerSecond == 0 {
		return time.Time{}
	}
	return l.startTime.Add(m.rateLimit.DebtRepaidAt(l.maxRate) - rateBurst)
}

// chargeUsage charges the bytes that a has sent since the previous call, and returns the quota's
// error if that is exhausted at now. The caller holds the lock.
func (l *usageAccountant) chargeUsage(now time.Time, a *allocation) error {
	m := &a.meter
	unchargedBytes := m.sentBytes.Load() - m.chargedBytes
	if unchargedBytes > 0 {
		m.chargedBytes += unchargedBytes
		l.games.addAmount(a.user.game, unchargedBytes)
		l.users.addAmount(a.user.accountKey(), unchargedBytes)
		if l.maxRate.PerSecond > 0 {
			m.rateLimit.Charge(now.Sub(l.startTime), l.maxRate, int(unchargedBytes))
		}
	}
	return l.quota.Charge(now, a.client.remote.Addr(), unchargedBytes)
}

// flushUsage charges the uncharged bytes of a at now.
func (l *usageAccountant) flushUsage(now time.Time, a *allocation) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if a.meter.sentBytes.Load() > a.meter.chargedBytes {
		_ = l.chargeUsage(now, a) // An exhausted quota takes effect when a's credit runs out.
	}
}

// closeAllocation charges the remaining bytes of a, which has ended, and logs its total.
func (l *usageAccountant) closeAllocation(a *allocation) {
	l.flushUsage(time.Now(), a)
	level, sent := zap.DebugLevel, a.meter.sentBytes.Load()
	if sent >= minLoggedBytes {
		level = zap.InfoLevel
	}
	if entry := l.log.Check(level, "allocation ended"); entry != nil {
		entry.Write(zap.Stringer("relayed", a.relayed), zap.String("game", a.user.game), zap.String("user", a.user.name), zap.Int64("bytes", sent))
	}
}

// Clients choose game and user names, so only the largest counters are exported.
const maxExportedGames, maxExportedUsers = 100, 20

var (
	gameBytes = prometheus.NewDesc("relay_game_bytes_total", "Bytes sent for each of the largest games, with IP and UDP headers.", []string{"game"}, nil)
	userBytes = prometheus.NewDesc("relay_user_bytes_total", "Bytes sent for each of the largest users, with IP and UDP headers.", []string{"game", "user"}, nil)
)

// A usageCollector exports the per-game and per-user counters of a table's usageAccountant.
type usageCollector struct{ table *allocationTable }

func (usageCollector) Describe(descriptions chan<- *prometheus.Desc) {
	descriptions <- gameBytes
	descriptions <- userBytes
}

func (u usageCollector) Collect(metrics chan<- prometheus.Metric) {
	now, l := time.Now(), u.table.accountant
	for _, a := range u.table.listAllocations() {
		l.flushUsage(now, a)
	}
	l.mu.Lock()
	games, users := l.games.listEntries(), l.users.listEntries()
	l.mu.Unlock()
	for _, game := range selectLargest(games, maxExportedGames) {
		metrics <- prometheus.MustNewConstMetric(gameBytes, prometheus.CounterValue, float64(game.total), game.key)
	}
	for _, user := range selectLargest(users, maxExportedUsers) {
		metrics <- prometheus.MustNewConstMetric(userBytes, prometheus.CounterValue, float64(user.total), user.key.game, user.key.name)
	}
}
