package quota

import (
	"math"
	"time"
)

const (
	// An address has a share of a quarter, and its network of a half.
	addressDivisor, networkDivisor = 4, 2
	// The last fifth of a day's allowance is reserved for games in progress.
	reserveDivisor = 5
	// Lists may use a quarter of the quota, and games cannot use the first twentieth.
	listLimitDivisor, listReserveDivisor = 4, 20
)

// A Class is a kind of traffic with an allowance of its own.
type Class uint8

// The values of [Class].
const (
	Games Class = iota // relayed and forwarded packets
	Lists              // lists of sessions
)

// A Balance is one day's allowance and its remainder, in bytes.
type Balance struct{ Allowance, Left int64 }

func newBalance(allowance, spentToday int64) Balance {
	return Balance{Allowance: max(allowance, 0), Left: max(allowance-spentToday, 0)}
}

// Low reports whether only the reserve for running games is left.
func (b Balance) Low() bool { return b.Left <= b.Allowance/reserveDivisor }

// Spent reports whether nothing is left.
func (b Balance) Spent() bool { return b.Left == 0 }

// Percent returns Left as a percentage of Allowance, rounded up.
func (b Balance) Percent() uint8 {
	return uint8(math.Ceil(float64(b.Left) / float64(max(b.Allowance, 1)) * 100))
}

// A dayPolicy divides the quota on one day, given the server's total usage.
type dayPolicy struct {
	config *Config
	day    time.Time
	total  usage
}

// nextDay returns the policy at the next 00:00 UTC, if nothing more is sent until then.
func (p dayPolicy) nextDay() dayPolicy {
	return dayPolicy{p.config, p.day.Add(day), p.total.resetToday()}
}

func (p dayPolicy) daysInMonth() int {
	return time.Date(p.day.Year(), p.day.Month()+1, 0, 0, 0, 0, 0, time.UTC).Day()
}

// dailyIncrement returns the part of monthly bytes that each day after the first releases.
func (p dayPolicy) dailyIncrement(monthly int64) int64 { return monthly / 2 / int64(p.daysInMonth()) }

// computeAllowance returns the part of monthly bytes that is released and was not spent before today.
func (p dayPolicy) computeAllowance(monthly int64, spent account) int64 {
	released := monthly - p.dailyIncrement(monthly)*int64(p.daysInMonth()-p.day.Day())
	return max(released-(spent.Month-spent.Today), 0)
}

// computeBalance returns the server's balance for class.
func (p dayPolicy) computeBalance(class Class) Balance {
	games, lists := p.total.Games, p.total.Lists
	allowance := p.computeAllowance(p.config.Monthly, account{games.Month + lists.Month, games.Today + lists.Today})
	listLimit := min(allowance/listLimitDivisor, p.computeAllowance(p.config.Monthly/listLimitDivisor, lists))
	var listReserve int64
	if p.config.Lists {
		listReserve = min(allowance/listReserveDivisor, listLimit)
	}
	if class == Lists {
		return newBalance(max(listReserve, min(listLimit, allowance-games.Today)), lists.Today)
	}
	return newBalance(allowance-max(listReserve, lists.Today), games.Today)
}

// computeShare returns the balance for class of a holder that has used spent, and has a share of
// 1/divisor. server is the server's balance for class.
func (p dayPolicy) computeShare(class Class, server Balance, spent usage, divisor int64) Balance {
	if class == Lists {
		return newBalance(server.Allowance/divisor, spent.Lists.Today)
	}
	return newBalance(p.computeAllowance(p.config.Monthly/divisor, spent.Games), spent.Games.Today)
}

// computeProtected returns how much of server, the balance for class, is kept from a holder that is
// over its share of 1/divisor. Games keep a daily increment above the reserve from an address, so
// that others can start games. A network may use half of that, so that its other addresses can.
func (p dayPolicy) computeProtected(class Class, server Balance, divisor int64) int64 {
	if class == Lists {
		return server.Allowance / 2 * divisor / addressDivisor
	}
	return server.Allowance/reserveDivisor + p.dailyIncrement(p.config.Monthly)*divisor/addressDivisor
}

// A request asks whether a payer may cause more traffic.
type request struct {
	class Class
	// isOverLimit is [Balance.Spent] or [Balance.Low].
	isOverLimit func(Balance) bool
	// address and network are what the payer's address and its network have used.
	address, network usage
}

// isOverShare reports whether r is refused for the share of its address or network. A share applies
// only once the server has no more left than it protects for the others.
func (p dayPolicy) isOverShare(r request) bool {
	server := p.computeBalance(r.class)
	isLimited := func(spent usage, divisor int64) bool {
		return server.Left <= p.computeProtected(r.class, server, divisor) && r.isOverLimit(p.computeShare(r.class, server, spent, divisor))
	}
	return p.config.Shares && (isLimited(r.address, addressDivisor) || isLimited(r.network, networkDivisor))
}

// checkRequest returns nil, or the sentinel error for the limit that refuses r.
func (p dayPolicy) checkRequest(r request) error {
	switch isOverLimit := r.isOverLimit(p.computeBalance(r.class)); {
	case isOverLimit && r.class == Lists:
		return ErrListsSpent
	case isOverLimit:
		return ErrSpent
	case p.isOverShare(r):
		return ErrShareSpent
	}
	return nil
}

// findRetryTime returns the first 00:00 UTC at which r is allowed, if nothing more is sent. That
// can be days away after the operator has lowered the quota.
func (p dayPolicy) findRetryTime(r request) time.Time {
	r.address, r.network = r.address.resetToday(), r.network.resetToday()
	next := p.nextDay()
	for isSameMonth(next.day, p.day) && next.checkRequest(r) != nil {
		next = next.nextDay()
	}
	return next.day
}
