package traversal

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

func TestRoundPlanForEachPairOfMappings(t *testing.T) {
	stable := wire.NAT{Mapping: wire.MappingEndpointIndependent, FirstPort: 4000}
	sequential := wire.NAT{Mapping: wire.MappingSequential, FirstPort: 5000, LastPort: 5006, Step: 2}
	unsure := wire.NAT{Mapping: wire.MappingRandom, FirstPort: 6000, Inconclusive: true}
	type planSize struct {
		sockets, probes int
		target          uint16
	}
	for name, test := range map[string]struct {
		a, b       wire.NAT
		forA, forB planSize
	}{
		"both stable":            {stable, stable, planSize{1, 0, 4000}, planSize{1, 0, 4000}},
		"stable and sequential":  {stable, sequential, planSize{1, 1024, 5000}, planSize{4, 0, 4000}},
		"stable and random":      {stable, randomNAT, planSize{1, 3072, 30000}, planSize{112, 0, 4000}},
		"both sequential":        {sequential, sequential, planSize{196, 1024, 5390}, planSize{196, 1024, 5390}},
		"one limited range":      {limitRange(sequential, 48), sequential, planSize{48, 1024, 5390}, planSize{196, 1024, 5094}},
		"unconfirmed and random": {unsure, randomNAT, planSize{1, 112, 30000}, planSize{112, 0, 6000}},
		"both random":            {a: randomNAT, b: randomNAT},
		"random and sequential":  {a: randomNAT, b: sequential},
	} {
		t.Run(name, func(t *testing.T) {
			for range 2 { // in both roles
				a, b, ok := planRound(test.a, test.b, 1, rand.New(rand.NewPCG(1, 1)))
				actualA, actualB := planSize{a.socketCount, len(a.probePorts), a.targetPort}, planSize{b.socketCount, len(b.probePorts), b.targetPort}
				if actualA != test.forA || actualB != test.forB || ok != (test.forA.sockets > 0) {
					t.Errorf("%+v and %+v (%v), expected %+v and %+v", actualA, actualB, ok, test.forA, test.forB)
				}
				test.a, test.b, test.forA, test.forB = test.b, test.a, test.forB, test.forA
			}
		})
	}
	t.Run("two unconfirmed NATs alternate roles", func(t *testing.T) {
		for round, expected := range map[uint32][2]int{1: {1, 112}, 2: {112, 1}, 3: {1, 112}} {
			if host, joiner, _ := planRound(unsure, unsure, round, rand.New(rand.NewPCG(1, 1))); [2]int{host.socketCount, joiner.socketCount} != expected {
				t.Errorf("round %d: %d and %d sockets, expected %v", round, host.socketCount, joiner.socketCount, expected)
			}
		}
	})
}

func TestPredictedPortsWrapAroundNATPortRange(t *testing.T) {
	for _, test := range []struct {
		last     uint16
		step     int8
		expected []uint16
	}{
		{5000, 3, []uint16{5003, 5006, 5009}},
		{65534, 1, []uint16{65535, 1024, 1025}},
		{1025, -1, []uint16{1024, 65535, 65534}},
	} {
		theirs := wire.NAT{Mapping: wire.MappingSequential, FirstPort: test.last, LastPort: test.last, Step: test.step}
		probes := planSide(wire.NAT{Mapping: wire.MappingEndpointIndependent}, theirs, nil).probePorts
		if !slices.Equal(probes[1:4], test.expected) || slices.Min(probes) < lowestPort {
			t.Errorf("%+v: %v and as low as %d, expected %v", theirs, probes[1:4], slices.Min(probes), test.expected)
		}
	}
}

func TestBirthdayProbingSucceedsIn99PercentOfRounds(t *testing.T) {
	random, successCount := rand.New(rand.NewPCG(1, 1)), 0
	for range 2000 {
		prober, opener, _ := planRound(wire.NAT{Mapping: wire.MappingEndpointIndependent}, randomNAT, 1, random)
		var open [1 << 16]bool
		for range opener.socketCount {
			open[1024+random.IntN(64512)] = true
		}
		if slices.ContainsFunc(prober.probePorts, func(port uint16) bool { return open[port] }) {
			successCount++
		}
	}
	if successCount < 1980 {
		t.Errorf("%d of 2000 rounds succeeded; expected at least 1980", successCount)
	}
}
