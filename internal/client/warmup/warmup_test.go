package warmup

import (
	"testing"
	"time"
)

func TestSimulatedJoinRunsToItsEnd(t *testing.T) {
	if err := SimulateJoin(time.Now()); err != nil {
		t.Error(err)
	}
}
