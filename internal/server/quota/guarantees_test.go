package quota

import (
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"
)

const gigabyte = 1e9

type chargeFunc = func(time.Time, netip.Addr, int64) error

// spendAll calls charge with one byte at now until payer is refused, and returns the total.
func spendAll(charge chargeFunc, now time.Time, payer netip.Addr) (spent int64) {
	for ; charge(now, payer, 0) == nil; spent++ {
		_ = charge(now, payer, 1)
	}
	return spent
}

func TestListsAndGamesNeverStarveEachOther(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		b, _ := Open(Config{Monthly: monthly, Lists: true})
		defer b.Close()
		var total int64
		for now := time.Date(2200, 1, 1, 12, 0, 0, 0, time.UTC); now.Month() == time.January; now = now.Add(day) {
			var games, lists int64
			if rapid.Bool().Draw(t, "lists first") {
				lists = spendAll(b.ChargeList, now, alice)
			}
			games = spendAll(b.Charge, now, alice)
			lists += spendAll(b.ChargeList, now, alice)
			if games < 75 || lists < 5 {
				t.Fatalf("on %v games had %d bytes and lists %d; expected at least 75 and 5 of the daily 100", now, games, lists)
			}
			total += games + lists
		}
		if total != monthly {
			t.Fatalf("spent %d; expected %d", total, monthly)
		}
	})
}

func TestListsUseAtMostAQuarterOfTheMonth(t *testing.T) {
	b := openBudget(t, Config{Monthly: monthly, Lists: true})
	var total int64
	for now := time.Date(2200, 1, 1, 0, 0, 0, 0, time.UTC); now.Month() == time.January; now = now.Add(day) {
		total += spendAll(b.ChargeList, now, alice)
	}
	if total != monthly/4 {
		t.Errorf("lists used %d; expected %d", total, monthly/4)
	}
}

func TestOneAddressCannotTakeListsFromOthersOrLoseItsOwnGames(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, now := openBudget(t, Config{Monthly: monthly, Shares: true, Lists: true}), time.Now()
		spendAll(b.ChargeList, now, alice)
		expectError(t, b.ChargeList(now, alice, 0), ErrShareSpent)
		expectError(t, b.Admit(now, alice), nil)
		spendAll(b.Charge, now, bob)
		expectError(t, b.ChargeList(now, bob, 0), nil)
	})
}

// A host sends 1,000 bytes to 7 players 60 times a second, under the default quota.
func TestHonestHostPlaysAllDayUntilOthersNeedTheRest(t *testing.T) {
	const bytesPerMinute = 7 * 60 * 1032 * 60
	synctest.Test(t, func(t *testing.T) {
		b, start := openBudget(t, Config{Monthly: 100 * gigabyte, Shares: true, Lists: true}), time.Now()
		for minute := range 24*60 - 1 {
			expectError(t, b.Charge(start.Add(time.Duration(minute)*time.Minute), alice, bytesPerMinute), nil)
		}
		expectError(t, b.Admit(start, alice), nil)
		if spender := b.Report(start).Spenders[0]; spender.State != UsingSurplus || spender.GameBytes < 2*spender.ShareBytes {
			t.Errorf("the report has %+v; expected an address far over its share", spender)
		}
		expectError(t, b.Charge(start, bob, gigabyte), nil)
		expectError(t, b.Charge(start, alice, 0), ErrShareSpent)
		expectError(t, b.Admit(start, bob), nil)
		spenders := b.Report(start).Spenders
		if len(spenders) != 2 || spenders[0].Address.Addr() != alice || spenders[0].State != Limited || spenders[1].State != WithinShare {
			t.Errorf("the spenders are %+v", spenders)
		}
	})
}

func TestRefusalEndsAtTheTimeThatItStates(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		b, _ := Open(Config{Monthly: monthly, Shares: true, Lists: true})
		defer b.Close()
		now := time.Date(2200, 1, rapid.IntRange(1, 31).Draw(t, "day"), 13, 0, 0, 0, time.UTC)
		charge := []chargeFunc{b.Charge, b.ChargeList}[rapid.IntRange(0, 1).Draw(t, "class")]
		refusal, isRefused := errors.AsType[*LimitError](charge(now, alice, rapid.Int64Range(0, monthly).Draw(t, "bytes")))
		if !isRefused {
			return
		}
		if isDated := strings.Contains(refusal.Error(), refusal.RetryAt().Format("January 2")); isDated != (refusal.RetryAt().Sub(now) > day) {
			t.Fatalf("%q on %v", refusal, now)
		}
		if charge(refusal.RetryAt().Add(-time.Second), alice, 0) == nil || charge(refusal.RetryAt(), alice, 0) != nil {
			t.Fatalf("%q did not end at %v", refusal, refusal.RetryAt())
		}
	})
}

func TestReportForecastsWhenTheBudgetEnds(t *testing.T) {
	for name, bytesPerSecond := range map[string]int64{"today": 2e6, "in some days": 100e3, "never": 10e3} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b := openBudget(t, Config{Monthly: 100 * gigabyte, Lists: true})
				for range 20 * 60 {
					_ = b.Charge(time.Now(), alice, bytesPerSecond)
					time.Sleep(time.Second)
				}
				now := time.Now()
				forecast := b.Report(now).Games.EndsAt
				for now.Month() == time.January && b.Charge(now, alice, 60*bytesPerSecond) == nil {
					now = now.Add(time.Minute)
				}
				if forecast.IsZero() != (name == "never") || !forecast.IsZero() && now.Sub(forecast).Abs() > time.Until(now)/50 {
					t.Errorf("the forecast was %v, and the budget lasted until %v", forecast, now)
				}
			})
		})
	}
}

func TestClockJumpNeitherLosesNorFreezesTheCount(t *testing.T) {
	for name, jump := range map[string]time.Duration{
		"a year ahead": 366 * day, "a month ahead": 31 * day, "a week ahead": 7 * day, "a year back": -365 * day, "a week back": -7 * day,
	} {
		for _, isRestarted := range []bool{false, true} {
			synctest.Test(t, func(t *testing.T) {
				time.Sleep(9 * day)
				config := Config{Monthly: monthly, Shares: true, Dir: t.TempDir()}
				b, _ := Open(config)
				defer func() { b.Close() }()
				expectError(t, b.Charge(time.Now(), alice, 1000), nil)
				expectError(t, b.Charge(time.Now().Add(jump), bob, 50), nil)
				if isRestarted {
					expectError(t, b.Close(), nil)
					b, _ = Open(config)
				}
				for _, expected := range []int64{4100 - 1050, 4200 - 1050} {
					if actual := b.Balance(time.Now()).Left; actual != expected {
						t.Errorf("%s, restarted %v: %d left; expected %d", name, isRestarted, actual, expected)
					}
					time.Sleep(day)
				}
				if spender := b.Report(time.Now()).Spenders[0]; spender.MonthBytes != 1000 {
					t.Errorf("%s: the largest spender is %+v", name, spender)
				}
				if actual := b.Balance(time.Now().Add(21 * day)); actual.Left < monthly/2 || b.Report(time.Now().Add(21*day)).Games.MonthBytes != 0 {
					t.Errorf("%s: the balance in February is %+v", name, actual)
				}
			})
		}
	}
}

func TestFormat1FileDatedAheadKeepsItsCountAndRefills(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := openBudget(t, withFile(t, []byte(`{"version":1,"day":"2001-01-01T00:00:00Z","spent":{"month":3200,"today":3200}}`)))
		expectLeft(t, b, 0)
		time.Sleep(day)
		expectLeft(t, b, 100)
	})
}

func TestFormat1FileIsSavedAsFormat2WithoutLoss(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(day)
		released, err := os.ReadFile("testdata/version1.json")
		expectError(t, err, nil)
		config := withFile(t, released)
		openBudget(t, config)
		saved, _ := os.ReadFile(filepath.Join(config.Dir, fileName))
		expected, _ := os.ReadFile("testdata/version2.json")
		before, _ := parseRecord(released)
		after, err := parseRecord(saved)
		if err != nil || !reflect.DeepEqual(before, after) || string(saved) != string(expected) {
			t.Errorf("saved %s (%v); expected %s", saved, err, expected)
		}
	})
}
