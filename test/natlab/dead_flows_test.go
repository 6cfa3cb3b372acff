//go:build lab && linux

package natlab

import (
	"slices"
	"strings"
	"testing"
	"time"
)

const deadFlowRecoveryTarget = 15 * time.Second

// markFlows marks the UDP flows through router. drop stops the marking, and from then on drops the inbound
// packets of the marked flows.
func markFlows(router *Router) (drop func()) {
	router.NFT("table inet stale { chain forward { type filter hook forward priority filter; meta l4proto udp ct mark set 1; }; }")
	return func() {
		router.NFT("flush chain inet stale forward\n" + `add rule inet stale forward iifname "wan" ct mark 1 drop`)
	}
}

// waitForReason waits for player to report a reason that starts with prefix, after its first
// skipCount lines of output. It returns the reports from there up to that one.
func waitForReason(t *testing.T, player Player, skipCount int, prefix string) (events []Event) {
	t.Helper()
	if !player.awaitStdout(WaitTimeout, func(lines []Line) bool {
		events = slices.Concat(player.parseEvents(lines[skipCount:], "path"), player.parseEvents(lines[skipCount:], "reason"))
		slices.SortStableFunc(events, func(a, b Event) int { return a.At.Compare(b.At) })
		return strings.HasPrefix(lastEvent(events).Reason, prefix)
	}) {
		t.Fatalf("the path events are %+v, expected a last reason that starts with %q", events, prefix)
	}
	return events
}

func TestExistingFlowsAreDropped(t *testing.T) {
	t.Parallel()
	runAll(t, 2, []string{"host", "joiner"}, func(t *testing.T, index int) {
		lab := New(t)
		sites := []*Site{lab.Site(PortRestricted), lab.Site(PortRestricted)}
		drop := markFlows(sites[index].Router)
		match := lab.Server().Host(sites[0].Machine()).Join(sites[1].Machine())
		match.ExpectPath(Direct)
		players := []Player{match.Host.Player, match.Joiner}
		skipCounts := []int{len(players[0].Stdout()), len(players[1].Stdout())}
		droppedAt := time.Now()
		recordTime(t, "gap", match.Gap(drop), noTarget)
		for i, player := range players {
			for _, event := range waitForReason(t, player, skipCounts[i], "direct") {
				if strings.Contains(event.Reason, "blocks") {
					t.Errorf("the reason is %q, but new UDP flows work", event.Reason)
				}
			}
		}
		recordTime(t, "direct again", match.ExpectPath(Direct).Sub(droppedAt), deadFlowRecoveryTarget)
	})
}

func TestExistingFlowsToDedicatedServerAreDropped(t *testing.T) {
	t.Parallel()
	lab := New(t)
	public, player := lab.Site(Public).Machine(), lab.Site(PortRestricted).Machine()
	drop := markFlows(player.Site.Router)
	public.Echo(GameAddr)
	_, invite := hostWithoutServer(t, public, "--port", "7777")
	game := player.Game(GameAddr)
	joiner := Player{player.StartCommand("punch", "join", invite, "--json"), player}
	game.Play(50)
	skipCount, droppedAt := len(joiner.Stdout()), time.Now()
	recordTime(t, "gap", game.Gap(drop), noTarget)
	events := waitForReason(t, joiner, skipCount, "direct: the server has a public address")
	recordTime(t, "on UDP again", lastEvent(events).At.Sub(droppedAt), deadFlowRecoveryTarget)
	game.Play(50)
}
