package signaling

import (
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/lobby"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

const (
	// maxDeferredSearches bounds the searches that wait for spare capacity.
	maxDeferredSearches = 4096
	// maxDeferredHeldSize bounds the wire.SearchRequest.Held of each. It exceeds that of any page.
	maxDeferredHeldSize = 2048
	// Callers without a link cannot wait, so without spare capacity they share this rate and burst.
	busySearchRate, busySearchBurst = 5, 20
	// A search waits behind new clients for searchPromotionDelay, and then precedes them in one of each
	// searchPromotionInterval steps, since they may be queueing only to search. It is refused after searchTimeout.
	searchPromotionDelay, searchTimeout = 2 * time.Second, 6 * time.Second
	searchPromotionInterval             = 4
)

// A LoadMonitor reports whether the process keeps up with its work. It must be safe for concurrent use.
type LoadMonitor interface {
	// HasSpareCapacity reports whether a handshake or a search may run at now without delaying connected clients.
	HasSpareCapacity(now time.Time) bool
	// BehindUntil returns the time, which may be past or zero, until which a client's silence may be
	// the server's own delay or packet loss.
	BehindUntil(now time.Time) time.Time
	// CoreFraction returns the fraction of one core that the process may use, above 0 and at most 1.
	CoreFraction() float64
}

type idleMonitor struct{}

func (idleMonitor) HasSpareCapacity(time.Time) bool { return true }
func (idleMonitor) CoreFraction() float64           { return 1 }
func (idleMonitor) BehindUntil(time.Time) time.Time { return time.Time{} }

// A deferredSearch is a search that arrived without spare capacity.
type deferredSearch struct {
	client     *client
	request    *wire.SearchRequest
	receivedAt time.Time
}

// DeferredCount returns the number of handshakes and searches that wait for [Server.RunDeferred]. It does not take the lock.
func (s *Server) DeferredCount() int { return int(s.deferredCount.Load()) }

// RunDeferred runs one deferred handshake or search: returning clients first, then new ones, then searches.
func (s *Server) RunDeferred() {
	s.runLocked(func(now time.Time) {
		oldest, minPriority := s.searches.Front(), priorityNew
		s.deferredStepCount++
		if oldest != nil && now.Sub(oldest.receivedAt) >= searchPromotionDelay && s.deferredStepCount%searchPromotionInterval == 0 {
			minPriority = priorityReturning
		}
		if s.acceptor.admitNext(now, minPriority) || oldest == nil {
			return
		}
		if search := s.searches.Pop(); s.isConnected(search.client) {
			s.handleSearch(now, search.client, search.request)
		}
	})
}

// submitSearch handles request for c, or defers it if other work waits or there is no spare capacity.
func (s *Server) submitSearch(now time.Time, c *client, request *wire.SearchRequest) {
	switch {
	case s.canSearchNow(now), lobby.CheckGame(request.Game) != lobby.Allowed, lobby.CheckQuery(request.Query) != lobby.Allowed:
		s.handleSearch(now, c, request) // an invalid request is refused at once, which bounds the size of a deferred one
	case s.searches.Len() < maxDeferredSearches && len(request.Held) <= maxDeferredHeldSize:
		s.searches.Push(deferredSearch{c, request, now})
	default:
		s.refuseSearch(now, c, request)
	}
}

func (s *Server) canSearchNow(now time.Time) bool {
	return s.DeferredCount() == 0 && s.load.HasSpareCapacity(now)
}

// allowLinklessSearch reports whether a caller without a link may search at now. It does not need the lock.
func (s *Server) allowLinklessSearch(now time.Time) bool {
	return s.canSearchNow(now) || s.busySearches.AllowN(now, 1)
}

// expireSearches refuses the searches that have timed out at now, and returns when to call it next.
func (s *Server) expireSearches(now time.Time) time.Time {
	for s.searches.Len() > 0 {
		if deadline := s.searches.Front().receivedAt.Add(searchTimeout); now.Before(deadline) {
			return deadline
		}
		if search := s.searches.Pop(); s.isConnected(search.client) {
			s.refuseSearch(now, search.client, search.request)
		}
	}
	return time.Time{}
}

func (s *Server) refuseSearch(now time.Time, c *client, request *wire.SearchRequest) {
	s.clients.sendMessage(now, c, wire.ServerMessage{SearchResponse: &wire.SearchResponse{ID: request.ID, Status: wire.Status{Code: wire.StatusServerFull}}})
}

func (s *Server) isConnected(c *client) bool { return s.clients.byID[c.link.ID()] == c }
