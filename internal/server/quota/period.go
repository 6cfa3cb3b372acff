package quota

import (
	"maps"
	"net/netip"
	"slices"
	"time"
)

const (
	day = 24 * time.Hour
	// maxInterrupted limits the periods that are kept for a clock that may return to them.
	maxInterrupted = 2
)

// An account holds the bytes spent. Month includes Today.
type account struct {
	Month int64 `json:"month"`
	Today int64 `json:"today"`
}

func (a account) addBytes(bytes int64) account { return account{a.Month + bytes, a.Today + bytes} }

// A usage holds the bytes spent on each class of traffic.
type usage struct {
	Games account `json:"games,omitzero"`
	Lists account `json:"lists,omitzero"`
}

func (u *usage) accountOf(class Class) *account {
	if class == Lists {
		return &u.Lists
	}
	return &u.Games
}

func (u usage) addBytes(class Class, bytes int64) usage {
	spent := u.accountOf(class)
	*spent = spent.addBytes(bytes)
	return u
}

func (u usage) monthBytes() int64 { return u.Games.Month + u.Lists.Month }

// resetToday returns u at the start of a later day of its month.
func (u usage) resetToday() usage {
	u.Games.Today, u.Lists.Today = 0, 0
	return u
}

// A period is the count of one calendar month.
type period struct {
	// Day is 00:00 UTC of the latest day that was counted.
	Day   time.Time `json:"day"`
	Total usage     `json:"total"`
	// Inherited is Total as of when the clock last entered the month.
	Inherited usage                  `json:"inherited,omitzero"`
	Holders   map[netip.Prefix]usage `json:"holders,omitempty"`
}

// moveToDay sets Day to today, and resets the daily counts if that is later.
func (p *period) moveToDay(today time.Time) {
	if today.After(p.Day) {
		p.Total = p.Total.resetToday()
		for holder, spent := range p.Holders {
			p.Holders[holder] = spent.resetToday()
		}
	}
	p.Day = today
}

func isSameMonth(a, b time.Time) bool { return a.Year() == b.Year() && a.Month() == b.Month() }

// A calendar keeps the count of the month that the clock shows, wherever the clock is set.
type calendar struct {
	period
	// Interrupted holds the periods that the clock left by a jump, oldest first.
	Interrupted []period `json:"interrupted,omitempty"`
}

// followClock makes the period of now current, and reports whether the day changed. It ignores a
// time on the previous day, which a concurrent caller may have read just before midnight.
func (c *calendar) followClock(now time.Time) (changed bool) {
	if now.Sub(c.Day) < day && now.Sub(c.Day) >= -day {
		return false
	}
	today := now.UTC().Truncate(day)
	if isSameMonth(today, c.Day) {
		c.moveToDay(today)
	} else {
		c.changeMonth(today)
	}
	return true
}

// changeMonth makes the month of today current. A clock that returns to an interrupted period
// resumes it, with the bytes sent meanwhile. Otherwise a later month starts from zero, and an
// earlier one keeps the count, so that setting the clock back does not reset it.
func (c *calendar) changeMonth(today time.Time) {
	previous, isJump := c.period, today.Sub(c.Day) != day
	isTargetMonth := func(p period) bool { return isSameMonth(p.Day, today) }
	index := slices.IndexFunc(c.Interrupted, isTargetMonth)
	switch {
	case isJump && index >= 0 && c.Interrupted[index].Day.Sub(today) <= day:
		c.period = c.Interrupted[index]
		c.moveToDay(today)
		c.Total = c.Total.
			addBytes(Games, previous.Total.Games.Month-previous.Inherited.Games.Month).
			addBytes(Lists, previous.Total.Lists.Month-previous.Inherited.Lists.Month)
	case today.Before(previous.Day):
		c.period = period{Day: today, Total: previous.Total, Holders: maps.Clone(previous.Holders)}
	default:
		c.period = period{Day: today}
	}
	c.Inherited = c.Total
	c.Interrupted = slices.DeleteFunc(c.Interrupted, isTargetMonth)
	if isJump && !previous.Day.IsZero() {
		c.Interrupted = append(c.Interrupted, previous)
		c.Interrupted = c.Interrupted[max(len(c.Interrupted)-maxInterrupted, 0):]
	}
}
