//go:build lab && linux

package natlab

import (
	"fmt"
	"os"
	"sync/atomic"
	"testing"
	"time"
)

// routes gives, for each path, the NAT that results in that path when both players have it.
var routes = map[Path]NAT{Direct: PortRestricted, Relay: Random}

// onEachPath runs test on a match for each path in routes.
func onEachPath(t *testing.T, test func(t *testing.T, lab *Lab, match *Match, path Path)) {
	for path := range routes {
		t.Run(string(path), func(t *testing.T) {
			t.Parallel()
			lab, _, match := startMatchOnPath(t, path)
			test(t, lab, match, path)
		})
	}
}

// startMatchOnPath returns a match on path. At cleanup it requires that the match kept one connection,
// and that the game server saw one address.
func startMatchOnPath(t *testing.T, path Path) (*Lab, *Server, *Match) {
	t.Helper()
	lab := New(t)
	server := lab.Server()
	match := startMatch(lab, server, routes[path], routes[path])
	match.ExpectPath(path)
	t.Cleanup(func() {
		if left := len(match.Host.Events("left")) + len(match.Joiner.Events("left")); left > 0 || match.Host.Echo.Players() != 1 {
			t.Errorf("%d departures, and the game saw %d addresses", left, match.Host.Echo.Players())
		}
	})
	return lab, server, match
}

// hasLeftDirectPath reports whether a player ever left the direct path.
func hasLeftDirectPath(match *Match) bool {
	for _, player := range []Player{match.Host.Player, match.Joiner} {
		wasDirect := false
		for _, event := range player.Events("path") {
			if wasDirect && event.Path != Direct {
				return true
			}
			wasDirect = event.Path == Direct
		}
	}
	return false
}

func TestDirectPathCut(t *testing.T) {
	t.Parallel()
	lab, _, match := startMatchOnPath(t, Direct)
	here, there := match.Host.Machine.Site, match.Joiner.Machine.Site
	recordTime(t, "gap", match.Gap(func() { lab.Cut(here, there) }), 600*time.Millisecond)
	match.ExpectPath(Relay)

	mended := time.Now()
	var direct time.Time
	gap := match.Gap(func() {
		lab.RemoveCut(here, there)
		direct = match.ExpectPath(Direct)
	})
	recordTime(t, "direct again", direct.Sub(mended), 30*time.Second)
	recordTime(t, "gap on the way back", gap, noTarget)
}

func TestPlayerMoves(t *testing.T) {
	t.Parallel()
	onEachPath(t, func(t *testing.T, lab *Lab, match *Match, path Path) {
		// The joiner's private address changes. The host's happens not to.
		cafe, office := lab.Site(routes[path]), lab.Site(routes[path])
		cafe.Machine()
		recordTime(t, "gap, joiner moves", match.Gap(func() { match.Joiner.Machine.MoveTo(cafe) }), time.Second)
		match.ExpectPath(path)
		recordTime(t, "gap, host moves", match.Gap(func() { match.Host.Machine.MoveTo(office) }), time.Second)
		match.ExpectPath(path)
	})
}

func TestGameSurvivesMappingFlush(t *testing.T) {
	t.Parallel()
	onEachPath(t, func(t *testing.T, _ *Lab, match *Match, path Path) {
		recordTime(t, "gap", match.Gap(func() {
			match.Host.Machine.Site.Router.FlushMappings()
			match.Joiner.Machine.Site.Router.FlushMappings()
		}), 1500*time.Millisecond)
		match.ExpectPath(path)
	})
}

func TestServerKilledDuringADirectGame(t *testing.T) {
	t.Parallel()
	_, server, match := startMatchOnPath(t, Direct)
	recordTime(t, "gap, undisturbed", match.Gap(func() {}), noTarget)
	var gap time.Duration
	lost, sent := match.Lost(func() {
		gap = match.Gap(func() {
			server.Stop(os.Kill)
			match.Play(int(15 * time.Second / Tick)) // longer than any lease
		})
	})
	recordResult(t, fmt.Sprintf("game packets lost, of %d", sent), fmt.Sprint(lost), "0", lost == 0)
	if lost > 0 {
		t.Errorf("%d of %d game packets were lost", lost, sent)
	}
	// A path that failed would cost at least a round trip.
	recordTime(t, "gap", gap, 2*Delay)
	if hasLeftDirectPath(match) {
		t.Error("the game left the direct path")
	}
}

func TestServerRestartedDuringARelayedGame(t *testing.T) {
	t.Parallel()
	lab := New(t)
	server := lab.Server()
	match := startMatch(lab, server, Random, Random)
	match.ExpectPath(Relay)
	recordTime(t, "gap", match.Gap(server.Restart), 3*time.Second)
	match.ExpectPath(Relay)

	newcomer := match.Host.Join(lab.Site(PortRestricted).Machine())
	recordTime(t, "first echo with the old code", newcomer.FirstEcho(), worstEchoTarget)
	match.Play(10)
	if players := match.Host.Echo.Players(); players != 2 {
		t.Errorf("the game saw %d addresses, expected one for each joiner", players)
	}
}

func TestGameOnLowMTUPath(t *testing.T) {
	t.Parallel()
	for path, nat := range routes {
		t.Run(string(path), func(t *testing.T) {
			lab := New(t)
			host, joiner := lab.Site(nat), lab.Site(nat)
			host.SetMTU(1280)
			joiner.SetMTU(1280)
			match := lab.Server().Host(host.Machine()).Join(joiner.Machine())
			match.SetSize(1400)
			match.ExpectPath(path)
			recordTime(t, "gap with 1,400-byte packets", match.Gap(func() {}), noTarget)
		})
	}
}

func TestHeavyLoss(t *testing.T) {
	const joins, minPromptJoins, prompt = 100, 95, 2 * time.Second
	names := make([]string, joins)
	for seed := range names {
		names[seed] = fmt.Sprint("seed", seed)
	}
	var connected atomic.Int32
	runAll(t, 12, names, func(t *testing.T, seed int) {
		lab := New(t)
		lab.SetLoss(0.2, uint64(seed))
		match := startMatch(lab, lab.Server(), PortRestricted, PortRestricted)
		if match.FirstEcho() <= prompt {
			connected.Add(1)
		}
		match.ExpectPath(Direct)
		match.Play(200)
		if hasLeftDirectPath(match) {
			t.Error("the game left the direct path")
		}
	})
	recordResult(t, "joins of 100 within 2 s", fmt.Sprint(connected.Load()), fmt.Sprint("≥ ", minPromptJoins), connected.Load() >= minPromptJoins)
}
