package doctor

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/client/signaling"
	"github.com/punchthrough-net/punchthrough/internal/protocol/link"
)

const reachable, unreachable = "reachable", "unreachable"

// explainRejection returns the check that explains err, and true, if err is a server's rejection of the
// handshake.
func explainRejection(err error) (c Check, refused bool) {
	c.Status = Fail
	switch mismatch, isMismatch := errors.AsType[*link.VersionError](err); {
	case errors.Is(err, signaling.ErrExpiredKey):
		c.Result, c.Detail = "expired-key", err.Error()
		c.Advice = "Check this machine's clock. If that is right, the server's operator must issue a new working key."
	case errors.Is(err, signaling.ErrWrongKey):
		c.Result, c.Detail = "wrong-key", err.Error()
		c.Advice = "Get the current URL from the server's operator."
	case errors.Is(err, signaling.ErrFull):
		c.Result, c.Detail = "full", "the server is full, or has reached its limit for your address"
		c.Advice = "Try again later. If many players share your address, ask the operator to raise --max-per-ip."
	case errors.Is(err, signaling.ErrBusy):
		c.Result, c.Detail = "busy", err.Error()
		c.Advice = "Try again in a minute. The server answers, so your network is not at fault."
	case isMismatch:
		c.Result = "wrong-version"
		c.Detail = fmt.Sprintf("this program speaks protocol version %v and the server %v", mismatch.Ours, mismatch.Theirs)
		c.Advice = "Ask the operator to update the server."
		if mismatch.Ours.Max < mismatch.Theirs.Max {
			c.Advice = "Update this program."
		}
	default:
		return Check{}, false
	}
	return c, true
}

// checkHandshake evaluates c, the handshake with address. The caller adds the advice for an
// unreachable server.
func checkHandshake(c handshakeResult, address string) Check {
	if rejection, refused := explainRejection(c.err); refused {
		return rejection
	}
	switch {
	case c.linked:
		return Check{Status: OK, Result: reachable, Detail: fmt.Sprintf("%s answers in %d ms", address, c.rtt.Round(time.Millisecond).Milliseconds())}
	case errors.Is(c.err, context.DeadlineExceeded):
		return Check{Status: Fail, Result: unreachable, Detail: "no answer from " + address}
	default:
		return Check{Status: Fail, Result: unreachable, Detail: oneLine(c.err)}
	}
}

func (e *diagnosis) checkUDP(s *familyResults) Check {
	if len(s.servers) == 0 {
		c := Check{Status: Fail, Result: "unresolved", Detail: "no address found for " + e.Server.Host}
		if e.lookupErr != nil {
			c.Detail += ": " + oneLine(e.lookupErr)
		}
		c.Advice = "Check the name in the URL, and this machine's connection and DNS settings."
		return c
	}
	c := checkHandshake(s.handshakeResult, e.formatAddress(e.Server.Port))
	switch {
	case c.Result != unreachable:
	case isForbidden(s.err):
		c.Advice = "This machine refuses to send UDP; see the firewall check."
	case e.tcp.rankProgress() > 0 || e.tls.rankProgress() > 0:
		c.Advice = fmt.Sprintf("The server is up, so something blocks UDP. Ask this network's administrator to allow it, "+
			"or the server's operator to open UDP port %d.", e.Server.Port)
	default:
		c.Advice = fmt.Sprintf("Check the URL and your connection, and that the server is running with UDP port %d open.", e.Server.Port)
	}
	return c
}

func (e *diagnosis) checkSecondPort(s *familyResults) Check {
	const why = " Games work without it, but it helps to tell NATs apart."
	switch {
	case !s.linked:
		return newUnknownCheck(needsUDP)
	case s.secondPort == 0:
		return Check{Status: Warn, Result: "not-offered", Detail: "the server has no second UDP port",
			Advice: "Ask the operator to free the UDP port above the server's own, and to restart it." + why}
	case s.secondPortOutcome == arrived:
		return Check{Status: OK, Result: reachable, Detail: e.formatAddress(s.secondPort) + " answers"}
	case s.secondPortOutcome == dropped:
		return Check{Status: Warn, Result: unreachable, Detail: "no answer from " + e.formatAddress(s.secondPort),
			Advice: fmt.Sprintf("Ask the operator to open UDP port %d, unless it is this network that blocks it.", s.secondPort) + why}
	default:
		return newUnknownCheck(unfinished)
	}
}

func (e *diagnosis) checkTLS() Check {
	if e.Server.TLSPort != 0 {
		return e.checkStream(e.tls, e.Server.TLSPort)
	}
	c := Check{Status: Unknown, Result: "not-offered", Detail: "the URL names no TLS port"}
	if e.selectUDPResults().rankProgress() == 0 && e.tcp.rankProgress() == 0 {
		c.Advice = "If this network allows only port 443, ask the operator for a URL from a server run with --tls-listen :443."
	}
	return c
}

func (e *diagnosis) checkStream(stream handshakeResult, port uint16) Check {
	c := checkHandshake(stream, e.formatAddress(port))
	if c.Result == unreachable {
		c.Advice = fmt.Sprintf("Ask the operator whether TCP port %d is open. If this network needs a proxy, check --proxy.", port)
	}
	if c.Status == Fail && e.isUsable() {
		c.Status = Warn
		c.Advice += " You can play without this port."
	}
	return c
}
