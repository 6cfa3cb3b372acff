package rendezvous

import (
	"crypto/tls"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/internal/server/daemon"
)

// minProxiedClients is the number of clients at one private address that indicates a proxy rather
// than a developer's test clients.
const minProxiedClients = 5

// Warnings returns the server's warnings at now. It is a [daemon.Check].
func (s *Server) Warnings(now time.Time) []daemon.Warning {
	return slices.Concat(s.checkKey(now), s.checkHost(), s.checkGateway(), s.checkRelays(), s.checkCluster(), s.checkNodeCertificate(), s.checkOverload(now), s.startupWarnings)
}

func (s *Server) checkKey(now time.Time) []daemon.Warning {
	const remedy = "; make another with rendezvousd issue --renew, put it in its place and send SIGHUP"
	switch expires := s.Keys().Expires(); {
	case expires.IsZero():
	case !now.Before(expires):
		return []daemon.Warning{{Kind: "key_expired", Text: "the working key has expired, so no player can connect" + remedy, Fatal: true}}
	case expires.Sub(now) < daemon.ExpiryWarningPeriod:
		return []daemon.Warning{{Kind: "key_expiring", Text: "the working key expires at " + expires.Format(time.RFC3339) + remedy}}
	}
	return nil
}

func (s *Server) checkHost() []daemon.Warning {
	if !isPrivate(s.url.Host) {
		return nil
	}
	return []daemon.Warning{{Kind: "private_host", Text: "the URL holds the private address " + s.url.Host +
		", which players elsewhere cannot reach; give this machine's public name or address as --public-host"}}
}

// isPrivate reports whether host is a non-public IP address. It is false for a name, which players
// may resolve differently.
func isPrivate(host string) bool {
	addr, err := netip.ParseAddr(host)
	return err == nil && !socket.IsPublic(addr)
}

func (s *Server) checkCluster() (warnings []daemon.Warning) {
	if warning, isUnhealthy := storeWarnings[s.cluster.readHealth()]; isUnhealthy {
		warnings = append(warnings, warning)
	}
	if host := s.cluster.self.Host; isPrivate(host) && !isPrivate(s.url.Host) {
		warnings = append(warnings, daemon.Warning{Kind: "private_node_host", Text: "other nodes send players to this one at the private address " + host +
			", which players elsewhere cannot reach; give this machine's public name or address as --node-host"})
	}
	nodes := s.Nodes()
	for i := 1; i < len(nodes); i++ {
		if address := nodes[i].Address(); address == nodes[i-1].Address() {
			return append(warnings, daemon.Warning{Kind: "same_node_host", Text: "more than one node advertises the address " + address +
				", so players cannot be sent from one to another; give each a name or address of its own as --node-host"})
		}
	}
	return warnings
}

// checkNodeCertificate warns if a page on HTTPS can reach this node at the URL's host, but not when redirected to it.
func (s *Server) checkNodeCertificate() []daemon.Warning {
	host := s.cluster.self.Host
	if host == "" || s.getCertificate == nil {
		return nil
	}
	certificate, err := s.getCertificate(&tls.ClientHelloInfo{})
	if err != nil || certificate.Leaf == nil || certificate.Leaf.VerifyHostname(s.url.Host) != nil || certificate.Leaf.VerifyHostname(host) == nil {
		return nil
	}
	return []daemon.Warning{{Kind: "node_not_in_certificate", Text: "the TLS certificate does not cover " + host +
		", so browser games on HTTPS pages cannot join this node's sessions from another node; give a name that it covers as --node-host"}}
}

func (s *Server) checkGateway() []daemon.Warning {
	addr, clients := s.signaling.SharedAddress()
	if clients < minProxiedClients || socket.IsPublic(addr) || addr.IsLoopback() {
		return nil
	}
	return []daemon.Warning{{Kind: "gateway_address", Text: "all players seem to come from the private address " + addr.String() +
		"; if that is a proxy, such as Docker's, no game can go direct and all share one address's limits: use the host's network"}}
}

func (s *Server) checkRelays() (warnings []daemon.Warning) {
	for _, r := range s.Relays() {
		if !r.Usable && r.Address != BuiltIn { // the built-in relay has quota and memory warnings instead
			warnings = append(warnings, daemon.Warning{
				Kind: "relay_down", Text: fmt.Sprintf("the relay %s takes no players (%s); see its log, and check its port and secret", r.Address, r.State), Logged: true,
			})
		}
	}
	return warnings
}

func newSecondPortWarning(err error) daemon.Warning {
	return daemon.Warning{Kind: "no_second_port", Text: fmt.Sprintf(
		"no second UDP port, so players will know less about their NATs; free the port after --listen and restart (%v)", err)}
}
