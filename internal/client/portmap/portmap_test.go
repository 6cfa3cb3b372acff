package portmap

import (
	"context"
	"errors"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	allProtocols = []string{NATPMP, PCP, UPnP}
	neighbours   = map[uint16]entry{5000: {"192.168.1.9", 5000, 0}}
	ours         = entry{"127.0.0.1", 5000, 1200}
)

// A client drives one protocol against a fake router.
type client struct {
	t       *testing.T
	router  *fakeRouter
	service service
	claim   mappingRequest
}

func newClient(t *testing.T, name string, q quirks) *client {
	t.Helper()
	q.speaks = []string{name}
	r := newFakeRouter(t, q)
	for s := range r.newDiscoverer().discoverServices(t.Context(), r.gateway) {
		if s.err == nil && s.protocol == name {
			return &client{t, r, s, newMappingRequest(5000)}
		}
	}
	t.Fatalf("%s was not discovered", name)
	return nil
}

func (c *client) requestMapping() (port uint16) {
	c.t.Helper()
	l, err := c.service.requestMapping(c.t.Context(), c.claim)
	if err != nil || l.external.Addr() != outside || l.lifetime != leaseTime {
		c.t.Fatalf("got %v for %v, error %v", l.external, l.lifetime, err)
	}
	c.claim.suggestedExternal = l.external
	return l.external.Port()
}

func (c *client) releaseMapping() {
	c.t.Helper()
	if err := c.service.mapper.releaseMapping(c.t.Context(), c.claim); err != nil {
		c.t.Fatal(err)
	}
}

func (r *fakeRouter) expectMappings(t *testing.T, expected map[uint16]entry) {
	t.Helper()
	if actual := r.copyMappings(); !maps.Equal(actual, expected) {
		t.Fatalf("the router maps %v, expected %v", actual, expected)
	}
}

func forEachProtocol(t *testing.T, test func(t *testing.T, name string)) {
	t.Parallel()
	for _, name := range allProtocols {
		t.Run(name, func(t *testing.T) { test(t, name) })
	}
}

func TestMapRenewRestoreAndRemove(t *testing.T) {
	forEachProtocol(t, func(t *testing.T, name string) {
		c := newClient(t, name, quirks{})
		for _, restart := range []bool{false, false, true} {
			if restart {
				c.router.restartWith(map[uint16]entry{})
			}
			c.requestMapping()
			c.router.expectMappings(t, map[uint16]entry{5000: ours})
		}
		c.releaseMapping()
		c.router.expectMappings(t, nil)
	})
}

func TestExternalPortTakenByAnotherHost(t *testing.T) {
	forEachProtocol(t, func(t *testing.T, name string) {
		c := newClient(t, name, quirks{})
		c.requestMapping()
		c.router.restartWith(neighbours)
		c.releaseMapping()
		c.router.expectMappings(t, neighbours)

		port := c.requestMapping()
		c.router.expectMappings(t, map[uint16]entry{5000: neighbours[5000], port: ours})
		if renewed := c.requestMapping(); renewed != port {
			t.Errorf("a renewal moved the mapping from %d to %d", port, renewed)
		}
		c.releaseMapping()
		c.router.expectMappings(t, neighbours)
	})
}

func TestLostRequestsAreRetransmitted(t *testing.T) {
	forEachProtocol(t, func(t *testing.T, name string) {
		c := newClient(t, name, quirks{dropsFirst: true})
		c.requestMapping()
		c.router.expectMappings(t, map[uint16]entry{5000: ours})
	})
}

func TestMappingIsRemovedOnCancellation(t *testing.T) {
	forEachProtocol(t, func(t *testing.T, name string) {
		r := newFakeRouter(t, quirks{speaks: []string{name}})
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		var actual []Mapping
		newMaintainer(r.newDiscoverer(), 5000, nil, func(m Mapping) {
			actual = append(actual, m)
			r.expectMappings(t, map[uint16]entry{5000: ours})
			cancel()
		}).runUntilDone(ctx)
		if expected := []Mapping{{netip.AddrPortFrom(outside, 5000), name}}; !slices.Equal(actual, expected) {
			t.Errorf("reported %v, expected %v", actual, expected)
		}
		r.expectMappings(t, nil)
	})
}

func TestProbeFindsEveryProtocolAndRemovesItsMappings(t *testing.T) {
	r := newFakeRouter(t, quirks{speaks: allProtocols})
	mappings, err := r.newDiscoverer().probeProtocols(t.Context())
	if err != nil || !slices.EqualFunc(mappings, allProtocols, func(m Mapping, name string) bool {
		return m.Protocol == name && m.External.Addr() == outside
	}) {
		t.Errorf("got %v, error %v", mappings, err)
	}
	r.expectMappings(t, nil)
}

func TestProbeErrorGivesEachProtocolsReason(t *testing.T) {
	t.Parallel()
	for reason, q := range map[string]quirks{
		"refused: " + reasonNotAuthorized: {speaks: allProtocols, refuses: true},
		"no answer":                       {},
	} {
		mappings, err := newFakeRouter(t, q).newDiscoverer().probeProtocols(t.Context())
		for _, name := range allProtocols {
			if mappings != nil || err == nil || !strings.Contains(err.Error(), name+": "+reason) {
				t.Errorf("got %v, error %v; expected %s: %s", mappings, err, name, reason)
			}
		}
	}
}

func TestDiscoveryEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	silent := serveUDP(t, func([]byte) []byte { cancel(); return nil })
	for s := range systemDiscoverer.discoverServices(ctx, gateway{loopback, loopback, silent.Port(), silent.Port(), silent}) {
		if !errors.Is(s.err, context.Canceled) {
			t.Errorf("%s: got %v, expected it cancelled", s.protocol, s.err)
		}
	}
}

func TestOnlyPrivateGatewayIsContacted(t *testing.T) {
	for _, test := range []struct {
		gateway, local string
		asked          bool
	}{
		{"192.168.1.1", "192.168.1.2", true},
		{"10.0.0.1", "172.16.0.2", true},
		{"10.0.0.1", "203.0.113.2", false},
		{"203.0.113.1", "10.0.0.2", false},
		{"100.64.0.1", "100.64.0.2", false},
		{"169.254.1.1", "10.0.0.2", false},
		{"none", "10.0.0.2", false},
	} {
		addr, _ := netip.ParseAddr(test.gateway)
		if _, err := newPrivateGateway(addr, netip.MustParseAddr(test.local)); errors.Is(err, ErrNoRouter) == test.asked {
			t.Errorf("%+v: got error %v", test, err)
		}
	}
}
