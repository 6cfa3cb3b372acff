package membership

import (
	"fmt"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/client/endpoint"
	"github.com/punchthrough-net/punchthrough/internal/protocol/lobby"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// A Search is one request for a page of listings.
type Search struct {
	request        wire.SearchRequest
	held           []wire.Listing
	rtts           wire.RTTVector
	isAwaitingRTTs bool
	done           chan struct{}
	response       wire.SearchResponse
	err            error
}

// Done is closed when the search has finished. It may be called concurrently.
func (s *Search) Done() <-chan struct{} { return s.done }

// Result returns the server's response and this player's RTTs to landmarks, or why there is no response.
// It may be called concurrently once Done is closed.
func (s *Search) Result() (wire.SearchResponse, wire.RTTVector, error) {
	return s.response, s.rtts, s.err
}

// StartSearch sends query, and again on each new link to the server, until the response
// or [Client.CancelSearch]. The server omits the listings in held, an earlier page that must
// not be modified. It returns an error if query is past a limit.
func (c *Client) StartSearch(now time.Time, query wire.Query, held []wire.Listing) (*Search, error) {
	if err := c.StatusError(lobby.CheckQuery(query)); err != nil {
		return nil, err
	}
	c.lastSearchID++
	request := wire.SearchRequest{ID: c.lastSearchID, Game: c.config.Game, Query: query, Held: wire.DigestListings(held)}
	s := &Search{request: request, held: held, done: make(chan struct{})}
	c.searches[s.request.ID] = s
	c.sendSearch(now, s)
	return s, nil
}

// sendSearch sends the request of s, unless it must wait for [Client.HandleRTTs].
func (c *Client) sendSearch(now time.Time, s *Search) {
	rtts, isReady := c.transport.MeasureRTTs(now)
	s.rtts, s.isAwaitingRTTs = rtts, !isReady
	if s.request.Query.UsesPing() {
		s.request.Query.RTTs = rtts
	}
	if isReady {
		c.transport.Request(now, wire.ClientMessage{Search: &s.request})
	}
}

// CancelSearch finishes s with err, unless it has finished.
func (c *Client) CancelSearch(s *Search, err error) {
	c.finishSearch(s.request.ID, wire.SearchResponse{}, err)
}

// CancelSearches finishes every search in progress with err.
func (c *Client) CancelSearches(err error) {
	for _, s := range c.searches {
		c.CancelSearch(s, err)
	}
}

// handleSearchResponse finishes the search that response answers, if it is in progress.
func (c *Client) handleSearchResponse(response *wire.SearchResponse) {
	s := c.searches[response.ID]
	switch {
	case s == nil:
	case response.Status.Code == wire.StatusQuotaSpent:
		c.CancelSearch(s, &endpoint.BudgetError{Reason: response.Status.Detail, RetryAfter: time.Duration(response.RetryAfterSeconds) * time.Second})
	case response.Status != lobby.Allowed:
		c.CancelSearch(s, c.StatusError(response.Status))
	default:
		page, err := response.RestoreHeld(s.held)
		if err != nil {
			err = fmt.Errorf("%w: %w", ErrMalformed, err)
		}
		c.finishSearch(response.ID, page, err)
	}
}

func (c *Client) finishSearch(id uint32, response wire.SearchResponse, err error) {
	if s := c.searches[id]; s != nil {
		s.response, s.err = response, err
		delete(c.searches, id)
		close(s.done)
	}
}
