//go:build lab && linux

package natlab

import (
	"fmt"
	"testing"
	"time"
)

// adaptationTime is how long after a condition starts the measurement begins.
const adaptationTime = 10 * time.Second

// expectAdaptedDelivery requires that minPercent of the packets are echoed, for 5 s from adaptationTime on.
func expectAdaptedDelivery(t *testing.T, match *Match, minPercent int) {
	t.Helper()
	time.Sleep(adaptationTime)
	lost, sent := match.Lost(func() { time.Sleep(5 * time.Second) })
	isMet := (sent-lost)*100 >= sent*minPercent
	recordResult(t, "delivered", fmt.Sprintf("%.1f%% of %d", 100*float64(sent-lost)/float64(sent), sent), fmt.Sprintf("≥ %d%%", minPercent), isMet)
	if !isMet {
		t.Errorf("%d of %d packets were lost; expected at least %d%% delivered", lost, sent, minPercent)
	}
}

// expectReasonCode requires that the latest path or reason event of both players has code.
func expectReasonCode(t *testing.T, match *Match, code string) {
	t.Helper()
	for _, player := range []Player{match.Host.Player, match.Joiner} {
		latest := player.Path()
		if event := lastEvent(player.Events("reason")); event.At.After(latest.At) {
			latest = event
		}
		if latest.ReasonCode != code {
			t.Errorf("the latest event is %+v, expected reason_code %q", latest, code)
		}
		if ping := lastEvent(player.Events("ping")); ping.JitterMS == "" || ping.MaxPacketSize < 512 {
			t.Errorf("the latest ping event is %+v, expected jitter_ms and max_packet_size", ping)
		}
	}
}

// expectReturnToDirect ends a condition with restore, and requires a direct path.
func expectReturnToDirect(t *testing.T, match *Match, restore func()) {
	t.Helper()
	restore()
	restoredAt := time.Now()
	recordTime(t, "direct again", match.ExpectPath(Direct).Sub(restoredAt), 15*time.Second)
}

func TestLossyDirectPath(t *testing.T) {
	t.Parallel()
	_, _, match := startMatchOnPath(t, Direct)
	host, joiner := match.Host.Machine.Site, match.Joiner.Machine.Site
	const rule = "ip saddr %v numgen random mod 100 < 20"
	restoreHost, restoreJoiner := host.DropInbound(rule, joiner.IPv4), joiner.DropInbound(rule, host.IPv4)
	startedAt := time.Now()
	expectAdaptedDelivery(t, match, 99)
	recordTime(t, "relayed", match.ExpectPath(Relay).Sub(startedAt), adaptationTime)
	expectReasonCode(t, match, "direct_lossy")
	restoreHost()
	expectReturnToDirect(t, match, restoreJoiner)
}

func TestSlowDirectPath(t *testing.T) {
	t.Parallel()
	lab, _, match := startMatchOnPath(t, Direct)
	host, joiner := match.Host.Machine.Site, match.Joiner.Machine.Site
	lab.SetExtraDelay(host, joiner, 125*time.Millisecond)
	startedAt := time.Now()
	time.Sleep(adaptationTime)
	recordTime(t, "median round trip", match.MedianRTT(500), 110*time.Millisecond)
	recordTime(t, "relayed", match.ExpectPath(Relay).Sub(startedAt), adaptationTime)
	expectReasonCode(t, match, "direct_slow")
	expectReturnToDirect(t, match, func() { lab.SetExtraDelay(host, joiner, 0) })
}

func TestPolicedUDP(t *testing.T) {
	t.Parallel()
	_, _, match := startMatchOnPath(t, Direct)
	match.SetSize(390) // 45 kB/s with the headers
	restore := match.Joiner.Machine.Site.DropInbound("meta l4proto udp limit rate over 16 kbytes/second")
	startedAt := time.Now()
	expectAdaptedDelivery(t, match, 95)
	recordTime(t, "relayed", match.ExpectPath(Relay).Sub(startedAt), noTarget)
	expectReasonCode(t, match, "udp_degraded")
	expectReturnToDirect(t, match, restore)
}

func TestLossOnEveryPathCausesNoPathChange(t *testing.T) {
	t.Parallel()
	for percent, minDeliveredPercent := range map[int]int{1: 95, 20: 55} {
		t.Run(fmt.Sprint(percent, "-percent"), func(t *testing.T) {
			t.Parallel()
			lab, _, match := startMatchOnPath(t, Direct)
			lab.SetLoss(float64(percent)/100, 1)
			expectAdaptedDelivery(t, match, minDeliveredPercent)
			time.Sleep(10 * time.Second)
			hasLeft := hasLeftDirectPath(match)
			recordResult(t, "left the direct path", fmt.Sprint(hasLeft), "false", !hasLeft)
			if hasLeft {
				t.Errorf("the game left the direct path: %+v", match.Joiner.Events("path"))
			}
		})
	}
}

func TestLossyIPVersionIsReplacedByTheOther(t *testing.T) {
	t.Parallel()
	lab := New(t)
	host, joiner := lab.DualStackSite(PortRestricted), lab.DualStackSite(PortRestricted)
	match := lab.Server().Host(host.Machine()).Join(joiner.Machine())
	lossyVersion, otherVersion := "ipv4", "ipv6"
	if match.WaitForStablePath(Direct).ReasonCode == otherVersion {
		lossyVersion, otherVersion = otherVersion, lossyVersion
	}
	joiner.DropInbound("meta nfproto %s numgen random mod 100 < 20", lossyVersion)
	expectAdaptedDelivery(t, match, 99)
	expectReasonCode(t, match, otherVersion)
	if hasLeftDirectPath(match) {
		t.Errorf("the game left the direct path: %+v", match.Joiner.Events("path"))
	}
}
