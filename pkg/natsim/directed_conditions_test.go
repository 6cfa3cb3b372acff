package natsim_test

import (
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/pkg/natsim"
)

func TestDirectedConditionsAffectOneDirectionUntilRestored(t *testing.T) {
	runSimulation(t, func(t *testing.T, internet *natsim.Internet) {
		a, b, other := newPeer(internet.Site().Host(), 0), newPeer(internet.Site().Host(), 0), newPeer(internet.Site().Host(), 0)
		slow := natsim.Conditions{Delay: 2 * oneWay}
		expectDelays := func(restore func(), toB, fromAToOther, fromOtherToB time.Duration) {
			t.Helper()
			expectEqual(t, "a to b", a.measureDelay(b), toB)
			expectEqual(t, "b to a", b.measureDelay(a), oneWay)
			expectEqual(t, "a to another site", a.measureDelay(other), fromAToOther)
			expectEqual(t, "another site to b", other.measureDelay(b), fromOtherToB)
			restore()
			expectEqual(t, "a to b after restore", a.measureDelay(b), oneWay)
		}
		expectDelays(internet.SetRouteConditions(a.host.Site(), b.host.Site(), slow), 2*oneWay, oneWay, oneWay)
		expectDelays(a.host.Site().SetUplinkConditions(slow), 3*oneWay, 3*oneWay, oneWay)
		expectDelays(b.host.Site().SetDownlinkConditions(slow), 3*oneWay, oneWay, 3*oneWay)
	})
}

func TestPolicerDropsExcessWithoutDelay(t *testing.T) {
	// In 2 s, the rate and the initial burst allow 300 packets of 30 bytes.
	numbers, _, slowest := sendNumbered(t, natsim.Conditions{Delay: oneWay, PolicedBytesPerSecond: 3000})
	if len(numbers) < 298 || len(numbers) > 300 {
		t.Errorf("%d packets arrived, expected about 300", len(numbers))
	}
	expectEqual(t, "the longest delay", slowest, oneWay)
}
