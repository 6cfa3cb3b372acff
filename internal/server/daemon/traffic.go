package daemon

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/server/quota"
)

// TrafficFlags limit the egress traffic of a daemon that relays. The default rate lets a host send
// a full packet to 250 players 60 times a second, which is 19 MB/s.
type TrafficFlags struct {
	Budget  Bytes `default:"100GB" placeholder:"SIZE" help:"The maximum traffic to relay in a calendar month (default: ${default}). 0 sets no limit."`
	MaxRate Bytes `default:"32MB" placeholder:"SIZE" help:"The maximum traffic per second for one allocation (default: ${default}). 0 sets no limit."`
}

// OpenQuota opens the traffic count of config, and registers its warnings with process. It sets
// config's Monthly, Log and Metrics. The quota must be closed after the server that charges it.
func (f TrafficFlags) OpenQuota(process *Process, config quota.Config) (*quota.Tracker, error) {
	config.Monthly, config.Log, config.Metrics = int64(f.Budget), process.Log, process.Metrics
	opened, err := quota.Open(config)
	process.AddCheck(func(now time.Time) []Warning { return checkQuotaBalance(opened.Balance(now)) })
	if config.Lists {
		process.AddCheck(func(now time.Time) []Warning { return checkListBalance(opened.ListBalance(now)) })
	}
	process.AddCheck(func(time.Time) []Warning { return checkQuotaSaved(opened.SaveError()) })
	return opened, err
}

func checkQuotaSaved(saveErr error) []Warning {
	if saveErr == nil {
		return nil
	}
	return []Warning{{Kind: "budget_unsaved", Logged: true, Text: quota.UnsavedAdvice + " (" + saveErr.Error() + ")"}}
}

func checkQuotaBalance(balance quota.Balance) []Warning {
	switch {
	case balance.Spent():
		return []Warning{{Kind: "budget_spent", Text: quota.SpentAdvice, Logged: true}}
	case balance.Low():
		return []Warning{{Kind: "budget_low", Text: quota.LowAdvice, Logged: true}}
	}
	return nil
}

func checkListBalance(balance quota.Balance) []Warning {
	if !balance.Spent() {
		return nil
	}
	return []Warning{{Kind: "budget_lists_spent", Text: quota.ListsAdvice}}
}

// Bytes is a flag that holds a size, such as "100GB" or "1.5 TiB".
type Bytes int64

// maxBytes is 1 EB, far enough below the maximum of int64 that sums do not overflow.
const maxBytes = 1e18

var bytesPerUnit = map[string]float64{
	"b": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12, "pb": 1e15,
	"k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12, "p": 1e15,
	"kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30, "tib": 1 << 40, "pib": 1 << 50,
}

// UnmarshalText parses a number and a unit. Only 0 may omit the unit, since a bare 100 is probably
// meant as gigabytes.
func (b *Bytes) UnmarshalText(text []byte) error {
	size := strings.ToLower(strings.TrimSpace(string(text)))
	unit := strings.TrimLeft(size, "0123456789.")
	number, err := strconv.ParseFloat(strings.TrimSuffix(size, unit), 64)
	scale, known := bytesPerUnit[strings.TrimSpace(unit)]
	switch {
	case err != nil || !known && size != "0":
		return fmt.Errorf("%q is not a size; write a number and a unit of bytes, such as 500MB or 1.5TB", text)
	case strings.HasSuffix(strings.TrimSpace(string(text)), "b") && strings.ContainsAny(string(text), "KMGTP"):
		return fmt.Errorf("%q reads as bits, and sizes are in bytes; write an eighth as much with a capital B, such as 1.25MB for 10Mb", text)
	case number*scale > maxBytes:
		return fmt.Errorf("%q is over 1000PB; write 0 for no limit", text)
	}
	*b = Bytes(math.Ceil(number * scale))
	return nil
}
