//go:build linux

package main

import (
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/test/natlab"
)

func timeAt(milliseconds int) time.Time { return time.UnixMilli(int64(milliseconds)) }

// buildLog returns packets sent 100 ms apart from time 0, with rtts in milliseconds. An RTT of 0 is a loss.
func buildLog(rtts ...int) (packets packetLog) {
	for i, rtt := range rtts {
		packets = append(packets, natlab.PacketRecord{SentAt: timeAt(100 * i), RTT: time.Duration(rtt) * time.Millisecond})
	}
	return packets
}

func TestEchoIsDirectOnlyIfNeitherDirectionIsRelayed(t *testing.T) {
	if buildLog(0, 100, 75).hasDirectEcho() {
		t.Error("a lost, a relayed or a half-relayed echo counts as direct")
	}
	if !buildLog(100, 52).hasDirectEcho() {
		t.Error("an echo with an RTT of 52 ms does not count as direct")
	}
}

func TestLongestGap(t *testing.T) {
	for name, test := range map[string]struct {
		packets              packetLog
		start, end, expected int
	}{
		"losses":                        {buildLog(50, 0, 0, 50, 50), 60, 460, 300},
		"delayed echoes, reordered":     {buildLog(50, 400, 250, 160), 60, 510, 400},
		"no recovery counts until end":  {buildLog(50, 50, 0, 0), 160, 1000, 850},
		"a gap before start is ignored": {buildLog(50, 0, 0, 50, 50), 360, 460, 100},
	} {
		gap := test.packets.findLongestGap(timeAt(test.start), timeAt(test.end))
		if gap.Milliseconds() != int64(test.expected) {
			t.Errorf("%s: gap = %v, expected %d ms", name, gap, test.expected)
		}
	}
}

func TestLateEchoesCountAsLost(t *testing.T) {
	packets := buildLog(50, 50, 0, 2000, 3000, 50).selectSent(timeAt(100), timeAt(500))
	if percent := packets.computeDeliveredPercent(time.Second); percent != 25 {
		t.Errorf("delivered = %v%%, expected 25%%", percent)
	}
	if rtt := packets.computeMedianRTT(time.Second); rtt != time.Second {
		t.Errorf("median RTT = %v, expected the limit of 1s", rtt)
	}
}
