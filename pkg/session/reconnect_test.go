package session_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/pkg/natsim"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/punchtest"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

// expectConnectivityEvents drains p, and compares the names of its Reconnecting, Reconnected and Ended events with expected.
func expectConnectivityEvents(t *testing.T, p *player, expected string) {
	t.Helper()
	var names []string
	for _, event := range p.drainEvents() {
		switch event.(type) {
		case session.Reconnecting, session.Reconnected, session.Ended:
			names = append(names, strings.TrimPrefix(fmt.Sprintf("%T", event), "session."))
		}
	}
	if actual := strings.Join(names, " "); actual != expected {
		t.Fatalf("member %d got events %q and error %v; expected %q", p.Me(), actual, p.Err(), expected)
	}
}

func TestOfflineMemberEndsAfterReconnectTimeout(t *testing.T) {
	cases := map[string]struct {
		index   int
		options session.Options
		timeout time.Duration
	}{
		"host":             {0, session.Options{}, 2 * time.Minute},
		"member":           {2, session.Options{}, 2 * time.Minute},
		"mesh":             {1, session.Options{Mesh: true, ReconnectTimeout: 20 * time.Second}, 20 * time.Second},
		"long SeatHold":    {2, session.Options{SeatHold: 3 * time.Minute}, 3 * time.Minute},
		"long HostTimeout": {0, session.Options{HostTimeout: time.Hour, ReconnectTimeout: 10 * time.Second}, 10 * time.Second},
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			punchtest.Run(t, func(t *testing.T, w *punchtest.World) {
				offline := newTestGroup(t, w, 3, c.options)[c.index]
				offline.blockTraffic()
				start := time.Now()
				waitForEvent[session.Reconnecting](offline)
				if elapsed := time.Since(start); elapsed > 10*time.Second {
					t.Errorf("Reconnecting came after %v", elapsed)
				}
				time.Sleep(c.timeout - time.Second)
				expectConnectivityEvents(t, offline, "")
				time.Sleep(2 * time.Second)
				expectConnectivityEvents(t, offline, "Ended")
				expectError(t, offline.SendToAll(nil, punch.Reliable), session.ErrReconnectTimeout, c.timeout.String())
			})
		})
	}
}

func TestEachOutageEmitsReconnectingAndReconnected(t *testing.T) {
	punchtest.Run(t, func(t *testing.T, w *punchtest.World) {
		players := newTestGroup(t, w, 3, session.Options{SeatHold: time.Minute, ReconnectTimeout: 50 * time.Second})
		for _, outage := range []time.Duration{8 * time.Second, 40 * time.Second, 40 * time.Second} {
			restore := players[0].blockTraffic()
			time.Sleep(outage)
			expectConnectivityEvents(t, players[0], "Reconnecting")
			restore()
			time.Sleep(6 * time.Second)
			expectConnectivityEvents(t, players[0], "Reconnected")
			expectConnectivityEvents(t, players[1], "")
		}
	})
}

func TestNetworkChangeWhileOfflineIsNotReconnected(t *testing.T) {
	punchtest.Run(t, func(t *testing.T, w *punchtest.World) {
		offline := newTestGroup(t, w, 2, session.Options{})[1]
		offline.blockTraffic()
		waitForEvent[session.Reconnecting](offline)
		site := w.Site(natsim.NAT{Kind: natsim.PortRestricted})
		site.BlockUDP(true)
		site.FirewallOutbound()
		offline.machine.MoveTo(site)
		time.Sleep(10 * time.Second)
		expectConnectivityEvents(t, offline, "")
	})
}

func TestServerOutageEndsNoGame(t *testing.T) {
	for _, hostTimeout := range []time.Duration{0, time.Minute} {
		punchtest.Run(t, func(t *testing.T, w *punchtest.World) {
			options := session.Options{ReconnectTimeout: 5 * time.Second, HostTimeout: hostTimeout}
			players := newTestGroup(t, w, 3, options)
			loneHost := newTestGroup(t, w, 1, options)[0]
			w.Server.Close()
			time.Sleep(3 * time.Minute)
			w.Server.Restart()
			time.Sleep(40 * time.Second)
			for _, p := range players {
				expectConnectivityEvents(t, p, "")
			}
			expectConnectivityEvents(t, loneHost, "Reconnecting Reconnected")
			newTestPlayer(t, w, punch.Config{}).mustJoin(loneHost.Code(), session.Options{})
		})
	}
}

func TestHostCutOffWithMinorityIsWarnedAndPlaysOn(t *testing.T) {
	punchtest.Run(t, func(t *testing.T, w *punchtest.World) {
		players := newTestGroup(t, w, 4, session.Options{ReconnectTimeout: 5 * time.Second})
		for _, p := range players[:2] {
			for _, site := range []*natsim.Site{w.ServerSite, players[2].machine.Site(), players[3].machine.Site()} {
				w.Partition(p.machine.Site(), site)
			}
		}
		time.Sleep(time.Minute)
		expectConnectivityEvents(t, players[0], "Reconnecting")
	})
}

func TestReconnectTimeoutBelowOneMillisecondIsInvalid(t *testing.T) {
	punchtest.Run(t, func(t *testing.T, w *punchtest.World) {
		for _, timeout := range []time.Duration{-time.Second, 30} {
			_, err := newTestPlayer(t, w, punch.Config{}).client.Host(t.Context(), session.Options{ReconnectTimeout: timeout})
			expectError(t, err, session.ErrInvalid, "ReconnectTimeout")
		}
	})
}
