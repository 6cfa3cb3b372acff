package relay

import (
	"maps"
	"slices"
	"sync"
	"time"
)

const (
	// maxBanSenders bounds the lists that a relay holds. A new sender beyond it evicts the least
	// recently heard from.
	maxBanSenders = 256
	// maxBansPerList is over three times what the operator's commands can add.
	maxBansPerList = 1 << 16
	// banSenderTimeout is how long a sender may be unresponsive before a complete list from another
	// sender of the same service replaces its list.
	banSenderTimeout = 10 * time.Second
)

// A remoteBanList holds the bans received from one rendezvous process.
type remoteBanList struct {
	// active is the last list that was received completely.
	active BanList
	// received holds the IDs received so far of the list numbered generation.
	received     []banID
	generation   uint64
	complete     bool
	lastReceived time.Time
}

// A banTable holds the ban lists in effect. A list outlives its sender, since the
// credentials that it revokes do. The zero value is empty.
type banTable struct {
	mu sync.RWMutex
	// local applies to every player. Each list in remote, keyed by sender, applies to the players
	// of its service.
	local  BanList
	remote map[uint64]*remoteBanList
}

func (t *banTable) setLocal(list *BanList) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.local = *list
}

// isBanned reports whether a list in effect names the player who owns a.
func (t *banTable) isBanned(a *allocation) bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if !a.user.player || len(t.local.ids) == 0 && len(t.remote) == 0 {
		return false
	}
	service, ids := listBanIDs(a.user, a.secret, a.client.remote.Addr())
	for _, list := range t.remote {
		if list.active.service == service && list.active.containsAny(ids) {
			return true
		}
	}
	return t.local.containsAny(ids)
}

// addPage stores page, received at now, if it is the next page of its sender's latest list. It
// returns the offset of the page to send next, and whether page completed a list.
func (t *banTable) addPage(now time.Time, page banPage) (nextOffset uint32, activated bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	list := t.findOrAddSender(page)
	if page.Generation < list.generation {
		return 0, false
	}
	if page.Generation > list.generation {
		list.generation, list.received, list.complete = page.Generation, nil, false
	}
	list.lastReceived = now
	if !list.complete && int(page.Offset) == len(list.received) {
		list.received = append(list.received, page.ids...)
		activated = len(list.received) == int(page.Total)
	}
	if activated {
		slices.SortFunc(list.received, compareBanIDs)
		list.active.ids, list.complete = list.received, true
	}
	if list.complete {
		maps.DeleteFunc(t.remote, func(_ uint64, other *remoteBanList) bool {
			return other.active.service == page.Service && now.Sub(other.lastReceived) > banSenderTimeout
		})
	}
	return uint32(len(list.received)), activated
}

func (t *banTable) findOrAddSender(page banPage) *remoteBanList {
	if list := t.remote[page.Sender]; list != nil {
		return list
	}
	if t.remote == nil {
		t.remote = map[uint64]*remoteBanList{}
	}
	if len(t.remote) == maxBanSenders {
		delete(t.remote, slices.MinFunc(slices.Collect(maps.Keys(t.remote)), func(a, b uint64) int {
			return t.remote[a].lastReceived.Compare(t.remote[b].lastReceived)
		}))
	}
	t.remote[page.Sender] = &remoteBanList{active: BanList{service: page.Service}}
	return t.remote[page.Sender]
}
