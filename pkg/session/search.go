package session

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/client/endpoint"
	"github.com/punchthrough-net/punchthrough/internal/client/lan"
	"github.com/punchthrough-net/punchthrough/internal/client/membership"
	"github.com/punchthrough-net/punchthrough/internal/protocol/listing"
	"github.com/punchthrough-net/punchthrough/internal/protocol/lobby"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// A Query picks and orders public sessions. The zero value gives the 50 fullest.
type Query struct {
	// Name must be part of the session's, in any case.
	Name    string
	Filters []Filter
	// Joinable leaves out sessions that are full, or closed for a round.
	Joinable bool
	// MaxPing, if set, leaves out sessions whose [Listing.Ping] is higher or unknown. It is at least 1 ms.
	// With it or [ByPing], the server examines only the first 1,000 sessions that pass the other conditions.
	MaxPing time.Duration
	Order   Order
	// Property is the one that [ByProperty] goes by.
	Property string
	Reverse  bool
	// Offset and Limit choose a page, of at most 50.
	Offset, Limit uint32
}

// A Filter compares one of a session's properties with a value: as numbers or
// as text. If the property is missing, or only one of the two values is a number, only "!=" matches.
type Filter struct {
	Property string
	// Is is one of =, !=, <, <=, > and >=. The default is =, and == means the same.
	Is    string
	Value string
}

// An Order sorts sessions.
type Order uint8

// The orders of a [Query].
const (
	ByPlayers  = Order(wire.OrderByPlayers)  // fullest first
	ByName     = Order(wire.OrderByName)     // A to Z
	ByAge      = Order(wire.OrderByAge)      // newest first
	ByProperty = Order(wire.OrderByProperty) // lowest first
	ByPing     = Order(wire.OrderByPing)     // nearest first, among the 1,000 fullest
)

func (q Query) toWire() wire.Query {
	query := wire.Query{Name: q.Name, Joinable: q.Joinable, Order: wire.Order(q.Order), Property: q.Property, Reverse: q.Reverse, Offset: q.Offset, Limit: q.Limit}
	query.MaxPing = wire.ToMilliseconds(q.MaxPing)
	for _, filter := range q.Filters {
		filter.Is = strings.TrimSpace(filter.Is)
		if filter.Is == "" || filter.Is == "==" {
			filter.Is = "="
		}
		query.Filters = append(query.Filters, wire.Filter(filter))
	}
	return query
}

// checkMaxPing returns an error if maxPing is set and would be rounded to no limit.
func checkMaxPing(maxPing time.Duration) error {
	if maxPing != 0 && maxPing < time.Millisecond {
		return fmt.Errorf("%w: MaxPing is %v; expected at least 1ms", ErrInvalid, maxPing)
	}
	return nil
}

// A Page is part of a search's result.
type Page struct {
	Sessions []Listing
	// Total counts the sessions on all pages.
	Total int
}

// A Listing is all that non-members learn of a public session, which never includes an address.
type Listing struct {
	Code, Name          string
	Players, MaxPlayers int
	HasPassword         bool
	Joinable            bool
	// IsListener is true for a plain listener or a dedicated server, whose code
	// takes [punch.Endpoint.Dial]. Otherwise it is a session, whose code takes [Join].
	IsListener bool
	Phase      Phase
	Properties map[string]string
	Created    time.Time
	// Ping is the estimated round-trip time to the host, or zero if it is unknown. It is computed
	// from both players' round trips to the server and its relays, with no packet to the host.
	Ping time.Duration
}

// List searches the public sessions of options' game and version. If the same query was made
// recently, only the listings that have changed are transferred.
func List(ctx context.Context, serverURL string, options Options, query Query) (Page, error) {
	if lan.IsURLKeyword(serverURL) {
		return listOnLAN(ctx, options, query)
	}
	c, err := openServerClient(serverURL, options.endpointConfig(), clientRole{pages: &listPages})
	if err != nil {
		return Page{}, err
	}
	client := &Client{c}
	defer client.Close()
	return client.List(ctx, query)
}

func (c *serverClient) listSessions(ctx context.Context, query Query) (Page, error) {
	if err := checkMaxPing(query.MaxPing); err != nil {
		return Page{}, wrapListError(err)
	}
	wireQuery := query.toWire()
	key := pageKey{c.server, c.game, string(wire.Encode(wireQuery))}
	response, rtts, err := c.findListings(ctx, wireQuery, c.pages.findListings(key)...)
	if err == nil {
		c.pages.storeListings(key, response.Listings)
	}
	return convertPage(response, rtts), wrapListError(err)
}

// findListings sends query and waits for the response, for the end of ctx or for the join timeout.
// held are the listings that the server need not send again. It also returns this player's RTTs to landmarks.
func (c *serverClient) findListings(ctx context.Context, query wire.Query, held ...wire.Listing) (wire.SearchResponse, wire.RTTVector, error) {
	search, err := c.startSearch(query, held)
	if err != nil {
		return wire.SearchResponse{}, nil, err
	}
	var contextErr error
	for remaining := c.joinTimeout; remaining > 0 && contextErr == nil; remaining = c.remainingQueueTime() {
		select {
		case <-search.Done():
			return search.Result()
		case <-ctx.Done():
			contextErr = ctx.Err()
		case <-time.After(remaining):
		}
	}
	c.port.Lock()
	defer c.port.Unlock(false)
	reason := c.port.Diagnose()
	c.membership.CancelSearch(search, cmp.Or(c.port.FatalHandshakeError(), endpoint.ExplainTimeout(contextErr, reason), reason))
	return search.Result()
}

func (c *serverClient) startSearch(query wire.Query, held []wire.Listing) (*membership.Search, error) {
	now := c.lockEngine()
	defer c.port.Unlock(true)
	if c.isClosed {
		return nil, errClientClosed
	}
	return c.membership.StartSearch(now, query, held)
}

// wrapListError prefixes err with the operation. It returns nil for nil.
func wrapListError(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("list sessions: %w", err)
}

// convertPage converts response for a player that has rtts to landmarks.
func convertPage(response wire.SearchResponse, rtts wire.RTTVector) Page {
	page := Page{Total: response.Total}
	for i, l := range listing.NewPage(response).Sessions {
		page.Sessions = append(page.Sessions, Listing{
			Code: l.Code, Name: l.Name, Players: l.Players, MaxPlayers: l.MaxPlayers, HasPassword: l.HasPassword,
			Joinable: l.Joinable, IsListener: l.IsListener, Phase: Phase(l.Phase), Properties: maps.Clone(l.Properties), Created: l.Created,
			Ping: lobby.EstimatePing(response.Listings[i].RTTs, rtts),
		})
	}
	return page
}
