package doctor

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/punchthrough-net/punchthrough/internal/client/portmap"
	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

const manualForwardingAdvice = "forward a UDP port to this machine and give it as --port"

func (s *familyResults) checkMapping() Check {
	seen := s.observed.Addr()
	symmetric := func(result, how string) Check {
		c := Check{Status: Warn, Result: result, Detail: fmt.Sprintf("a symmetric NAT at %v takes %s for each destination", seen, how),
			Advice: "Some games will be relayed. To avoid that, enable UPnP or NAT-PMP on the router, or " + manualForwardingAdvice + "."}
		if s.hasWorkingPortMapping() {
			c.Advice = "Keep port mapping on: it lets players past this NAT."
		}
		return c
	}
	switch {
	case !s.linked:
		return newUnknownCheck(needsUDP)
	case !s.translated:
		return Check{Status: OK, Result: "none", Detail: fmt.Sprintf("no NAT on the way to the server, which sees %v", seen)}
	case s.nat.Mapping == 0:
		return newUnknownCheck(unfinished)
	case s.nat.Inconclusive:
		return newUnknownCheck(fmt.Sprintf("a NAT at %v changes ports; whether for each destination, only the server's second port can tell", seen))
	case s.nat.Mapping == wire.MappingEndpointIndependent:
		return Check{Status: OK, Result: "endpoint-independent", Detail: fmt.Sprintf("a NAT at %v keeps one port for all destinations", seen)}
	case s.nat.Mapping == wire.MappingSequential:
		return symmetric("sequential", "the next port")
	default:
		return symmetric("random", "a random port")
	}
}

// isFiltered reports whether an unsolicited packet with the given outcome was dropped on the client's
// side. That follows only if responses from the server's second port do arrive.
func (s *familyResults) isFiltered(unsolicited outcome) bool {
	return unsolicited == dropped && s.secondPortOutcome == arrived
}

func (s *familyResults) checkFiltering() Check {
	switch {
	case !s.linked:
		return newUnknownCheck(needsUDP)
	case s.unsolicited == arrived:
		return Check{Status: OK, Result: "open-or-by-address", Detail: "packets come in from a port that was never sent to"}
	case s.isFiltered(s.unsolicited):
		return Check{Status: OK, Result: "by-address-and-port", Detail: "only replies come in, which is usual; punching gets past it"}
	case s.secondPortOutcome == dropped:
		return newUnknownCheck(needsSecondPort)
	default:
		return newUnknownCheck(unfinished)
	}
}

func (s *familyResults) checkHairpin() Check {
	switch {
	case !s.linked:
		return newUnknownCheck(needsUDP)
	case !s.translated:
		return Check{Status: OK, Result: "yes", Detail: "no NAT stands between this machine and the address that the server sees"}
	case !s.behindPublicNAT():
		return newUnknownCheck("the server sees a private address")
	case s.hairpin == arrived:
		return Check{Status: OK, Result: "yes", Detail: "players behind this NAT reach each other at its outside address"}
	case s.hairpin == dropped:
		return Check{Status: OK, Result: "no", Detail: "packets to the NAT's outside address do not come back; players here meet over the LAN or the relay"}
	default:
		return newUnknownCheck(unfinished)
	}
}

// hasWorkingPortMapping reports whether the router maps ports on the server-reflexive address, and no
// probe has found a mapped port filtered.
func (s *familyResults) hasWorkingPortMapping() bool {
	return s.mapsReflexiveAddress() && !s.isFiltered(s.mappedUnsolicited)
}

func (s *familyResults) mapsReflexiveAddress() bool {
	return slices.ContainsFunc(s.mappings, func(m portmap.Mapping) bool { return m.External.Addr() == s.observed.Addr() })
}

func (e *diagnosis) checkPortMapping(s *familyResults) Check {
	switch {
	case !s.linked:
		return newUnknownCheck(needsUDP)
	case !s.translated:
		return Check{Status: OK, Result: "not-needed", Detail: "no NAT on the way to the server, so no router was asked"}
	case e.Router == nil:
		return newUnknownCheck("port mapping is off, so the router was not asked")
	case !s.routerAsked:
		return newUnknownCheck("the server sees no public IPv4 address, so the router was not asked")
	case len(s.mappings) == 0:
		return s.explainMissingPortMapping()
	}
	var protocols []string
	for _, mapping := range s.mappings {
		protocols = append(protocols, mapping.Protocol)
	}
	c := Check{Status: OK, Result: "granted", Detail: "the router maps ports by " + strings.Join(protocols, ", ")}
	if !s.mapsReflexiveAddress() {
		c.Status, c.Result = Warn, "behind-another-nat"
		c.Detail += fmt.Sprintf(", but on %v, while the server sees %v", s.mappings[0].External.Addr(), s.observed.Addr())
		c.Advice = "If the outer NAT is your own modem, put it in bridge mode; if it is your provider's, ask for a public address."
	}
	if s.mappingErr != nil {
		c.Status, c.Detail = Warn, c.Detail+"; could not "+oneLine(s.mappingErr)
		c.Advice = strings.TrimSpace(c.Advice + " If that test mapping stays in the router's list, delete it there.")
	}
	return c
}

func (s *familyResults) explainMissingPortMapping() Check {
	c := Check{Status: Warn, Result: "unavailable", Detail: oneLine(s.mappingErr)}
	switch {
	case s.isEndpointIndependent():
		c.Status, c.Detail = OK, "not needed behind this NAT; "+c.Detail
	case errors.Is(s.mappingErr, portmap.ErrNoRouter):
		c.Advice = "The NAT is not a home router. Ask whoever runs the network for a public address, or for IPv6."
	default:
		c.Advice = "Enable UPnP or NAT-PMP in the router's settings, or " + manualForwardingAdvice + "."
	}
	return c
}

func (e *diagnosis) checkIPv6() Check {
	s := &e.ipv6
	switch {
	case s.linked:
		return Check{Status: OK, Result: "yes", Detail: fmt.Sprintf("the server sees %v", s.observed.Addr())}
	case s.rankProgress() > 0:
		return Check{Status: OK, Result: "yes", Detail: "a server answers over IPv6"}
	case len(e.ipv4.servers) > 0 && e.ipv4.servers[0].Addr().IsLoopback():
		return newUnknownCheck("the server is on this machine")
	case e.localPrefixesErr != nil:
		return newUnknownCheck(oneLine(e.localPrefixesErr))
	case !slices.ContainsFunc(e.localPrefixes, func(local netip.Prefix) bool { return local.Addr().Is6() && socket.IsPublic(local.Addr()) }):
		return e.ipv4.explainMissingIPv6()
	case len(s.servers) == 0:
		return newUnknownCheck("this machine has an IPv6 address, but the server has none to test it against")
	case !e.ipv4.linked:
		return newUnknownCheck(needsUDP)
	default:
		return Check{Status: Warn, Result: "unreachable", Detail: "both ends have IPv6 addresses, but the server answers only over IPv4",
			Advice: fmt.Sprintf("If other sites work over IPv6, ask the operator to open UDP port %d for it; if not, check the router.", e.Server.Port)}
	}
}

// explainMissingIPv6 warns only if s, the results for IPv4, show a NAT that IPv6 would bypass.
func (s *familyResults) explainMissingIPv6() Check {
	c := Check{Status: OK, Result: "no", Detail: "this machine has no public IPv6 address"}
	if s.checkMapping().Status == Warn && !s.hasWorkingPortMapping() {
		c.Status = Warn
		c.Advice = "Enable IPv6 on the router if your provider offers it: players who both have it meet with no NAT in the way."
	}
	return c
}
