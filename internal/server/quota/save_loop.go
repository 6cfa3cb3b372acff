package quota

import (
	"net/netip"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"go.uber.org/zap"
)

// saveInterval is the time between saves, and so the longest period of traffic that a crash leaves
// uncounted.
const saveInterval = 5 * time.Second

// These messages are for the operator when a [Balance] is low or spent.
const (
	LowAdvice   = "today's traffic budget is nearly spent: new allocations are refused until 00:00 UTC; raise --budget to admit them"
	SpentAdvice = "today's traffic budget is spent: nothing is relayed until 00:00 UTC; raise --budget to go on"
	ListsAdvice = "today's traffic budget for lists is spent: sessions cannot be listed until 00:00 UTC; raise --budget to go on"
)

// UnsavedAdvice is the message for the operator when [Tracker.SaveError] is not nil.
const UnsavedAdvice = "the traffic count is only in memory, so a restart would lose it; free space in --state-dir, or make it writable"

// saveOrWarn saves the count, and logs when saving starts or stops failing.
func (t *Tracker) saveOrWarn() {
	wasFailing := t.SaveError() != nil
	switch err := t.saveCount(); {
	case err != nil && !wasFailing:
		t.config.Log.Warn(UnsavedAdvice, zap.Error(err))
	case err == nil && wasFailing:
		t.config.Log.Info("the traffic count is saved again")
	}
}

// runSaveLoop saves the count and logs changes of the balance's state every saveInterval, until
// Close.
func (t *Tracker) runSaveLoop() {
	ticker := time.NewTicker(saveInterval)
	defer ticker.Stop()
	for last := (Balance{1, 1}); ; {
		balance := t.Balance(time.Now())
		if balance.Low() != last.Low() || balance.Spent() != last.Spent() {
			t.logBalance(balance)
		}
		last = balance
		t.sampleRate()
		t.logRefusedAddress()
		t.saveOrWarn()
		select {
		case <-ticker.C:
		case <-t.stop:
			return
		}
	}
}

// logRefusedAddress logs the latest address that was refused for its share, at most once a minute.
func (t *Tracker) logRefusedAddress() {
	t.mu.Lock()
	address := t.refusedAddress
	t.refusedAddress = netip.Prefix{}
	t.mu.Unlock()
	if address.IsValid() {
		t.shareWarning.Do(func() {
			t.config.Log.Warn("refusing a network that has used its share of today's traffic; a larger --budget raises the share",
				zap.Stringer("network", address))
		})
	}
}

func (t *Tracker) logBalance(balance Balance) {
	log := t.config.Log.With(zap.Int64("bytes_allowed_today", balance.Allowance), zap.Int64("bytes_left_today", balance.Left))
	switch {
	case balance.Spent():
		log.Error(SpentAdvice)
	case balance.Low():
		log.Warn(LowAdvice)
	default:
		log.Info("the traffic budget has refilled")
	}
}

func (t *Tracker) registerMetrics(registerer prometheus.Registerer) {
	gauge := func(name, help string, value func() int64) {
		promauto.With(registerer).NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 { return float64(value()) })
	}
	gauge("budget_month_bytes", "The traffic budget for a month.", func() int64 { return t.config.Monthly })
	gauge("budget_month_spent_bytes", "Traffic so far this month.", func() int64 {
		t.mu.Lock()
		defer t.mu.Unlock()
		return t.count.Total.monthBytes()
	})
	gauge("budget_day_bytes", "Today's allowance for games.", func() int64 { return t.Balance(time.Now()).Allowance })
	gauge("budget_day_left_bytes", "What is left of today's allowance for games.", func() int64 { return t.Balance(time.Now()).Left })
	gauge("budget_list_day_bytes", "Today's allowance for lists.", func() int64 { return t.ListBalance(time.Now()).Allowance })
	gauge("budget_list_day_left_bytes", "What is left of today's allowance for lists.", func() int64 { return t.ListBalance(time.Now()).Left })
	gauge("budget_end_timestamp_seconds", "When the allowance for games ends at the current rate, as a Unix time; 0 if it lasts the month.", func() int64 {
		t.mu.Lock()
		defer t.mu.Unlock()
		return max(t.reportClass(time.Now(), Games).EndsAt.Unix(), 0)
	})
}
