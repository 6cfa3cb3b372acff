package rendezvous

import (
	"net"
	"net/http"
	"net/netip"
	"testing"
)

func FuzzForwardedFor(f *testing.F) {
	f.Add("198.51.100.7, 10.0.0.2")
	f.Add("[fe80::1%eth0]:80")
	f.Fuzz(func(t *testing.T, clientText string) {
		proxy := forwardedConn{remote: &net.TCPAddr{IP: net.IPv4(10, 0, 0, 1), Port: 5000}}
		proxies := []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}
		readClient := func(field string) netip.Addr {
			return parseRemoteAddr(applyForwardedFor(proxy, http.Header{"X-Forwarded-For": {field}}, proxies).RemoteAddr().String())
		}
		if client := readClient(clientText); !client.IsValid() {
			t.Errorf("%q gives no address", clientText)
		}
		if client := readClient(clientText + ", 203.0.113.9"); client.String() != "203.0.113.9" {
			t.Errorf("%q replaces the address that the proxy appended with %v", clientText, client)
		}
	})
}
