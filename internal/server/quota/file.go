package quota

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/gofrs/flock"

	"github.com/punchthrough-net/punchthrough/internal/platform/files"
)

const (
	fileName = "budget.json"
	lockName = "budget.lock"
	// fileVersion is the format that is written. Every released format must still open: see testdata.
	fileVersion = 2
	// maxFileSize is several times the size of the largest set of significant accounts.
	maxFileSize = 16 << 20
	// maxCount keeps sums far from overflow.
	maxCount = 1 << 60
)

// A record is the file's content.
type record struct {
	Version int `json:"version"`
	calendar
}

// A format1Record has one account for each holder, which becomes that of [Games].
type format1Record struct {
	Spent  *account                 `json:"spent"`
	Shares map[netip.Prefix]account `json:"shares"`
}

func (r format1Record) migrate(today time.Time) calendar {
	migrated := period{Day: today, Total: usage{Games: *r.Spent}, Holders: map[netip.Prefix]usage{}}
	for holder, spent := range r.Shares {
		migrated.Holders[holder] = usage{Games: spent}
	}
	return calendar{period: migrated}
}

// parseRecord returns the count in content, which is in format 1 or 2.
func parseRecord(content []byte) (calendar, error) {
	var r struct {
		record
		format1Record
		// Total hides the period's field, to detect its absence.
		Total *usage `json:"total"`
	}
	err := json.Unmarshal(content, &r)
	switch {
	case r.Version > fileVersion:
		return calendar{}, fmt.Errorf("it is in format %d, from a newer release; this one reads up to %d", r.Version, fileVersion)
	case err != nil:
		return calendar{}, fmt.Errorf("it is damaged: %w", err)
	case r.Version == 1 && !r.Day.IsZero() && r.Spent != nil:
		r.calendar = r.migrate(r.Day)
	case r.Version == fileVersion && !r.Day.IsZero() && r.Total != nil:
		r.period.Total = *r.Total
	default:
		return calendar{}, errors.New("it is damaged: the version, the day or the count is missing")
	}
	if r.isDamaged() || slices.ContainsFunc(r.Interrupted, period.isDamaged) {
		return calendar{}, errors.New("it is damaged: a count is out of range")
	}
	r.Day = r.Day.UTC().Truncate(day)
	return r.calendar, nil
}

func (p period) isDamaged() bool {
	isValid := p.Total.isValid() && p.Inherited.isValid() &&
		p.Inherited.Games.Month <= p.Total.Games.Month && p.Inherited.Lists.Month <= p.Total.Lists.Month
	for _, spent := range p.Holders {
		isValid = isValid && spent.isValid()
	}
	return !isValid
}

func (u usage) isValid() bool { return u.Games.isValid() && u.Lists.isValid() }

func (a account) isValid() bool { return 0 <= a.Today && a.Today <= a.Month && a.Month <= maxCount }

func (t *Tracker) filePath() string { return filepath.Join(t.config.Dir, fileName) }

var errLocked = errors.New("another daemon keeps its traffic count")

// lockDir excludes a second daemon, which would overwrite this one's count. The operating system
// releases the lock however the process ends. A call with the lock already held succeeds.
func (t *Tracker) lockDir() error {
	if t.config.Dir == "" {
		return nil
	}
	if err := os.MkdirAll(t.config.Dir, 0o700); err != nil {
		return err
	}
	if t.lock == nil {
		t.lock = flock.New(filepath.Join(t.config.Dir, lockName))
	}
	locked, err := t.lock.TryLock()
	if err == nil && !locked {
		return fmt.Errorf("%w in %q; stop it, or give this one its own --state-dir", errLocked, t.config.Dir)
	}
	return err
}

func (t *Tracker) unlockDir() error {
	if t.lock == nil {
		return nil
	}
	return t.lock.Unlock()
}

func (t *Tracker) loadCount() error {
	if t.config.Dir == "" {
		return nil
	}
	content, err := files.ReadText(t.filePath(), maxFileSize)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("read the traffic count: %w", err)
	}
	t.count, err = parseRecord([]byte(content))
	if err != nil {
		return fmt.Errorf("read the traffic count in %q: %w; restore the file, or delete it to count this month from zero", t.filePath(), err)
	}
	return nil
}

// saveCount writes the count if it has changed. It must not be called concurrently.
func (t *Tracker) saveCount() error {
	if t.config.Dir == "" {
		return nil
	}
	r, changed := t.takeSnapshot()
	if !changed {
		return nil
	}
	err := t.lockDir()
	if err == nil {
		err = replaceFile(t.filePath(), r)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.saveErr = err
	t.unsaved = t.unsaved || err != nil
	return err
}

// SaveError returns why the count is only in memory, or nil if the last save succeeded.
func (t *Tracker) SaveError() error {
	if t == nil {
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.saveErr
}

func (t *Tracker) takeSnapshot() (r record, changed bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.unsaved {
		return r, false
	}
	t.unsaved = false
	r = record{fileVersion, calendar{period: t.copySignificant(t.count.period)}}
	for _, interrupted := range t.count.Interrupted {
		r.Interrupted = append(r.Interrupted, t.copySignificant(interrupted))
	}
	return r, true
}

// copySignificant returns a copy of p that has only its significant holders.
func (t *Tracker) copySignificant(p period) period {
	significant := map[netip.Prefix]usage{}
	for holder, spent := range p.Holders {
		if t.isSignificant(spent) {
			significant[holder] = spent
		}
	}
	p.Holders = significant
	return p
}

func replaceFile(name string, r record) error {
	content, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return files.Replace(name, append(content, '\n'))
}
