//go:build lab && linux

package natlab

import (
	"fmt"
	"testing"
	"time"
)

// expectDelivery requires that 99% of the packets of match are echoed during the next 5 s.
func expectDelivery(t *testing.T, match *Match, measure string) {
	t.Helper()
	lost, sent := match.Lost(func() { time.Sleep(5 * time.Second) })
	isMet := lost*100 <= sent
	recordResult(t, measure, fmt.Sprintf("%.1f%% of %d", 100*float64(sent-lost)/float64(sent), sent), "≥ 99%", isMet)
	if !isMet {
		t.Errorf("%d of %d packets were lost; expected at most 1%%", lost, sent)
	}
}

func TestLargePacketsVanishMidGame(t *testing.T) {
	t.Parallel()
	onEachPath(t, func(t *testing.T, _ *Lab, match *Match, path Path) {
		match.SetSize(1100)
		gap := match.Gap(func() { match.Joiner.Machine.Site.SetMTU(1000) })
		recordTime(t, "gap when packets over 1,000 bytes start to vanish", gap, 2*time.Second)
		expectDelivery(t, match, "1,100-byte packets delivered")
		match.ExpectPath(path)
		if hasLeftDirectPath(match) {
			t.Errorf("the game left the direct path: %+v", match.Joiner.Events("path"))
		}
	})
}

func TestJoinOverSmallestMTU(t *testing.T) {
	t.Parallel()
	for path, nat := range routes {
		t.Run(string(path), func(t *testing.T) {
			t.Parallel()
			lab := New(t)
			host, joiner := lab.Site(nat), lab.Site(nat)
			host.SetMTU(576)
			joiner.SetMTU(576)
			match := lab.Server().Host(host.Machine()).Join(joiner.Machine())
			match.SetSize(1100)
			match.ExpectPath(path)
			match.Play(200)
			expectDelivery(t, match, "1,100-byte packets delivered at an MTU of 576")
		})
	}
}
