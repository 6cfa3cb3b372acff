package doctor

import (
	"fmt"
	"strings"

	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// A Status is the severity of a check's result.
type Status string

// The statuses. Warn and Fail always come with advice.
const (
	OK      Status = "ok"
	Warn    Status = "warn"
	Fail    Status = "fail"
	Unknown Status = "unknown" // the probe results are inconclusive
)

// A Check is one finding. docs/doctor.md lists the names and their results.
type Check struct {
	Name   string `json:"name"`
	Status Status `json:"status"`
	// Result is a machine-readable keyword, or empty if there is none.
	Result string `json:"result"`
	Detail string `json:"detail"`
	Advice string `json:"advice"`
}

// A Report holds every check, always in the same order.
type Report struct {
	Checks []Check `json:"checks"`
	// Usable reports whether the server accepted a handshake over at least one transport.
	Usable bool `json:"-"`
	// Summary describes the connectivity that the player can expect.
	Summary string `json:"-"`
}

// String formats the report as human-readable text.
func (r Report) String() string {
	var text strings.Builder
	advised := map[string]bool{"": true}
	for _, c := range r.Checks {
		fmt.Fprintf(&text, "%-8s%-20s%s\n", c.Status, c.Name, c.Detail)
		if !advised[c.Advice] {
			advised[c.Advice] = true
			fmt.Fprintf(&text, "%8s-> %s\n", "", strings.ReplaceAll(c.Advice, "\n", "\n           "))
		}
	}
	return text.String() + "\n" + r.Summary
}

func (e *diagnosis) buildReport() Report {
	s := e.selectUDPResults()
	named := func(name string, c Check) Check {
		c.Name = name
		return c
	}
	return Report{Usable: e.isUsable(), Summary: e.formatSummary(s), Checks: []Check{
		named("server-udp", e.checkUDP(s)),
		named("server-second-port", e.checkSecondPort(s)),
		named("server-tcp", e.checkStream(e.tcp, e.Server.Port)),
		named("server-tls", e.checkTLS()),
		named("mapping", s.checkMapping()),
		named("filtering", s.checkFiltering()),
		named("hairpin", s.checkHairpin()),
		named("port-mapping", e.checkPortMapping(s)),
		named("ipv6", e.checkIPv6()),
		named("firewall", e.checkFirewall(s)),
	}}
}

// selectUDPResults returns the results that the UDP checks use: those for IPv4, where NATs occur,
// unless the IPv6 handshake progressed further.
func (e *diagnosis) selectUDPResults() *familyResults {
	if len(e.ipv4.servers) == 0 || e.ipv6.rankProgress() > e.ipv4.rankProgress() {
		return &e.ipv6
	}
	return &e.ipv4
}

// rankProgress returns 2 for an established link, 1 for a rejection and 0 for no response.
func (c handshakeResult) rankProgress() int {
	if c.linked {
		return 2
	} else if _, refused := explainRejection(c.err); refused {
		return 1
	}
	return 0
}

func (e *diagnosis) isUsable() bool {
	return e.selectUDPResults().linked || e.tcp.linked || e.tls.linked
}

func (e *diagnosis) formatSummary(s *familyResults) string {
	switch {
	case !e.isUsable():
		for _, c := range []handshakeResult{s.handshakeResult, e.tcp, e.tls} {
			if rejection, refused := explainRejection(c.err); refused {
				return "You cannot play through this server: " + rejection.Detail + "."
			}
		}
		return "You cannot play through this server: it could not be reached."
	case !s.linked:
		return "You can play, but only through the relay over TCP, which adds delay."
	case s.serverAddr.Addr().Is6():
		return "You can play: directly with players who have IPv6, and through the relay with the rest."
	case !socket.IsPublic(s.observed.Addr()):
		return "You can play through this server. It sees a private address, so it shows little of your way to the Internet."
	case s.isEndpointIndependent() || s.hasWorkingPortMapping():
		return "You can play, and nearly always directly."
	case s.nat.Inconclusive || s.nat.Mapping == 0:
		return "You can play: directly where a punch works, and otherwise through the relay."
	default:
		return "You can play: directly with most players, and through the relay with some whose NAT is symmetric too."
	}
}

// isEndpointIndependent reports whether a socket has one external address for all destinations.
func (s *familyResults) isEndpointIndependent() bool {
	return !s.translated || s.nat.Mapping == wire.MappingEndpointIndependent
}

func newUnknownCheck(why string) Check { return Check{Status: Unknown, Detail: why} }

// The details of a check whose status is Unknown.
const (
	needsUDP        = "cannot tell without a UDP link to the server"
	needsSecondPort = "cannot tell without the server's second port"
	unfinished      = "the test did not finish in time"
)

// oneLine returns err's text with each run of white space collapsed, since it may quote untrusted
// input.
func oneLine(err error) string { return strings.Join(strings.Fields(err.Error()), " ") }
