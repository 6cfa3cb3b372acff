package signaling

import (
	"cmp"
	"errors"
	"math"
	"net/netip"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/lobby"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

const (
	// A search response is sent in packets of about searchPacketPayload bytes. searchPacketOverhead
	// is the most that each adds in link framing, encryption, and IPv6 and UDP headers.
	searchPacketPayload  = 1150
	searchPacketOverhead = 88
)

// handleSearch sends c the listings that match request, except those that c already holds.
func (s *Server) handleSearch(now time.Time, c *client, request *wire.SearchRequest) {
	response := wire.SearchResponse{Status: s.policy.checkNewRequest(now, c, request.Game)}
	if response.Status == lobby.Allowed {
		response = s.checkSearch(now, c.account, request)
	}
	if response.Status == lobby.Allowed {
		response = s.codes.directory.Search(request.Game, request.Query).OmitHeld(request.Held)
		s.chargeSearchResult(now, c.account, response)
	}
	response.ID = request.ID
	s.clients.sendMessage(now, c, wire.ServerMessage{SearchResponse: &response})
}

// Search returns the listings that match request, for a caller at address from that has no link.
// The caller charges the quota for what it sends.
func (s *Server) Search(from netip.Addr, request *wire.SearchRequest) wire.SearchResponse {
	if refusal := s.checkSearch(time.Now(), from, request); refusal.Status != lobby.Allowed {
		return refusal
	}
	if !s.allowLinklessSearch(time.Now()) {
		return wire.SearchResponse{Status: wire.Status{Code: wire.StatusServerFull}}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.codes.directory.Search(request.Game, request.Query)
}

// chargeSearchResult counts the packets of response against the list quota of from.
func (s *Server) chargeSearchResult(now time.Time, from netip.Addr, response wire.SearchResponse) {
	if s.quota != nil {
		size := len(wire.Encode(response))
		_ = s.quota.ChargeList(now, from, int64(size+(size/searchPacketPayload+1)*searchPacketOverhead)) // the next search is refused
	}
}

// checkSearch returns the refusal of request if it is invalid, or from is over its rate limit or
// quota, and otherwise the zero response. It does not need the lock.
func (s *Server) checkSearch(now time.Time, from netip.Addr, request *wire.SearchRequest) wire.SearchResponse {
	if !s.limits.searches.Allow(now, from) {
		return wire.SearchResponse{Status: wire.Status{Code: wire.StatusRateLimited}}
	}
	if s.quota != nil {
		if refusal, isRefused := errors.AsType[QuotaError](s.quota.ChargeList(now, from, 0)); isRefused {
			return wire.SearchResponse{
				Status:            wire.Status{Code: wire.StatusQuotaSpent, Detail: refusal.Error()},
				RetryAfterSeconds: uint32(math.Ceil(refusal.RetryAt().Sub(now).Seconds())),
			}
		}
	}
	return wire.SearchResponse{Status: cmp.Or(lobby.CheckGame(request.Game), lobby.CheckQuery(request.Query))}
}
