//go:build linux

package natlab

import (
	"fmt"
	"time"
)

// Throttle limits the site's uplink to rate bits a second, including IP headers. The kernel queues
// packets for up to buffer, and drops the rest.
func (s *Site) Throttle(rate int, buffer time.Duration) {
	s.lab.t.Helper()
	const twoPackets = "3000"
	s.Routers[0].Run("tc", "qdisc", "replace", "dev", "wan", "root", "tbf",
		"rate", fmt.Sprint(rate, "bit"), "burst", twoPackets, "latency", fmt.Sprint(buffer.Microseconds(), "us"))
}

// DropInbound drops the packets that arrive at the site and match an nftables expression, until restore is called.
func (s *Site) DropInbound(format string, args ...any) (restore func()) {
	s.lab.t.Helper()
	s.Router.NFT("add table inet degrade\nadd chain inet degrade inbound { type filter hook prerouting priority raw; }\n"+
		`add rule inet degrade inbound iifname "wan" %s drop`, fmt.Sprintf(format, args...))
	return func() { s.Router.NFT("delete table inet degrade") }
}
