package quota

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/ratelimit"
)

const (
	// rateWindow is the time over which the rate for a forecast is averaged.
	rateWindow = 10 * time.Minute
	// maxSpenders is the number of addresses in a [Report].
	maxSpenders = 10
)

// A rateMeter measures the recent rate of each class.
type rateMeter struct {
	// totals holds the bytes of each class since the process started.
	totals  [2]int64
	samples []rateSample
}

type rateSample struct {
	takenAt time.Time
	totals  [2]int64
}

// sampleRate records the current totals. It is called every saveInterval.
func (t *Tracker) sampleRate() {
	t.mu.Lock()
	defer t.mu.Unlock()
	m := &t.meter
	m.samples = append(m.samples, rateSample{time.Now(), m.totals})
	m.samples = m.samples[max(len(m.samples)-int(rateWindow/saveInterval), 0):]
}

// computeRate returns the bytes per second of class, since the oldest sample.
func (m *rateMeter) computeRate(now time.Time, class Class) float64 {
	if len(m.samples) == 0 {
		return 0
	}
	oldest := m.samples[0]
	return float64(m.totals[class]-oldest.totals[class]) / max(now.Sub(oldest.takenAt), saveInterval).Seconds()
}

// A Report tells the operator when the quota will end, and who spends it.
type Report struct {
	Games ClassReport `json:"games"`
	Lists ClassReport `json:"lists"`
	// Spenders are the addresses that have used the most this month, largest first.
	Spenders []Spender `json:"spenders"`
}

// A ClassReport is the state of one [Class].
type ClassReport struct {
	MonthBytes     int64   `json:"month_bytes"`
	BytesPerSecond float64 `json:"bytes_per_second"`
	// EndsAt is when a day's allowance first runs out at that rate, or zero if none does this month.
	EndsAt time.Time `json:"ends_at,omitzero"`
	// ReturnsAt is when there is an allowance again, or zero if there is one now.
	ReturnsAt time.Time `json:"returns_at,omitzero"`
}

// A Spender is one address's use of the quota.
type Spender struct {
	Address    netip.Prefix `json:"address"`
	MonthBytes int64        `json:"month_bytes"`
	// GameBytes and ListBytes are today's.
	GameBytes int64 `json:"game_bytes"`
	ListBytes int64 `json:"list_bytes"`
	// ShareBytes is its share of today's allowance for games.
	ShareBytes int64      `json:"share_bytes"`
	State      ShareState `json:"state"`
}

// A ShareState says whether an address is being limited to its share.
type ShareState string

// The values of [ShareState].
const (
	WithinShare  ShareState = "within_share"
	UsingSurplus ShareState = "using_surplus" // over its share, while the others do not need the bytes
	Limited      ShareState = "limited"       // refused new games or lists, for its own share or its network's
)

// Report returns the state of the quota at now, or nil for a nil Tracker.
func (t *Tracker) Report(now time.Time) *Report {
	if t == nil {
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	report := &Report{Games: t.reportClass(now, Games), Lists: t.reportClass(now, Lists), Spenders: []Spender{}}
	for _, largest := range t.findLargestSpenders() {
		report.Spenders = append(report.Spenders, t.describeSpender(t.policyAt(now), largest.Address))
	}
	return report
}

// reportClass returns the state of class at now. The caller holds mu.
func (t *Tracker) reportClass(now time.Time, class Class) ClassReport {
	policy := t.policyAt(now)
	report := ClassReport{MonthBytes: policy.total.accountOf(class).Month, BytesPerSecond: t.meter.computeRate(now, class)}
	if policy.computeBalance(class).Spent() {
		report.EndsAt, report.ReturnsAt = now, policy.findRetryTime(request{class: class, isOverLimit: Balance.Spent})
		return report
	}
	for start := now; isSameMonth(policy.day, t.count.Day) && report.BytesPerSecond > 0; start = policy.day {
		seconds := policy.day.Add(day).Sub(start).Seconds()
		if secondsLeft := float64(policy.computeBalance(class).Left) / report.BytesPerSecond; secondsLeft < seconds {
			report.EndsAt = start.Add(time.Duration(secondsLeft * float64(time.Second)))
			break
		}
		for _, each := range []Class{Games, Lists} {
			demand := int64(t.meter.computeRate(now, each) * seconds)
			policy.total = policy.total.addBytes(each, min(demand, policy.computeBalance(each).Left))
		}
		policy = policy.nextDay()
	}
	return report
}

// findLargestSpenders returns the Address and MonthBytes of up to maxSpenders. The caller holds mu.
func (t *Tracker) findLargestSpenders() (largest []Spender) {
	for holder, spent := range t.count.Holders {
		isCandidate := len(largest) < maxSpenders || spent.monthBytes() > largest[maxSpenders-1].MonthBytes
		if isCandidate && holder == ratelimit.Group(holder.Addr()) {
			largest = append(largest, Spender{Address: holder, MonthBytes: spent.monthBytes()})
			slices.SortFunc(largest, func(a, b Spender) int {
				return cmp.Or(cmp.Compare(b.MonthBytes, a.MonthBytes), a.Address.Compare(b.Address))
			})
			largest = largest[:min(len(largest), maxSpenders)]
		}
	}
	return largest
}

// describeSpender returns the use of address under policy. The caller holds mu.
func (t *Tracker) describeSpender(policy dayPolicy, address netip.Prefix) Spender {
	spent, network := t.count.Holders[address], t.count.Holders[ratelimit.Network(address.Addr())]
	share := policy.computeShare(Games, policy.computeBalance(Games), spent, addressDivisor)
	spender := Spender{address, spent.monthBytes(), spent.Games.Today, spent.Lists.Today, share.Allowance, WithinShare}
	switch {
	case policy.isOverShare(request{Games, Balance.Low, spent, network}), policy.isOverShare(request{Lists, Balance.Spent, spent, network}):
		spender.State = Limited
	case share.Spent():
		spender.State = UsingSurplus
	}
	return spender
}
