package quota

import (
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	"pgregory.net/rapid"
)

var (
	alice, neighbour = netip.MustParseAddr("198.51.100.1"), netip.MustParseAddr("198.51.100.2")
	bob              = netip.MustParseAddr("203.0.113.1")
)

// monthly releases 3,200 bytes on January 1 and 100 on each later day.
const monthly = 6200

func openBudget(t *testing.T, config Config) *Tracker {
	t.Helper()
	b, err := Open(config)
	expectError(t, err, nil)
	t.Cleanup(func() { expectError(t, b.Close(), nil) })
	return b
}

func expectError(t *testing.T, actual, expected error) {
	t.Helper()
	if !errors.Is(actual, expected) {
		t.Fatalf("got %v, expected %v", actual, expected)
	}
}

func expectLeft(t *testing.T, b *Tracker, left int64) {
	t.Helper()
	if actual := b.Balance(time.Now()); actual.Left != left {
		t.Fatalf("the balance is %+v, expected %d left", actual, left)
	}
}

// Fake time starts on the first of January.
func TestNewGamesAreRefusedFirstAndEachDayRefills(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		core, logs := observer.New(zap.InfoLevel)
		b := openBudget(t, Config{Monthly: monthly, Log: zap.New(core)})
		expectLogged := func(substring string) {
			t.Helper()
			time.Sleep(2 * saveInterval)
			if logs.FilterMessageSnippet(substring).Len() != 1 {
				t.Fatalf("the operator was not told once of %q: %v", substring, logs.All())
			}
		}
		expectError(t, b.Charge(time.Now(), alice, 2559), nil)
		expectError(t, b.Admit(time.Now(), bob), nil)
		expectError(t, b.Charge(time.Now(), alice, 1), nil)
		expectError(t, b.Admit(time.Now(), bob), ErrSpent)
		expectLogged("nearly spent")
		expectError(t, b.Charge(time.Now(), alice, 640), ErrSpent)
		expectLogged("is spent")
		expectError(t, b.Admit(time.Now().Add(-day), bob), ErrSpent)
		expectError(t, b.Admit(time.Now().AddDate(0, -1, 0), bob), ErrSpent)

		time.Sleep(day)
		expectError(t, b.Admit(time.Now(), bob), nil)
		expectLogged("refilled")
		expectLeft(t, b, 100)
		if left := b.Balance(time.Now().Add(29 * day)).Left; left != 3000 {
			t.Errorf("%d left on the last day, expected all that was not spent", left)
		}
		if left := b.Balance(time.Now().Add(30 * day)).Left; left < monthly/2 {
			t.Errorf("%d left on the first of February", left)
		}
	})
}

func TestOthersCanStartGamesHoweverMuchOneNetworkSends(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		b, _ := Open(Config{Monthly: monthly, Shares: true, Lists: rapid.Bool().Draw(t, "lists")})
		defer b.Close()
		first := time.Date(2200, time.Month(rapid.IntRange(1, 12).Draw(t, "month")), 1, 0, 0, 0, 0, time.UTC)
		addressCount := rapid.IntRange(1, 5).Draw(t, "addresses of one network")
		spent := 0
		for now := first; now.Month() == first.Month(); now = now.Add(time.Duration(rapid.IntRange(6, 72).Draw(t, "hours")) * time.Hour) {
			for i, addr := 0, alice; i < addressCount; i, addr = i+1, addr.Next() {
				for ; b.Charge(now, addr, 0) == nil; spent++ {
					_ = b.Charge(now, addr, 1)
				}
			}
			if err := b.Admit(now, bob); err != nil {
				t.Fatalf("on %v: %v", now, err)
			}
			if balance := b.Balance(now); balance.Left < 50+balance.Allowance/reserveDivisor {
				t.Fatalf("on %v the balance is %+v; expected half a daily increment above the reserve", now, balance)
			}
		}
		if spent < monthly*3/4 || spent > monthly {
			t.Fatalf("spent %d of %d that nobody else used", spent, monthly)
		}
	})
}

func TestShareEvictionKeepsLargeAccounts(t *testing.T) {
	synctest.Test(t, checkShareEviction)
}

func checkShareEviction(t *testing.T) {
	b, now := openBudget(t, Config{Monthly: 1 << 40, Shares: true}), time.Now()
	expectError(t, b.Charge(now, alice, 1<<38+1<<37+1<<35), ErrShareSpent)
	for i, addr := 0, netip.MustParseAddr("10.0.0.0"); i < 2*maxHolders; i, addr = i+1, addr.Next() {
		expectError(t, b.Charge(now, addr, 1), nil)
	}
	b.mu.Lock()
	if len(b.count.Holders) > maxHolders+1 {
		t.Errorf("%d accounts", len(b.count.Holders))
	}
	b.mu.Unlock()
	expectError(t, b.Admit(now, alice), ErrShareSpent)
}

func TestCrashLosesAtMostOneSaveInterval(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		config := Config{Monthly: monthly, Shares: true, Dir: filepath.Join(t.TempDir(), "state")}
		expectError(t, openBudget(t, config).Charge(time.Now(), alice, 2480), ErrShareSpent)
		time.Sleep(saveInterval + time.Second)
		left, err := os.ReadFile(filepath.Join(config.Dir, fileName))
		expectError(t, err, nil)
		restarted := openBudget(t, withFile(t, left))
		expectLeft(t, restarted, 720)
		expectError(t, restarted.Admit(time.Now(), alice), ErrShareSpent)
		expectError(t, restarted.Admit(time.Now(), neighbour), nil)
	})
}

func TestSecondBudgetInSameDirectoryIsRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		config := Config{Monthly: monthly, Dir: t.TempDir()}
		first, err := Open(config)
		expectError(t, err, nil)
		if second, err := Open(config); err == nil || !strings.Contains(err.Error(), "its own --state-dir") {
			t.Errorf("got %v, expected a refusal", err)
			expectError(t, second.Close(), nil)
		}
		expectError(t, first.Charge(time.Now(), alice, 800), nil)
		expectError(t, first.Close(), nil)
		expectLeft(t, openBudget(t, config), 2400)
	})
}

func withFile(t *testing.T, content []byte) Config {
	config := Config{Monthly: monthly, Shares: true, Dir: t.TempDir()}
	expectError(t, os.WriteFile(filepath.Join(config.Dir, fileName), content, 0o600), nil)
	return config
}

func TestFormat1FileLoadsWithoutLoss(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		content, err := os.ReadFile("testdata/version1.json")
		expectError(t, err, nil)
		time.Sleep(day)
		b := openBudget(t, withFile(t, content))
		if actual := b.Balance(time.Now()); actual != (Balance{Allowance: 2500, Left: 900}) {
			t.Errorf("got %+v", actual)
		}
		expectError(t, b.Charge(time.Now(), bob, 360), nil) // which leaves no surplus
		expectError(t, b.Admit(time.Now(), netip.MustParseAddr("2001:db8::5")), ErrShareSpent)
		expectError(t, b.Admit(time.Now(), neighbour), ErrShareSpent)
		expectError(t, b.Admit(time.Now(), bob), nil)
	})
}

func TestOpenRejectsInvalidFile(t *testing.T) {
	for content, substring := range map[string]string{
		``:                             "damaged",
		`{}`:                           "missing",
		`{"version":3,"spent":"lots"}`: "newer release",
		`{"version":2,"day":"2000-01-01T00:00:00Z"}`:                                                            "missing",
		`{"version":2,"day":"2000-01-01T00:00:00Z","total":{},"interrupted":[{"total":{"lists":{"today":1}}}]}`: "out of range",
		`{"version":1,"day":"2000-01-01T00:00:00Z","spent":{"month":-1}}`:                                       "out of range",
	} {
		if _, err := Open(withFile(t, []byte(content))); err == nil || !strings.Contains(err.Error(), substring) || !strings.Contains(err.Error(), fileName) {
			t.Errorf("%q: got %v, expected an error with %q and the file's name", content, err, substring)
		}
	}
}

func FuzzRecord(f *testing.F) {
	f.Add([]byte(`{"version":1,"day":"2000-01-01T00:00:00Z","spent":{"month":5,"today":1},"shares":{"192.0.2.1/32":{"month":1}}}`))
	f.Add([]byte(`{"version":2,"day":"2001-01-01T00:00:00Z","total":{"lists":{"month":5}},"interrupted":[{"day":"2000-01-01T00:00:00Z"}]}`))
	f.Fuzz(func(t *testing.T, content []byte) {
		r, err := parseRecord(content)
		if err != nil {
			return
		}
		b := Tracker{config: Config{Monthly: monthly, Lists: true}, count: r}
		now := time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)
		for _, actual := range []Balance{b.Balance(r.Day), b.ListBalance(r.Day), b.Balance(now), b.ListBalance(now)} {
			if actual.Left < 0 || actual.Left > actual.Allowance || actual.Allowance > monthly {
				t.Fatalf("%+v", actual)
			}
		}
	})
}
