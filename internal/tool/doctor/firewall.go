package doctor

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
)

// suggestedPort is used in firewall rules if Config.Port is 0. It is above Linux's ephemeral range, so
// it is unlikely to be in use.
const suggestedPort = 61478

type direction bool

const inbound, outbound direction = false, true

// isForbidden reports whether err means that a local policy rejected a send.
func isForbidden(err error) bool {
	const wsaeacces = syscall.Errno(10013) // Winsock's EACCES, which os.ErrPermission does not match
	return errors.Is(err, os.ErrPermission) || errors.Is(err, wsaeacces)
}

func (e *diagnosis) checkFirewall(s *familyResults) Check {
	blocksInbound := func(evidence, other string) Check {
		return Check{Status: Warn, Result: "blocks-inbound", Detail: evidence,
			Advice: "The likely cause is this machine's firewall, or else " + other + ". " + e.formatFirewallRule(inbound)}
	}
	switch {
	case isForbidden(s.err):
		return Check{Status: Fail, Result: "blocks-outbound", Detail: "this machine refuses to send: " + oneLine(s.err), Advice: e.formatFirewallRule(outbound)}
	case isForbidden(s.sampleErr):
		return Check{Status: Warn, Result: "blocks-outbound", Detail: "this machine refuses some sends: " + oneLine(s.sampleErr), Advice: e.formatFirewallRule(outbound)}
	case !s.linked:
		return newUnknownCheck(needsUDP)
	case s.serverAddr.Addr().IsLoopback():
		return newUnknownCheck("the server is on this machine, and firewalls let such packets pass")
	case s.unsolicited == arrived || s.mappedUnsolicited == arrived:
		return Check{Status: OK, Result: "open", Detail: "packets that were not asked for reach this program"}
	case s.isFiltered(s.mappedUnsolicited):
		return blocksInbound("the router forwards a port, yet only replies come in by it", "a rule in the router")
	case !s.isFiltered(s.unsolicited):
		return newUnknownCheck(s.checkFiltering().Detail)
	case s.translated || s.serverAddr.Addr().Is6(): // home routers filter IPv6 without translating it
		return newUnknownCheck("the router may be what stops packets that were not asked for, which hides this machine's firewall")
	default:
		return blocksInbound("there is no NAT, yet only replies come in", "one in the network, such as a cloud's security group")
	}
}

// formatFirewallRule returns instructions for allowing this program's UDP traffic in direction d, and
// no other traffic.
func (e *diagnosis) formatFirewallRule(d direction) string {
	port := cmp.Or(e.Port, suggestedPort)
	switch {
	case e.OS == "windows":
		return fmt.Sprintf("In PowerShell, as administrator, allow this program; a rule that blocks it would still win, so delete any:\n"+
			"  New-NetFirewallRule -DisplayName punch -Direction %s -Protocol UDP -Action Allow -Program %s",
			map[direction]string{inbound: "Inbound", outbound: "Outbound"}[d], quotePowerShell(e.Program))
	case e.OS == "darwin" && d == inbound:
		return fmt.Sprintf("Allow this program:\n  sudo %[1]s --add %[2]s\n  sudo %[1]s --unblockapp %[2]s",
			"/usr/libexec/ApplicationFirewall/socketfilterfw", quoteShell(e.Program))
	case e.OS == "linux" && d == inbound:
		return fmt.Sprintf("Linux's rules go by port, so run this program with --port %[1]d and allow that with the firewall you have:\n"+
			"  sudo ufw allow %[1]d/udp\n"+
			"  sudo firewall-cmd --permanent --add-port=%[1]d/udp && sudo firewall-cmd --reload\n"+
			"  sudo nft insert rule inet filter input udp dport %[1]d accept", port)
	case e.OS == "linux":
		return fmt.Sprintf("Linux's rules go by port, so run this program with --port %[1]d and allow that with the firewall you have:\n"+
			"  sudo ufw allow out proto udp from any port %[1]d\n"+
			"  sudo nft insert rule inet filter output udp sport %[1]d accept", port)
	default: // macOS's built-in firewall does not filter outbound traffic
		return "In the firewall, VPN or security program that filters this machine's traffic, allow UDP for " + quoteShell(e.Program) + "."
	}
}

func quoteShell(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }

// quotePowerShell quotes text as a literal string. It doubles typographic quotes too, which PowerShell
// treats as straight ones.
func quotePowerShell(text string) string {
	return "'" + strings.NewReplacer("'", "''", "‘", "‘‘", "’", "’’", "‚", "‚‚", "‛", "‛‛").Replace(text) + "'"
}
