package portmap

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// A fakeGateway supports one protocol on fake time, and logs each event.
type fakeGateway struct {
	start time.Time

	mu       sync.Mutex
	gateway  gateway
	addr     netip.Addr
	lifetime time.Duration
	absent   bool // refuses every call
	hangs    map[string]bool
	boots    int // a restart invalidates what was discovered
	log      []string
}

type fakeMapper struct {
	*fakeGateway
	boot int
}

func (w *fakeGateway) updateLocked(change func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change()
}

func (w *fakeGateway) logEvent(what string) {
	w.updateLocked(func() { w.log = append(w.log, fmt.Sprint(time.Since(w.start), " ", what)) })
}

func (m fakeMapper) simulateCall(ctx context.Context, what string) (err error) {
	m.logEvent(what)
	var hangs bool
	m.updateLocked(func() {
		hangs = m.hangs[what]
		if m.absent || m.boot != m.boots {
			err = errNoResponse
		}
	})
	if hangs {
		<-ctx.Done()
		return ctx.Err()
	}
	return err
}

func (m fakeMapper) requestMapping(ctx context.Context, c mappingRequest) (l lease, err error) {
	m.updateLocked(func() { l = lease{netip.AddrPortFrom(m.addr, c.suggestedExternal.Port()), m.lifetime} })
	return l, m.simulateCall(ctx, "request")
}

func (m fakeMapper) releaseMapping(ctx context.Context, _ mappingRequest) error {
	return m.simulateCall(ctx, "release")
}

func (w *fakeGateway) newDiscoverer() discoverer {
	return discoverer{
		findGateway: func() (g gateway, err error) {
			w.updateLocked(func() { g = w.gateway })
			if g == (gateway{}) {
				err = ErrNoRouter
			}
			return g, err
		},
		protocols: []protocol{{PCP, func(ctx context.Context, _ gateway) (mapper, error) {
			m := fakeMapper{fakeGateway: w}
			w.updateLocked(func() { m.boot = w.boots })
			return m, m.simulateCall(ctx, "discover")
		}}},
	}
}

func TestMappingMaintenanceSchedule(t *testing.T) {
	const (
		mapped = " is {203.0.113.7:5000 PCP}"
		lost   = " is {invalid AddrPort }"
	)
	type changes = map[time.Duration]func(*fakeGateway)
	mapsAtOnce := []string{"0s discover", "0s request", "0s" + mapped}
	for name, test := range map[string]struct {
		changes  changes
		lasts    time.Duration
		expected []string
	}{
		"renews each minute": {nil, 150 * time.Second, append(mapsAtOnce,
			"1m0s request", "2m0s request", "2m30s release", "2m30s returned")},
		"renews a short lease at half time": {changes{0: func(w *fakeGateway) { w.lifetime = 30 * time.Second }}, 35 * time.Second, append(mapsAtOnce,
			"15s request", "30s request", "35s release", "35s returned")},
		"reports a new external address": {changes{time.Second: func(w *fakeGateway) { w.addr = w.addr.Next() }}, 61 * time.Second, append(mapsAtOnce,
			"1m0s request", "1m0s is {203.0.113.8:5000 PCP}", "1m1s release", "1m1s returned")},
		"finds a restarted router without a word": {changes{time.Second: func(w *fakeGateway) { w.boots++ }}, 61 * time.Second, append(mapsAtOnce,
			"1m0s request", "1m0s release", "1m0s discover", "1m0s request", "1m1s release", "1m1s returned")},
		"reports a loss and its repair": {
			changes{time.Second: func(w *fakeGateway) { w.absent = true }, 70 * time.Second: func(w *fakeGateway) { w.absent = false }},
			80 * time.Second, append(mapsAtOnce,
				"1m0s request", "1m0s release", "1m0s discover", "1m0s"+lost,
				"1m15s discover", "1m15s request", "1m15s"+mapped, "1m20s release", "1m20s returned")},
		"asks ever more rarely": {changes{0: func(w *fakeGateway) { w.absent = true }}, 2 * time.Hour, []string{
			"0s discover", "15s discover", "45s discover", "1m45s discover", "3m45s discover", "7m45s discover",
			"15m45s discover", "31m45s discover", "1h1m45s discover", "1h31m45s discover", "2h0m0s returned"}},
		"follows the gateway, and leaves the old one be": {
			changes{time.Second: func(w *fakeGateway) { w.gateway = gateway{} }, 25 * time.Second: func(w *fakeGateway) { w.gateway.addr = loopback }},
			31 * time.Second, append(mapsAtOnce,
				"10s"+lost, "30s discover", "30s request", "30s"+mapped, "31s release", "31s returned")},
		"takes no useless address": {changes{0: func(w *fakeGateway) { w.addr = netip.IPv4Unspecified() }}, time.Second, []string{
			"0s discover", "0s request", "0s release", "1s returned"}},
		"ends at once during discovery": {changes{0: func(w *fakeGateway) { w.hangs["discover"] = true }}, time.Second, []string{
			"0s discover", "1s returned"}},
		"undoes a request that the end interrupts": {changes{0: func(w *fakeGateway) { w.hangs["request"] = true }}, time.Second, []string{
			"0s discover", "0s request", "1s release", "1s returned"}},
		"gives a removal half a second": {changes{0: func(w *fakeGateway) { w.hangs["release"] = true }}, time.Second, append(mapsAtOnce,
			"1s release", "1.5s returned")},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				w := &fakeGateway{start: time.Now(), gateway: home, addr: outside, lifetime: leaseTime, hangs: map[string]bool{}}
				for at, change := range test.changes {
					time.AfterFunc(at, func() { w.updateLocked(func() { change(w) }) })
				}
				synctest.Wait()
				ctx, cancel := context.WithTimeout(t.Context(), test.lasts)
				defer cancel()
				newMaintainer(w.newDiscoverer(), 5000, nil, func(m Mapping) { w.logEvent(fmt.Sprint("is ", m)) }).runUntilDone(ctx)
				w.logEvent("returned")
				if !slices.Equal(w.log, test.expected) {
					t.Errorf("\n  actual %q\nexpected %q", w.log, test.expected)
				}
			})
		})
	}
}
