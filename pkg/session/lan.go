//go:build !js

package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/client/endpoint"
	"github.com/punchthrough-net/punchthrough/internal/client/lan"
	"github.com/punchthrough-net/punchthrough/internal/protocol/lobby"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
)

// lanQueryTimeout is how long a search waits for one host.
const lanQueryTimeout = time.Second

// confineToLAN returns o adjusted for a LAN, or an error if it needs a server.
func (o Options) confineToLAN() (Options, error) {
	if o.Party != nil || o.StableCode {
		return o, fmt.Errorf("%w: a party or a stable code needs a server, which a LAN does not have", ErrInvalid)
	}
	config := o.endpointConfig()
	network, err := lan.RestrictNetwork(config.Network, config.RelayOnly)
	if err != nil {
		return o, fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	config.Network, config.NoPortMapping, config.Proxy = network, true, ""
	o.Endpoint, o.OnHostLoss = config, End
	return o, nil
}

// guestConfig leaves a fixed port to the host, since a player may query several hosts at once.
func (o Options) guestConfig() punch.Config {
	config := o.endpointConfig()
	config.Port = 0
	return config
}

func hostOnLAN(ctx context.Context, options Options) (*Session, error) {
	options, err := options.confineToLAN()
	if err != nil {
		return nil, err
	}
	host, err := lan.Listen(options.Endpoint.Network)
	if err != nil {
		return nil, endpoint.Classify(punch.ErrPortUnavailable, err)
	}
	c, err := openServerClient(host.URL(), options.endpointConfig(), clientRole{isTemporary: true, lanHost: host})
	if err != nil {
		host.Close()
		return nil, err
	}
	s, err := c.startHost(options).waitUntilJoined(ctx)
	if err == nil {
		host.Announce(s.Code(), c.game)
	}
	return s, err
}

func joinOnLAN(ctx context.Context, code string, options Options) (*Session, error) {
	options, err := options.confineToLAN()
	if err := cmp.Or(err, checkNotInvite(code)); err != nil {
		return nil, err
	}
	url, err := lan.FindCode(ctx, options.Endpoint.Network, code)
	if err != nil {
		return nil, classifyDiscoveryError(ctx, err)
	}
	c, err := openServerClient(url, options.guestConfig(), clientRole{isTemporary: true, isLANGuest: true})
	if err != nil {
		return nil, err
	}
	return c.startJoin(code, options).waitUntilJoined(ctx)
}

// classifyDiscoveryError makes err match [punch.ErrPortUnavailable] if it is the failure of a socket, and not of the code or of ctx.
func classifyDiscoveryError(ctx context.Context, err error) error {
	if ctx.Err() != nil || errors.Is(err, punch.ErrUnknownCode) {
		return err
	}
	return endpoint.Classify(punch.ErrPortUnavailable, err)
}

// quickMatchOnLAN has no server to make it atomic. Players who find nothing at
// the same moment all host, search again, and move to the session that comes first.
func quickMatchOnLAN(ctx context.Context, options Options, filters []Filter) (*Session, error) {
	options = options.forQuickMatch()
	if s, err := joinBestOnLAN(ctx, options, filters, nil); s != nil || err != nil {
		return s, err
	}
	own, err := hostOnLAN(ctx, options)
	if err != nil {
		return nil, err
	}
	better, _ := joinBestOnLAN(ctx, options, filters, own) // if that fails, own is the result
	if better == nil {
		return own, nil
	}
	if len(own.Members()) > 1 {
		own, better = better, own // someone has joined own meanwhile
	}
	own.Close()
	return better, nil
}

// joinBestOnLAN joins the best session that admits this player, unless own is better. It returns nil for none.
func joinBestOnLAN(ctx context.Context, options Options, filters []Filter, own *Session) (*Session, error) {
	page, err := listOnLAN(ctx, options, Query{Filters: filters, Joinable: true, MaxPing: options.MaxPing})
	slices.SortStableFunc(page.Sessions, func(a, b Listing) int { return cmp.Compare(min(a.Phase, Loading), min(b.Phase, Loading)) })
	for _, listing := range page.Sessions {
		if own != nil && (listing.Code == own.Code() || len(own.Members()) > 1) {
			break
		}
		if listing.HasPassword {
			continue
		}
		if s, err := joinOnLAN(ctx, listing.Code, options); err == nil || ctx.Err() != nil {
			return s, err
		}
	}
	return nil, err
}

func listOnLAN(ctx context.Context, options Options, query Query) (Page, error) {
	options, err := options.confineToLAN()
	if err := cmp.Or(err, checkMaxPing(query.MaxPing)); err != nil {
		return Page{}, err
	}
	if status := cmp.Or(lobby.CheckGame(options.wireGame()), lobby.CheckQuery(query.toWire())); status != lobby.Allowed {
		return Page{}, fmt.Errorf("list sessions: %w: %s", ErrInvalid, status.Detail)
	}
	urls, err := lan.FindGame(ctx, options.Endpoint.Network, options.wireGame())
	if err != nil {
		return Page{}, wrapListError(classifyDiscoveryError(ctx, err))
	}
	listings, errs := make([]*wire.Listing, len(urls)), make([]error, len(urls))
	var queries sync.WaitGroup
	for i, url := range urls {
		queries.Go(func() { listings[i], errs[i] = fetchListing(ctx, url, options.guestConfig()) })
	}
	queries.Wait()
	if err := cmp.Or(append(errs, ctx.Err())...); err != nil {
		return Page{}, wrapListError(err)
	}
	listings = slices.DeleteFunc(listings, func(l *wire.Listing) bool { return l == nil })
	wireQuery := query.toWire()
	wireQuery.RTTs = wire.RTTVector{}.Append(0, 0) // each listing's RTT is from this player
	return convertPage(lobby.Search(listings, wireQuery), wireQuery.RTTs), nil
}

// fetchListing returns a LAN host's session, or nil if it is unlisted or has just gone.
// Its RTTs are this player's to that host's server.
func fetchListing(ctx context.Context, url string, config punch.Config) (*wire.Listing, error) {
	c, err := openServerClient(url, config, clientRole{})
	if err != nil {
		return nil, err
	}
	defer c.closeAll() //nolint:errcheck // it has no session to fail
	ctx, cancel := context.WithTimeout(ctx, lanQueryTimeout)
	defer cancel()
	if found, rtts, _ := c.findListings(ctx, wire.Query{}); len(found.Listings) > 0 {
		found.Listings[0].RTTs = rtts
		return &found.Listings[0], nil
	}
	return nil, nil
}
