package portmap

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"strings"
	"testing"
	"time"
)

func TestUPnPAddsAgainOnlyAtHalfTheLease(t *testing.T) {
	c := newClient(t, UPnP, quirks{})
	for _, step := range []struct {
		age  time.Duration
		adds int
	}{{0, 1}, {time.Minute, 1}, {leaseTime / 2, 2}} {
		c.service.mapper.(*upnpMapper).addedAt = time.Now().Add(-step.age)
		c.requestMapping()
		c.router.mu.Lock()
		if c.router.adds != step.adds {
			t.Errorf("%d adds after %v, expected %d", c.router.adds, step.age, step.adds)
		}
		c.router.mu.Unlock()
	}
}

func TestUPnPQuirks(t *testing.T) {
	for name, q := range map[string]quirks{
		"only permanent leases": {onlyPermanent: true},
		"renewal is a conflict": {noRenewal: true},
		"no lookup":             {noLookup: true},
	} {
		t.Run(name, func(t *testing.T) {
			c, expected := newClient(t, UPnP, q), ours
			if q.onlyPermanent {
				expected.seconds = 0
			}
			for range 2 {
				c.requestMapping()
				c.router.expectMappings(t, map[uint16]entry{5000: expected})
				c.service.mapper.(*upnpMapper).addedAt = time.Time{}
			}
			c.releaseMapping()
			c.router.expectMappings(t, nil)
		})
	}
}

// home is for parsers only: nothing is sent to it.
var home = gateway{addr: netip.MustParseAddr("192.168.1.1")}

func TestURLsThatPointElsewhereAreIgnored(t *testing.T) {
	for link, expected := range map[string]bool{
		"http://192.168.1.1:5000/x":       true,
		"http://192.168.1.1/x":            true,
		"http://192.168.1.10/x":           false,
		"http://192.168.1.1@192.0.2.1/x":  false,
		"http://192.168.1.1.example/x":    false,
		"http://192.168.1.1:70000/x":      false,
		"https://192.168.1.1/x":           false,
		"file://192.168.1.1/etc/hostname": false,
	} {
		if _, _, err := home.parseSearchResponse(netip.Prefix{}, home.addr, searchResponse(link)); (err == nil) != expected {
			t.Errorf("location %s: error %v", link, err)
		}
		control := strings.NewReplacer("/down", link, " up ", link).Replace(description)
		base := strings.Replace(description, "<device>", "<URLBase>"+link+"</URLBase><device>", 1)
		for _, document := range []string{control, base} {
			if _, err := home.parseDescription([]byte(document), homeLocation); (err == nil) != expected {
				t.Errorf("description with %s: error %v", link, err)
			}
		}
	}
}

var homeLocation = &url.URL{Scheme: "http", Host: "192.168.1.1:5000", Path: "/root.xml"}

func TestSearchResponseMustComeFromAndPointAtSubnet(t *testing.T) {
	subnet := netip.MustParsePrefix("192.168.1.7/24")
	for _, c := range []struct {
		sender, host            string
		isAccepted, isPreferred bool
	}{
		{"192.168.1.1", "192.168.1.1", true, true},
		{"192.168.1.1", "192.168.1.2", true, true},
		{"192.168.1.2", "192.168.1.1", true, false},
		{"192.168.1.2", "192.168.1.2", true, false},
		{"192.168.1.2", "192.168.1.3", false, false},
		{"192.168.1.1", "192.168.2.1", false, false},
		{"192.168.2.1", "192.168.1.1", false, false},
		{"192.168.2.1", "192.168.2.1", false, false},
	} {
		_, isPreferred, err := home.parseSearchResponse(subnet, netip.MustParseAddr(c.sender), searchResponse("http://"+c.host+"/"))
		if (err == nil) != c.isAccepted || isPreferred != c.isPreferred {
			t.Errorf("%+v: preferred %v, error %v", c, isPreferred, err)
		}
	}
}

func TestUPnPMapsOnLegacyRouter(t *testing.T) {
	t.Parallel()
	c := newClient(t, UPnP, quirks{isLegacy: true})
	c.requestMapping()
	c.router.expectMappings(t, map[uint16]entry{5000: ours})
}

func TestUPnPPrefersStandardDeviceToEarlierLegacyOne(t *testing.T) {
	g := newFakeRouter(t, quirks{speaks: []string{UPnP}, dropsFirst: true}).gateway
	g.ssdpPort = newFakeRouter(t, quirks{speaks: []string{UPnP}, isLegacy: true}).gateway.ssdpGroup.Port()
	m, err := discoverUPnP(t.Context(), g)
	if err != nil || !strings.Contains(m.(*upnpMapper).kind, "schemas-upnp-org") {
		t.Errorf("found %+v, error %v", m, err)
	}
}

func TestMisbehavingHTTPServerCausesError(t *testing.T) {
	endless := func(prefix, repeated string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			conn, _, err := http.NewResponseController(w).Hijack()
			if err != nil {
				t.Error(err)
				return
			}
			defer conn.Close()
			_, _ = io.WriteString(conn, prefix+strings.Repeat(repeated, 2*maxResponse/len(repeated)))
		}
	}
	elsewhere := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("followed a redirect") }))
	defer elsewhere.Close()
	for name, test := range map[string]struct {
		handler  http.Handler
		expected string
	}{
		"long body":    {endless("HTTP/1.1 200 OK\r\n\r\n", "<a>"), "longer than 256 KiB"},
		"long headers": {endless("HTTP/1.1 200 OK\r\n", "A: b\r\n"), "longer than 256 KiB"},
		"redirect":     {http.RedirectHandler(elsewhere.URL, http.StatusFound), "HTTP status 302"},
	} {
		web := httptest.NewServer(test.handler)
		ssdp := serveUDP(t, func([]byte) []byte { return searchResponse(web.URL) })
		_, err := discoverUPnP(t.Context(), gateway{loopback, loopback, 0, ssdp.Port(), ssdp})
		if !strings.Contains(fmt.Sprint(err), test.expected) {
			t.Errorf("%s: got %v, expected %q", name, err, test.expected)
		}
		web.Close()
	}
}
