package session_test

import (
	"cmp"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/testing/testenv"
	"github.com/punchthrough-net/punchthrough/internal/testing/testnet"
	"github.com/punchthrough-net/punchthrough/pkg/natsim"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

func (g *geography) newPlayerIn(region int) (*player, *location) {
	machine, home := g.addHome(region)
	return g.newPlayerOn(machine, punch.NewIdentity()), home
}

func (p *player) listAll(query session.Query) (listings []session.Listing) {
	for {
		query.Offset = uint32(len(listings))
		page := mustGet(p.client.List(p.t.Context(), query))
		listings = append(listings, page.Sessions...)
		if len(listings) >= page.Total {
			return listings
		}
	}
}

func isWithin30Percent(estimate, actual time.Duration) bool {
	return (estimate - actual).Abs() <= actual*3/10
}

func TestPingIsWithin30PercentForNinePairsInTen(t *testing.T) {
	testnet.Run(t, 1, func(w *testnet.World) {
		g := startGeography(w)
		var players []*player
		homes := map[string]*location{}
		for i := range testenv.SizeForRace(200, 60) {
			p, home := g.newPlayerIn(i % len(regions))
			homes[p.mustHost(session.Options{Public: true}).Code()] = home
			players = append(players, p)
		}
		time.Sleep(2 * time.Second)
		lists := make([][]session.Listing, len(players))
		var searches sync.WaitGroup
		for i, p := range players {
			searches.Go(func() { lists[i] = p.listAll(session.Query{}) })
		}
		searches.Wait()

		accurateCounts, pairCounts := map[bool]int{}, map[bool]int{} // by whether the pair is in one region
		for i, p := range players {
			for _, listing := range lists[i] {
				own, other := homes[p.Code()], homes[listing.Code]
				if own == other {
					continue
				}
				pairCounts[own.region == other.region]++
				if isWithin30Percent(listing.Ping, g.findRTT(own, other)) {
					accurateCounts[own.region == other.region]++
				}
			}
		}
		share := float64(accurateCounts[true]+accurateCounts[false]) / float64(len(players)*(len(players)-1))
		w.T.Logf("within 30%%: %.1f%% of all pairs; %d of %d within a region, %d of %d between regions",
			100*share, accurateCounts[true], pairCounts[true], accurateCounts[false], pairCounts[false])
		if share < 0.9 {
			w.T.Error("expected at least 90%")
		}

		// findRTT must describe what a game gets.
		for i, host := range players[:6] {
			own := players[30+2*i]
			joined := mustGet(own.client.Join(w.T.Context(), host.Code(), session.Options{}))
			time.Sleep(5 * time.Second)
			stats, _ := joined.Stats(host.Me())
			if expected := g.findRTT(homes[own.Code()], homes[host.Code()]); (stats.RTT - expected).Abs() > expected/5 {
				w.T.Errorf("the connection has RTT %v on path %v; expected %v", stats.RTT, stats.Path, expected)
			}
		}
	})
}

func TestPingWithOneServerAndOnLAN(t *testing.T) {
	runScenario(t, 1, func(t *testing.T, w world) {
		w.SetConditions(natsim.Conditions{Delay: time.Millisecond})
		newPlayer := func(accessRTT time.Duration) *player {
			machine := w.Home()
			machine.Site().SetConditions(natsim.Conditions{Delay: accessRTT / 2})
			return w.newPlayerOn(machine, punch.NewIdentity())
		}
		searcher := newPlayer(20 * time.Millisecond)
		far, near := newPlayer(200*time.Millisecond).mustHost(session.Options{Public: true}), newPlayer(10*time.Millisecond)
		near.mustJoin(far.Code(), session.Options{})
		for _, expected := range []time.Duration{222 * time.Millisecond, 32 * time.Millisecond} {
			time.Sleep(3 * time.Second)
			if ping := searcher.listAll(session.Query{})[0].Ping; !isWithin30Percent(ping, expected) {
				t.Errorf("the ping is %v; expected about %v", ping, expected)
			}
			far.Leave()
		}

		site := w.Site(natsim.NAT{Kind: natsim.PortRestricted})
		host := mustGet(session.Host(t.Context(), session.LAN, session.Options{Public: true, Endpoint: punch.Config{Network: site.Host()}}))
		defer host.Close()
		page := mustGet(session.List(t.Context(), session.LAN, session.Options{Endpoint: punch.Config{Network: site.Host()}}, session.Query{MaxPing: time.Second}))
		if len(page.Sessions) != 1 || page.Sessions[0].Ping != time.Millisecond {
			t.Errorf("the LAN's list is %+v; expected one session at 1ms", page)
		}
	})
}

func TestListenerFarFromServerHasPingByNearRelay(t *testing.T) {
	testnet.Run(t, 1, func(w *testnet.World) {
		g := startGeography(w)
		machine, hostHome := g.addHome(2)
		endpoint := mustGet(punch.Open(w.URL, punch.Config{Network: machine, Game: "test", Version: "1"}))
		defer endpoint.Close()
		mustGet(endpoint.HostWith(w.T.Context(), punch.HostOptions{Name: "listener"}))
		time.Sleep(3 * time.Second)
		searcher, home := g.newPlayerIn(2)
		if listings := searcher.listAll(session.Query{}); len(listings) != 1 || listings[0].Ping == 0 || listings[0].Ping > 150*time.Millisecond {
			w.T.Errorf("the list is %+v; expected one listener at about %v", listings, g.findRTT(home, hostHome))
		}
	})
}

func TestListSortsAndFiltersByPing(t *testing.T) {
	for _, hostCount := range []int{9, 70} { // without and with an index
		testnet.Run(t, 1, func(w *testnet.World) {
			g := startGeography(w)
			for i := range hostCount {
				host, _ := g.newPlayerIn(i % len(regions))
				host.mustHost(session.Options{Public: true})
			}
			time.Sleep(2 * time.Second)
			searcher, _ := g.newPlayerIn(2)
			sorted := searcher.listAll(session.Query{Order: session.ByPing})
			if len(sorted) != hostCount || !slices.IsSortedFunc(sorted, func(a, b session.Listing) int { return cmp.Compare(a.Ping, b.Ping) }) {
				w.T.Fatalf("the list is %+v", sorted)
			}
			limit := sorted[hostCount/3].Ping
			expectedCount := slices.IndexFunc(sorted, func(l session.Listing) bool { return l.Ping > limit })
			if filtered := searcher.listAll(session.Query{MaxPing: limit}); len(filtered) != expectedCount {
				w.T.Errorf("%d sessions are within %v; expected %d", len(filtered), limit, expectedCount)
			}
			_, err := searcher.client.List(w.T.Context(), session.Query{MaxPing: 100})
			expectError(w.T, err, session.ErrInvalid, "MaxPing is 100ns")
		})
	}
}

func TestQuickMatchPrefersNearSessionAndKeepsLimit(t *testing.T) {
	testnet.Run(t, 1, func(w *testnet.World) {
		g := startGeography(w)
		match := func(region int, maxPing time.Duration) *player {
			p, _ := g.newPlayerIn(region)
			return p.setSession(p.client.QuickMatch(w.T.Context(), session.Options{MaxPing: maxPing}))
		}
		european := match(0, 0)
		for _, test := range []struct {
			name   string
			region int
		}{{"a near player", 0}, {"a far player with no limit", 2}} {
			if match(test.region, 0).Code() != european.Code() {
				w.T.Fatalf("%s did not join the only session", test.name)
			}
		}
		asian := match(2, 120*time.Millisecond)
		if asian.Code() == european.Code() {
			w.T.Fatal("a far player joined a session beyond its limit")
		}
		if match(2, 0).Code() != asian.Code() {
			w.T.Error("a player preferred a fuller session on another continent to a near one")
		}
	})
}

func TestListWorksWhenLandmarksAreUnreachable(t *testing.T) {
	testnet.Run(t, 1, func(w *testnet.World) {
		g := startGeography(w)
		host, _ := g.newPlayerIn(0)
		host.mustHost(session.Options{Public: true})
		for name, block := range map[string]func(*natsim.Site){
			"no UDP":   func(site *natsim.Site) { site.BlockUDP(true) },
			"no relay": func(site *natsim.Site) { w.Partition(site, g.locations[1].site) },
		} {
			machine, home := g.addHome(0)
			block(home.site)
			if listings := g.newPlayerOn(machine, punch.NewIdentity()).listAll(session.Query{}); len(listings) != 1 || listings[0].Ping == 0 {
				w.T.Errorf("with %s the list is %+v", name, listings)
			}
		}
	})
}
