package session

import (
	"slices"
	"sync"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// maxCachedPages is the number of queries whose latest page a pageCache keeps.
const maxCachedPages = 16

// A pageCache holds the latest page of recent queries, so that the server sends only the listings
// that have changed. The server confirms each listing that is reused, so none is ever stale. The
// cache is safe for concurrent use.
type pageCache struct {
	mu sync.Mutex
	// pages is in order of last use. Their listings are never modified.
	pages []cachedPage
}

// listPages serves [List], whose client lasts for only one call.
var listPages pageCache

type cachedPage struct {
	key      pageKey
	listings []wire.Listing
}

type pageKey struct {
	server       wire.ServerURL
	game         wire.Game
	encodedQuery string
}

// findListings returns the listings stored under key, or nil.
func (c *pageCache) findListings(key pageKey) []wire.Listing {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, page := range c.pages {
		if page.key == key {
			return page.listings
		}
	}
	return nil
}

// storeListings stores listings under key, and evicts the oldest page beyond maxCachedPages.
func (c *pageCache) storeListings(key pageKey, listings []wire.Listing) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pages = slices.DeleteFunc(c.pages, func(page cachedPage) bool { return page.key == key })
	c.pages = append(c.pages, cachedPage{key, listings})
	c.pages = slices.Delete(c.pages, 0, max(len(c.pages)-maxCachedPages, 0))
}
