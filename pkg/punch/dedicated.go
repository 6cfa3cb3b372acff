package punch

import (
	"context"

	"github.com/punchthrough-net/punchthrough/internal/client/dedicated"
)

// NoServer stands in for a server's URL, for an endpoint that only calls
// [Endpoint.Listen] or dials dedicated servers.
const NoServer = "none"

// PropertyAddress is the property of a dedicated server's listing that has its [Listener.Address].
const PropertyAddress = dedicated.PropertyAddress // "address"

// ListenOptions describe a dedicated server. The zero value admits everyone who
// has its address. Its port is Config.Port, and its key that of Config.Identity:
// set both, or the address is new at each start.
type ListenOptions struct {
	// PublicHost is the name or IP address that players reach this machine by,
	// with :PORT if the port outside differs. The default is a public address of
	// the machine's own, or else the one at which the home router maps the port.
	PublicHost string
	// Password is what players must give to [Endpoint.DialWithPassword].
	Password string
	// MaxPlayers is how many may be connected at once. The default, and the most, is 65,536.
	MaxPlayers int
	// MaxPerIP is how many may be from one address, or one IPv6 /64. The default
	// is 256, and -1 lifts every limit by address, for load tests.
	MaxPerIP int
	// Name lists the server on the endpoint's rendezvous server, with up to 31
	// Properties, as in [HostOptions]. It then has a Code too, the same at each start.
	Name       string
	Properties map[string]string
}

// Listen makes the endpoint a dedicated server, which players reach with no
// rendezvous server: they give [Listener.Address] to [Endpoint.Dial]. It takes
// UDP and TCP on the endpoint's port, and returns once the address is known.
// An endpoint has one such listener at a time.
func (e *Endpoint) Listen(ctx context.Context, options ListenOptions) (*Listener, error) {
	return e.StartListen(options).waitUntilReady(ctx)
}

// StartListen is [Endpoint.Listen] without the waiting. In time either the
// listener's Address or its Err is set.
func (e *Endpoint) StartListen(options ListenOptions) *Listener {
	return &Listener{e, e.dedicated.StartListen(dedicated.ListenOptions(options))}
}

// Address is what a dedicated server's players dial, such as
// "punch://203.0.113.7:7777/KEY/direct". It is empty for a listener that was
// not made by Listen, and until the address is known.
func (l *Listener) Address() string {
	l.endpoint.engine.Lock()
	defer l.endpoint.engine.Unlock()
	return l.listener.Address()
}
