//go:build lab && linux

package natlab

import (
	"fmt"
	"net/netip"
	"strconv"
	"strings"
	"testing"
	"time"
)

func TestPortQuota(t *testing.T) {
	t.Parallel()
	const quota, flowCount = 240, 20
	// The first NAT of each case has the quota.
	cases := []struct {
		limited, other NAT
		isHost         bool
	}{
		{Random, PortRestricted, true}, {Random, Leaky, false}, {Sequential, Sequential, true}, {Random, Random, true}, {Random, Random, false},
	}
	var names []string
	for _, c := range cases {
		names = append(names, fmt.Sprintf("%s_%s_host=%v", c.limited, c.other, c.isHost))
	}
	runAll(t, len(cases), names, func(t *testing.T, i int) {
		lab, c := New(t), cases[i]
		server, limited, remote := lab.Server(), lab.Site(c.limited), lab.Site(Public).Machine()
		server.Machine.Firewall("udp dport 3478")
		limited.Router.Rule("forward", `oifname "wan" ct state new ct count over %d drop`, quota)
		echoAddr := netip.AddrPortFrom(remote.IPv4, 7)
		remote.Echo(echoAddr)
		host, joiner, otherProgram := limited.Machine(), lab.Site(c.other).Machine(), limited.Machine()
		if !c.isHost {
			host, joiner = joiner, host
		}
		match := server.Host(host).Join(joiner)

		failureCount, peakCount := 0, 0
		for range flowCount {
			flow := newBareSocket(t, otherProgram, 0)
			flow.sendPacket(echoAddr, 1)
			time.Sleep(time.Second)
			if _, arrived := flow.receivePacket(dropTimeout); !arrived {
				failureCount++
			}
			count, err := strconv.Atoi(strings.TrimSpace(limited.Router.Run("conntrack", "--count")))
			must(t, err)
			peakCount = max(peakCount, count)
		}
		recordResult(t, fmt.Sprintf("other program's flows failed, of %d", flowCount), fmt.Sprint(failureCount), "0", failureCount == 0)
		recordResult(t, "mappings, peak", fmt.Sprint(peakCount), fmt.Sprint("< ", quota), peakCount < quota)
		if failureCount > 0 {
			t.Errorf("%d of the other program's %d flows failed", failureCount, flowCount)
		}
		if c.other != Random && match.WaitForPath(0, Direct) { // a birthday search can fail
			expectDirect(t, match, searchTarget)
		} else if c.limited == Sequential {
			t.Error("port prediction between sequential NATs found no direct path")
		}
	})
}
