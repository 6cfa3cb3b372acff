package dedicated

import (
	"cmp"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/client/endpoint"
	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/internal/protocol/lobby"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// PropertyAddress is the key of the listing's property that holds the server's address.
const PropertyAddress = "address"

// relistInterval is how often a listing is updated with the number of players.
const relistInterval = 2 * time.Second

// longestHost is the longest address that the router can map.
const longestHost = "ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff"

// A listener holds a dedicated server's address, password, capacity and listing.
// It is the [endpoint.Registration] of queue.
type listener struct {
	endpoint *endpoint.Endpoint
	queue    *endpoint.Listener
	// address has no Host until that is known.
	address wire.DedicatedAddress
	// usesPortMapping is true if address follows the router's mapping.
	usesPortMapping bool
	password        wire.Password
	// playerCount counts the connections that hold one of the slots.
	playerCount, slotCount int

	// listing is the one last sent. It is unused if it has no Name.
	listing  wire.RegisterRequest
	relistAt time.Time
}

// newListener validates options. Its errors match [endpoint.ErrInvalid].
func newListener(e *endpoint.Endpoint, queue *endpoint.Listener, options ListenOptions) (*listener, error) {
	config, name := e.Config(), strings.TrimSpace(options.Name)
	l := &listener{
		endpoint: e, queue: queue, address: wire.DedicatedAddress{Port: e.Sockets().LocalAddr().Port(), Key: config.Identity.Key()},
		password: wire.HashPassword(config.Game.Name, options.Password), slotCount: cmp.Or(options.MaxPlayers, lobby.MaxDedicatedSlots),
	}
	l.listing = wire.RegisterRequest{Game: config.Game, Name: name, Properties: maps.Clone(options.Properties), Password: l.password, StableCode: true}
	switch {
	case config.RelayOnly:
		return nil, errRelayOnly
	case l.slotCount < 1 || l.slotCount > lobby.MaxDedicatedSlots:
		return nil, endpoint.Invalidf("MaxPlayers is %d; expected from 1 to %d", l.slotCount, lobby.MaxDedicatedSlots)
	case options.MaxPerIP < -1:
		return nil, endpoint.Invalidf("MaxPerIP is %d; expected a positive number, or -1 for no limit", options.MaxPerIP)
	case name != "" && !e.HasServer():
		return nil, fmt.Errorf("a name is for a list of sessions, and %w", endpoint.ErrNoServer)
	case name == "" && len(options.Properties) > 0:
		return nil, endpoint.ErrUnlistedProperties
	}
	if err := setPublicHost(&l.address, options.PublicHost, config.Port); err != nil {
		return nil, endpoint.Invalidf("public host: %w; give the name or address that players use, as HOST, or as HOST:PORT together with the local port", err)
	}
	// The listing must fit whatever address the router maps.
	longest := l.address
	longest.Host = cmp.Or(longest.Host, longestHost)
	if status := lobby.CheckHost(new(l.buildListing(longest))); name != "" && status != lobby.Allowed {
		return nil, endpoint.Invalidf("%s", status.Detail)
	}
	return l, nil
}

// discoverAddress falls back, without a PublicHost, to a public address of the machine and then to port mapping.
func (l *listener) discoverAddress() error {
	if l.address.Host == "" {
		l.address.Host = findPublicHost(l.endpoint)
	}
	if l.address.Host != "" {
		return nil
	}
	if l.endpoint.Config().NoPortMapping {
		return l.Diagnose()
	}
	l.usesPortMapping = true
	l.endpoint.Addresses().StartPortMapping()
	return nil
}

// buildListing returns the listing for address and the current number of players.
func (l *listener) buildListing(address wire.DedicatedAddress) wire.RegisterRequest {
	listing := l.listing
	listing.Properties = wire.Properties{}
	maps.Copy(listing.Properties, l.listing.Properties)
	listing.Properties[PropertyAddress] = address.String()
	listing.OccupiedSlotCount, listing.SlotCount = l.playerCount, l.slotCount
	return listing
}

// advanceListing follows the router's mapping and updates the listing, and returns when to call it next.
func (l *listener) advanceListing(now time.Time) time.Time {
	if l.queue.Err() != nil {
		return time.Time{}
	}
	if mapping := l.endpoint.Addresses().PortMapping(); l.usesPortMapping && socket.IsPublic(mapping.Addr()) {
		l.address.Host, l.address.Port = mapping.Addr().String(), mapping.Port()
	}
	if l.address.Host == "" {
		return time.Time{}
	}
	l.queue.MarkReady()
	if l.listing.Name == "" {
		return time.Time{}
	}
	if !now.Before(l.relistAt) {
		l.relistAt = now.Add(relistInterval)
		if listing := l.buildListing(l.address); listing.OccupiedSlotCount != l.listing.OccupiedSlotCount || !maps.Equal(listing.Properties, l.listing.Properties) {
			l.listing = listing
			l.queue.Register(now, listing)
		}
	}
	return l.relistAt
}

func (l *listener) Address() string {
	if l.address.Host == "" {
		return ""
	}
	return l.address.String()
}

func (l *listener) Diagnose() error {
	reason := "the router did not map one"
	if l.endpoint.Config().NoPortMapping {
		reason = "port mapping is off"
	} else if l.endpoint.Addresses().PortMapping().IsValid() {
		reason = "the router is itself behind a NAT"
	}
	return fmt.Errorf("%w: this machine has a private address, and %s; forward a UDP and TCP port to it and name "+
		"that port and the public host, or host through a rendezvous server, which needs no port", endpoint.ErrNoPublicPort, reason)
}

func (l *listener) ReserveSlot(conn *endpoint.Conn) wire.Status {
	status := lobby.CheckCapacity(l.playerCount, 1, l.slotCount)
	if status == lobby.Allowed {
		l.playerCount++
		conn.HoldSlot(func() { l.playerCount-- })
	}
	return status
}

func (l *listener) OnRegistered(response *wire.RegisterResponse) {
	l.listing.Ticket, l.listing.Created = response.Ticket, response.Created
}

// OnRegistrationRefused only logs err, because players can join without the listing.
func (l *listener) OnRegistrationRefused(_ time.Time, err error) {
	l.endpoint.Config().Log.Warn("not listed", "error", err)
}

// OnServerRejected does nothing, because players can join without the rendezvous server.
func (*listener) OnServerRejected(time.Time, error) {}
