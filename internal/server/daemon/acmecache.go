package daemon

import (
	"context"
	"maps"
	"sync"
	"time"

	"golang.org/x/crypto/acme/autocert"
)

// cacheRetryInterval is the time between attempts to write unsaved entries.
const cacheRetryInterval = 5 * time.Second

// A certificateCache is an [autocert.Cache] that keeps in memory what its directory
// cannot store. autocert would otherwise discard an account key or a renewed certificate.
type certificateCache struct {
	directory autocert.DirCache
	// writeMu orders the writes to directory, and is taken before mu.
	writeMu sync.Mutex

	mu      sync.Mutex
	unsaved map[string]unsavedEntry
}

type unsavedEntry struct {
	data []byte
	err  error
}

func newCertificateCache(directory string) *certificateCache {
	return &certificateCache{directory: autocert.DirCache(directory), unsaved: map[string]unsavedEntry{}}
}

func (c *certificateCache) Get(ctx context.Context, name string) ([]byte, error) {
	if entry, found := c.copyUnsaved()[name]; found {
		return entry.data, nil
	}
	return c.directory.Get(ctx, name)
}

func (c *certificateCache) Put(ctx context.Context, name string, data []byte) error {
	c.writeMu.Lock()
	defer c.writeMu.Unlock()
	c.saveEntry(ctx, name, data)
	return nil
}

func (c *certificateCache) Delete(ctx context.Context, name string) error {
	c.writeMu.Lock()
	defer c.writeMu.Unlock()
	c.mu.Lock()
	delete(c.unsaved, name)
	c.mu.Unlock()
	return c.directory.Delete(ctx, name)
}

// saveEntry writes data to the directory as name, or keeps it in memory on failure. The caller
// holds writeMu.
func (c *certificateCache) saveEntry(ctx context.Context, name string, data []byte) {
	err := c.directory.Put(ctx, name, data)
	c.mu.Lock()
	defer c.mu.Unlock()
	if err != nil {
		c.unsaved[name] = unsavedEntry{data, err}
	} else {
		delete(c.unsaved, name)
	}
}

func (c *certificateCache) copyUnsaved() map[string]unsavedEntry {
	c.mu.Lock()
	defer c.mu.Unlock()
	return maps.Clone(c.unsaved)
}

// retrySaves writes the unsaved entries every cacheRetryInterval until ctx ends.
func (c *certificateCache) retrySaves(ctx context.Context) {
	for ticks := time.Tick(cacheRetryInterval); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
		c.writeMu.Lock()
		for name, entry := range c.copyUnsaved() {
			c.saveEntry(ctx, name, entry.data)
		}
		c.writeMu.Unlock()
	}
}

// checkSaved is a [Check] that warns while an entry is only in memory.
func (c *certificateCache) checkSaved(time.Time) []Warning {
	for _, entry := range c.copyUnsaved() {
		return []Warning{{Kind: "certificate_unsaved", Text: "the TLS certificate or its ACME account is only in memory, so a restart orders another, " +
			"which the authority rate-limits; free space in --state-dir, or make it writable (" + entry.err.Error() + ")"}}
	}
	return nil
}
