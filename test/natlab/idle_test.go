//go:build lab && linux

package natlab

import (
	"fmt"
	"testing"
	"time"
)

func TestIdleHost(t *testing.T) {
	lab := New(t)
	server := lab.Server()
	server.Machine.Firewall("udp dport 3478")
	hosts := map[NAT]*Host{}
	for _, nat := range []NAT{PortRestricted, Random} {
		home := lab.Site(nat)
		home.Router.SetMappingTimeout(20 * time.Second)
		hosts[nat] = server.Host(home.Machine())
	}
	// The hosts are idle while this test waits for the sequential tests.
	idle := time.After(2 * time.Minute)
	t.Parallel()
	<-idle

	for nat, host := range hosts {
		match := host.Join(lab.Site(Restricted).Machine())
		recordTime(t, fmt.Sprint("first echo, ", nat), match.FirstEcho(), worstEchoTarget)
		recordTime(t, fmt.Sprint("direct, ", nat), match.Since(match.ExpectPath(Direct)), easyTarget)
	}
}
