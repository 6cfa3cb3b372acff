package measure

import (
	"math"
	"strings"
	"testing"
)

func TestRowReportsWhetherTargetIsMet(t *testing.T) {
	for expected, row := range map[string]Row{
		"1|ENet|2|0.500|≤ 0.5×|met":      {Ours: 1, Peer: "ENet", Theirs: 2, Target: AtMost(0.5).Times()},
		"1|ENet|2|0.504|≤ 0.5×|MISSED":   {Ours: 1, Peer: "ENet", Theirs: 2, Ratio: 0.504, Target: AtMost(0.5).Times()},
		"20|ENet|100|0.200|< 20|MISSED":  {Ours: 20, Peer: "ENet", Theirs: 100, Target: Under(20)},
		"18.4|ENet|19|0.969|≥ 1×|MISSED": {Ours: 18.42, Peer: "ENet", Theirs: 19, Target: AtLeast(1).Times()},
		"46||||≥ 46|met":                 {Ours: 46, Target: AtLeast(46)},
		"0||||≤ 0|met":                   {Target: AtMost(0)},
		"NaN||||≤ 1|MISSED":              {Ours: math.NaN(), Target: AtMost(1)},
		"1||||≤ 2|met":                   {Ours: 1, Lost: 0.01, Target: AtMost(2)},
		"1||||≤ 2|MISSED, 40.0% lost":    {Ours: 1, Lost: 0.4, Target: AtMost(2)},
		"9|ENet|-1|-9|≤ 0.5×|MISSED":     {Ours: 9, Peer: "ENet", Theirs: -1, Target: AtMost(0.5).Times()},
		"1235|||||":                      {Ours: 1234.6},
	} {
		if got := strings.ReplaceAll(row.formatLine(), "\t", "|"); got != "||"+expected+"\n" {
			t.Errorf("got %q, expected %q", got, expected)
		}
	}
}
