// Package portmap asks the home router to forward a UDP port, by PCP (RFC 6887), NAT-PMP (RFC 6886)
// or UPnP-IGD.
//
// It contacts only the IPv4 default gateway, and only if both the gateway and the machine have
// private addresses. The exception is UPnP, whose search is multicast: if the gateway does not respond to
// it, a gateway device at another address on the subnet is used.
//
// The package implements the protocols itself, because every call must end when its context does,
// and because a UPnP client built on [net/http.Client] adds a megabyte to each game that links the
// SDK.
package portmap

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"
)

// The values of [Mapping.Protocol].
const (
	PCP    = "PCP"
	NATPMP = "NAT-PMP"
	UPnP   = "UPnP"
)

// A Mapping is an external address that the router reports forwarding to this machine. Behind a
// second NAT it is unreachable from the Internet, so it is only a candidate for connectivity
// checks.
type Mapping struct {
	External netip.AddrPort
	Protocol string
}

// ErrNoRouter means that the machine is not behind a home router, so no request was sent.
var ErrNoRouter = errors.New("no home router to ask for a port")

// Maintain maintains a router mapping to the local UDP port until ctx is cancelled. It then removes the
// mapping, which takes at most half a second, and returns.
//
// It calls onChange, on the caller's goroutine, whenever the mapping differs from the last one
// reported; the zero Mapping means that it was lost. It detects a change of gateway within 10 s and
// a router restart within a minute. log may be nil.
func Maintain(ctx context.Context, port uint16, log *slog.Logger, onChange func(Mapping)) {
	newMaintainer(systemDiscoverer, port, log, onChange).runUntilDone(ctx)
}

// Probe maps an unused port with each protocol, removes each mapping again, and returns those that
// were granted, sorted by protocol name. If none was, the error gives each protocol's reason or is
// [ErrNoRouter]. An error together with mappings means that one could not be removed.
func Probe(ctx context.Context) ([]Mapping, error) { return systemDiscoverer.probeProtocols(ctx) }

const (
	// leaseTime bounds how long a mapping remains after the process crashes.
	leaseTime = 20 * time.Minute
	// callTimeout bounds one discovery or one request, including all its round trips.
	callTimeout    = 5 * time.Second
	releaseTimeout = 500 * time.Millisecond
)

// A protocol is one port mapping protocol.
type protocol struct {
	name string
	// discover returns a mapper if the gateway supports the protocol. It changes nothing on the
	// gateway.
	discover func(context.Context, gateway) (mapper, error)
}

// A mapper is the client of one protocol on one gateway. It holds at most one mapping.
type mapper interface {
	// requestMapping creates or renews the mapping.
	requestMapping(context.Context, mappingRequest) (lease, error)
	// releaseMapping removes any mapping that requestMapping may have created.
	releaseMapping(context.Context, mappingRequest) error
}

// A mappingRequest holds the parameters of the requested mapping.
type mappingRequest struct {
	internalPort uint16
	// suggestedExternal is the external address last granted, which peers may already know.
	// Initially it is the unspecified address with internalPort.
	suggestedExternal netip.AddrPort
	// nonce proves ownership of the mapping to a PCP server.
	nonce [12]byte
}

func newMappingRequest(port uint16) mappingRequest {
	c := mappingRequest{internalPort: port, suggestedExternal: netip.AddrPortFrom(netip.IPv4Unspecified(), port)}
	rand.Read(c.nonce[:])
	return c
}

// A lease is a mapping that the router has granted.
type lease struct {
	external netip.AddrPort
	lifetime time.Duration
}

// A discoverer finds the gateway and the protocols that it supports.
type discoverer struct {
	findGateway func() (gateway, error)
	protocols   []protocol
}

var systemDiscoverer = discoverer{defaultGateway, []protocol{{PCP, discoverPCP}, {NATPMP, discoverNATPMP}, {UPnP, discoverUPnP}}}

// A service is the result of one protocol's discovery: a mapper, or err.
type service struct {
	protocol string
	mapper   mapper
	err      error
}

// discoverServices runs the discovery of all protocols on g concurrently, so that one that the
// router ignores does not delay the others. It yields each result as it arrives.
func (f discoverer) discoverServices(ctx context.Context, g gateway) iter.Seq[service] {
	return func(yield func(service) bool) {
		var running sync.WaitGroup
		defer running.Wait()
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		found := make(chan service, len(f.protocols))
		for _, p := range f.protocols {
			running.Go(func() {
				m, err := p.discover(ctx, g)
				found <- service{p.name, m, err}
			})
		}
		for range f.protocols {
			if !yield(<-found) {
				return
			}
		}
	}
}

// requestMapping creates or renews the mapping c within callTimeout, and rejects an unusable lease.
func (s service) requestMapping(ctx context.Context, c mappingRequest) (lease, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	l, err := s.mapper.requestMapping(ctx, c)
	if err == nil && (!isUsable(l.external.Addr()) || l.external.Port() == 0 || l.lifetime <= 0) {
		err = fmt.Errorf("the router granted %v for %v; expected a unicast IPv4 address, a nonzero port and a positive lifetime", l.external, l.lifetime)
	}
	return l, err
}

// releaseMapping removes the mapping c within releaseTimeout, even if ctx is already cancelled.
func (s service) releaseMapping(ctx context.Context, c mappingRequest) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), releaseTimeout)
	defer cancel()
	return s.mapper.releaseMapping(ctx, c)
}

// requestFirstLease creates the mapping c. After a failure it releases the mapping, because only
// the response may have been lost.
func (s service) requestFirstLease(ctx context.Context, c mappingRequest) (lease, error) {
	if err := cmp.Or(ctx.Err(), s.err); err != nil {
		return lease{}, fmt.Errorf("%s: %w", s.protocol, err)
	}
	l, err := s.requestMapping(ctx, c)
	if err != nil {
		_ = s.releaseMapping(ctx, c) // usually there is no mapping to remove
		return lease{}, fmt.Errorf("%s: %w", s.protocol, err)
	}
	return l, nil
}

// isUsable reports whether external is a unicast IPv4 address. A private one is accepted, because a
// peer behind the same outer NAT can reach it.
func isUsable(external netip.Addr) bool { return external.Is4() && external.IsGlobalUnicast() }

func (f discoverer) probeProtocols(ctx context.Context) ([]Mapping, error) {
	g, err := f.findGateway()
	if err != nil {
		return nil, err
	}
	// Binding the port prevents the mapping from exposing another program.
	spare, err := g.listenUDP()
	if err != nil {
		return nil, err
	}
	defer spare.Close()
	c := newMappingRequest(spare.LocalAddr().(*net.UDPAddr).AddrPort().Port())

	var mappings []Mapping
	var failures, releaseErrors []error
	for s := range f.discoverServices(ctx, g) {
		l, err := s.requestFirstLease(ctx, c)
		if err != nil {
			failures = append(failures, err)
			continue
		}
		mappings = append(mappings, Mapping{l.external, s.protocol})
		if err := s.releaseMapping(ctx, c); err != nil {
			releaseErrors = append(releaseErrors, fmt.Errorf("remove the %s mapping of %v: %w", s.protocol, l.external, err))
		}
	}
	if len(mappings) == 0 {
		return nil, noMappingError(g, failures)
	}
	slices.SortFunc(mappings, func(a, b Mapping) int { return cmp.Compare(a.Protocol, b.Protocol) })
	return mappings, errors.Join(releaseErrors...)
}

// noMappingError joins the reasons why g granted no mapping on one line, in a deterministic order.
func noMappingError(g gateway, reasons []error) error {
	byText := map[string]error{}
	for _, reason := range reasons {
		byText[reason.Error()] = reason
	}
	texts := slices.Sorted(maps.Keys(byText))
	err := byText[texts[0]]
	for _, text := range texts[1:] {
		err = fmt.Errorf("%w; %w", err, byText[text])
	}
	return fmt.Errorf("the router at %v maps no port: %w", g.addr, err)
}
