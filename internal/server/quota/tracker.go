// Package quota enforces a monthly quota on a server's egress traffic.
//
// Months and days are in UTC, as on a cloud provider's bill. Half of the quota is released on the
// first of the month and the rest in daily increments, so no day's use can exhaust a later day's.
// Unused bytes carry over to the next day. Games and lists each have a part that the other cannot
// use. An address or network may exceed its share only while enough is left for the others.
package quota

import (
	"cmp"
	"errors"
	"maps"
	"net/netip"
	"sync"
	"time"

	"github.com/gofrs/flock"
	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/punchthrough-net/punchthrough/internal/platform/ratelimit"
)

// The causes of a [LimitError]. Their text is shown to players.
var (
	ErrSpent      = errors.New("the server has used its traffic allowance for today")
	ErrListsSpent = errors.New("the server has used its traffic allowance for lists today")
	ErrShareSpent = errors.New("your network has used its share of the server's traffic for today")
)

// A LimitError is a refusal by the quota.
type LimitError struct {
	cause          error
	today, retryAt time.Time
}

// RetryAt returns the 00:00 UTC at which the allowance returns.
func (e *LimitError) RetryAt() time.Time { return e.retryAt }

// Error returns the cause and when it ends, as text for a player.
func (e *LimitError) Error() string {
	text := e.cause.Error() + "; more comes at 00:00 UTC"
	if e.retryAt.Sub(e.today) > day {
		text += e.retryAt.Format(" on January 2")
	}
	return text
}

// Unwrap returns [ErrSpent], [ErrListsSpent] or [ErrShareSpent].
func (e *LimitError) Unwrap() error { return e.cause }

const (
	// maxHolders limits the number of address and network accounts. At the limit, those that have
	// used at most 1/significantDivisor of the quota, which are the majority, are evicted.
	maxHolders         = 1 << 16
	significantDivisor = 1 << 12
)

// Config describes a [Tracker].
type Config struct {
	// Monthly is the quota in bytes for a calendar month. Zero sets no limit.
	Monthly int64
	// Shares limits each address and network to a fraction of Monthly, once the others need the rest.
	Shares bool
	// Lists reserves a part of Monthly for [Lists].
	Lists bool
	// Dir is the directory in which the count is saved, by one Tracker at a time. If it is empty,
	// the count is only in memory.
	Dir     string
	Log     *zap.Logger
	Metrics prometheus.Registerer
}

// A Tracker counts bytes sent. It is safe for concurrent use, and a nil Tracker
// allows everything.
type Tracker struct {
	config       Config
	lock         *flock.Flock // nil without a directory
	shareWarning rate.Sometimes
	stop         chan struct{}
	saver        sync.WaitGroup

	mu      sync.Mutex
	count   calendar
	meter   rateMeter
	unsaved bool
	saveErr error // of the last save
	// refusedAddress is the latest that was refused for its share, until that is logged.
	refusedAddress netip.Prefix
}

// Open resumes the count in config.Dir, or starts one. It returns nil if config.Monthly is zero. If
// config.Dir cannot be written, it counts in memory: see [Tracker.SaveError]. The quota must be
// closed after everything that charges it.
func Open(config Config) (*Tracker, error) {
	if config.Monthly == 0 {
		return nil, nil
	}
	config.Log = cmp.Or(config.Log, zap.NewNop())
	t := &Tracker{
		config:       config,
		shareWarning: rate.Sometimes{Interval: time.Minute},
		stop:         make(chan struct{}),
	}
	// Any other failure to lock recurs in saveCount, which reports it.
	if err := t.lockDir(); errors.Is(err, errLocked) {
		return nil, err
	}
	if err := t.loadCount(); err != nil {
		return nil, errors.Join(err, t.unlockDir())
	}
	t.count.followClock(time.Now())
	t.unsaved = true // so that a failure to save is reported at start-up
	t.saveOrWarn()
	t.registerMetrics(config.Metrics)
	t.saver.Go(t.runSaveLoop)
	return t, nil
}

// Close saves the count, or logs why it cannot.
func (t *Tracker) Close() error {
	if t == nil {
		return nil
	}
	close(t.stop)
	t.saver.Wait()
	if err := t.saveCount(); err != nil {
		t.config.Log.Warn("stopping without saving the traffic count", zap.Error(err))
	}
	return t.unlockDir()
}

// WireSize returns the size with IP and UDP headers of a payload of size bytes for the address to.
func WireSize(size int, to netip.Addr) int64 {
	const udp, ipv4, ipv6 = 8, 20, 40
	if to.Is4() {
		return int64(size + udp + ipv4)
	}
	return int64(size + udp + ipv6)
}

// Charge counts bytes of [Games] that were sent for payer at now. It returns a [*LimitError] if no
// more should be sent.
func (t *Tracker) Charge(now time.Time, payer netip.Addr, bytes int64) error {
	return t.checkQuota(now, payer, bytes, request{class: Games, isOverLimit: Balance.Spent})
}

// ChargeList is [Tracker.Charge] for [Lists].
func (t *Tracker) ChargeList(now time.Time, payer netip.Addr, bytes int64) error {
	return t.checkQuota(now, payer, bytes, request{class: Lists, isOverLimit: Balance.Spent})
}

// Admit returns a [*LimitError] if payer may not start a new game at now. It fails earlier than
// [Tracker.Charge], when only the reserve is left.
func (t *Tracker) Admit(now time.Time, payer netip.Addr) error {
	return t.checkQuota(now, payer, 0, request{class: Games, isOverLimit: Balance.Low})
}

// checkQuota adds bytes to the server's account and those of payer, and returns a [*LimitError] if
// r is then refused at now.
func (t *Tracker) checkQuota(now time.Time, payer netip.Addr, bytes int64, r request) error {
	if t == nil {
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	address, network := ratelimit.Group(payer), ratelimit.Network(payer)
	if bytes > 0 {
		t.addBytes(now, r.class, bytes, address, network)
	}
	policy := t.policyAt(now)
	r.address, r.network = t.count.Holders[address], t.count.Holders[network]
	cause := policy.checkRequest(r)
	if cause == nil {
		return nil
	}
	if errors.Is(cause, ErrShareSpent) {
		t.refusedAddress = address
	}
	return &LimitError{retryAt: policy.findRetryTime(r), cause: cause, today: policy.day}
}

// addBytes charges bytes of class to the server and to holders. The caller holds mu.
func (t *Tracker) addBytes(now time.Time, class Class, bytes int64, holders ...netip.Prefix) {
	wasSpent := t.policyAt(now).computeBalance(class).Spent()
	t.count.Total, t.unsaved = t.count.Total.addBytes(class, bytes), true
	t.meter.totals[class] += bytes
	// Holders are not charged beyond the quota, which bounds the number of significant accounts.
	if wasSpent {
		return
	}
	if t.count.Holders == nil {
		t.count.Holders = map[netip.Prefix]usage{}
	}
	if len(t.count.Holders) >= maxHolders {
		maps.DeleteFunc(t.count.Holders, func(_ netip.Prefix, spent usage) bool { return !t.isSignificant(spent) })
	}
	for _, holder := range holders {
		t.count.Holders[holder] = t.count.Holders[holder].addBytes(class, bytes)
	}
}

func (t *Tracker) isSignificant(spent usage) bool {
	return spent.monthBytes() > t.config.Monthly/significantDivisor
}

// policyAt moves the count to the day of now, and returns that day's policy. The caller holds mu.
func (t *Tracker) policyAt(now time.Time) dayPolicy {
	if t.count.followClock(now) {
		t.unsaved = true
	}
	return dayPolicy{&t.config, t.count.Day, t.count.Total}
}

// Balance returns the server's balance for [Games] at now. For a nil Tracker it is always full.
func (t *Tracker) Balance(now time.Time) Balance { return t.readBalance(now, Games) }

// ListBalance is [Tracker.Balance] for [Lists].
func (t *Tracker) ListBalance(now time.Time) Balance { return t.readBalance(now, Lists) }

func (t *Tracker) readBalance(now time.Time, class Class) Balance {
	if t == nil {
		return Balance{1, 1}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.policyAt(now).computeBalance(class)
}
