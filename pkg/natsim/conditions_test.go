package natsim_test

import (
	"encoding/binary"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/pkg/natsim"
)

func TestDelaysAddUp(t *testing.T) {
	runSimulation(t, func(t *testing.T, internet *natsim.Internet) {
		here, there := internet.Site(), internet.Site()
		a, b := newPeer(here.Host(), 0), newPeer(there.Host(), 0)
		expectEqual(t, "between sites", a.measureDelay(b), oneWay)
		here.SetConditions(natsim.Conditions{Delay: 3 * time.Millisecond})
		there.SetConditions(natsim.Conditions{Delay: 4 * time.Millisecond})
		expectEqual(t, "with both uplinks", a.measureDelay(b), oneWay+7*time.Millisecond)
		expectEqual(t, "on the LAN", a.measureDelay(newPeer(here.Host(), 0)), 100*time.Microsecond)
	})
}

// sendNumbered sends 2,000 packets a millisecond apart, and returns the numbers
// that arrived and the range of their delays.
func sendNumbered(t *testing.T, c natsim.Conditions) (numbers []uint16, fastest, slowest time.Duration) {
	runSimulation(t, func(_ *testing.T, internet *natsim.Internet) {
		internet.SetConditions(c)
		a, b, start := newPeer(internet.Site().Host(), 0), newPeer(internet.Site().Host(), 0), time.Now()
		for i := range uint16(2000) {
			a.sendTo(b.addr(), binary.BigEndian.AppendUint16(nil, i)...)
			time.Sleep(time.Millisecond)
		}
		fastest = time.Hour
		for _, p := range b.receiveAll() {
			number := binary.BigEndian.Uint16(p.Data)
			took := p.at.Sub(start) - time.Duration(number)*time.Millisecond
			numbers, fastest, slowest = append(numbers, number), min(fastest, took), max(slowest, took)
		}
	})
	return numbers, fastest, slowest
}

func TestImpairments(t *testing.T) {
	for name, test := range map[string]struct {
		natsim.Conditions
		count, tolerance int
		ordered          bool
		slowest          time.Duration
	}{
		"none":      {natsim.Conditions{}, 2000, 0, true, oneWay},
		"loss":      {natsim.Conditions{Loss: 0.2}, 1600, 60, true, oneWay},
		"duplicate": {natsim.Conditions{Duplicate: 0.2}, 2400, 60, true, oneWay},
		"reorder":   {natsim.Conditions{Reorder: 0.1}, 2000, 0, false, 2 * oneWay},
		"jitter":    {natsim.Conditions{Jitter: 10 * time.Millisecond}, 2000, 0, false, oneWay + 10*time.Millisecond},
	} {
		t.Run(name, func(t *testing.T) {
			test.Delay = oneWay
			numbers, fastest, slowest := sendNumbered(t, test.Conditions)
			if len(numbers) < test.count-test.tolerance || len(numbers) > test.count+test.tolerance {
				t.Errorf("%d packets arrived, expected %d ± %d", len(numbers), test.count, test.tolerance)
			}
			expectEqual(t, "in order", slices.IsSorted(numbers), test.ordered)
			expectEqual(t, "fastest", fastest.Round(time.Millisecond), oneWay)
			expectEqual(t, "slowest", slowest.Round(time.Millisecond), test.slowest)
			again, _, _ := sendNumbered(t, test.Conditions)
			expectEqual(t, "same outcome from the same seed", slices.Equal(numbers, again), true)
		})
	}
}

func TestShorteningTheDelayKeepsOrder(t *testing.T) {
	runSimulation(t, func(t *testing.T, internet *natsim.Internet) {
		a, b := newPeer(internet.Site().Host(), 0), newPeer(internet.Site().Host(), 0)
		a.sendTo(b.addr(), 1)
		internet.SetConditions(natsim.Conditions{})
		a.sendTo(b.addr(), 2)
		expectEqual(t, "first to arrive", b.receiveAll()[0].Data[0], 1)
	})
}

func TestMTUCountsHeaders(t *testing.T) {
	runSimulation(t, func(t *testing.T, internet *natsim.Internet) {
		a, b := newPeer(internet.Site().Host(), 0), newPeer(internet.Site().Host(), 0)
		a.host.Site().EnableIPv6()
		b.host.Site().EnableIPv6()
		b.host.Site().SetConditions(natsim.Conditions{MTU: 1280})
		for size := 1200; size < 1300; size++ {
			a.sendTo(b.addr(), make([]byte, size)...)
			a.sendTo(b.addr6(), make([]byte, size)...)
		}
		largest := make(map[bool]int)
		for _, p := range b.receiveAll() {
			largest[p.Local.Is4()] = len(p.Data)
		}
		expectEqual(t, "largest over IPv4", largest[true], 1252)
		expectEqual(t, "largest over IPv6", largest[false], 1232)
	})
}

func TestBandwidthLimitQueuesThenDrops(t *testing.T) {
	runSimulation(t, func(t *testing.T, internet *natsim.Internet) {
		a, b, start := newPeer(internet.Site().Host(), 0), newPeer(internet.Site().Host(), 0), time.Now()
		a.host.Site().SetConditions(natsim.Conditions{BitsPerSecond: 800_000}) // 10 ms for 1,000 bytes
		for range 100 {
			a.sendTo(b.addr(), make([]byte, 1000-28)...)
		}
		got := b.receiveAll()
		expectEqual(t, "packets that wait 100 ms at most", len(got), 11)
		for i, p := range got {
			expectEqual(t, "arrival", p.at.Sub(start), oneWay+time.Duration(i+1)*10*time.Millisecond)
		}
	})
}

func TestPartitions(t *testing.T) {
	runSimulation(t, func(t *testing.T, internet *natsim.Internet) {
		here, there := internet.Site(), internet.Site()
		a, b, c := newPeer(here.Site().Host(), 0), newPeer(there.Host(), 0), newPeer(internet.Site().Host(), 0)
		a.sendTo(b.addr())
		heal := internet.Partition(here, there)
		expectEqual(t, "packets that were in flight", len(b.receiveAll()), 0)
		expectEqual(t, "a to b", a.canReach(b, b.addr()), false)
		expectEqual(t, "b to a", b.canReach(a, a.addr()), false)
		expectEqual(t, "a to a third site", a.canReach(c, c.addr()), true)

		healOneWay := internet.PartitionOneWay(here, there)
		heal()
		expectEqual(t, "a to b, cut one way", a.canReach(b, b.addr()), false)
		expectEqual(t, "b to a, cut one way", b.canReach(a, a.addr()), true)
		healOneWay()
		expectEqual(t, "a to b, healed", a.canReach(b, b.addr()), true)
	})
}

func TestFirewalls(t *testing.T) {
	runSimulation(t, func(t *testing.T, internet *natsim.Internet) {
		office, cloud := internet.Site(), internet.Site()
		player, open, blocked := newPeer(office.Host(), 0), newPeer(cloud.Host(), 3478), newPeer(cloud.Host(), 3479)

		lift := cloud.FirewallInbound(natsim.UDP(3478), natsim.TCP(3479))
		expectEqual(t, "open port", player.canReach(open, open.addr()), true)
		expectEqual(t, "shut port", player.canReach(blocked, blocked.addr()), false)
		expectEqual(t, "shut port from its LAN", open.canReach(blocked, blocked.addr()), true)
		expectEqual(t, "answer to a shut port", player.canReach(blocked, blocked.observeAddress(t, player)), true)
		time.Sleep(time.Minute)
		expectEqual(t, "late answer to a shut port", player.canReach(blocked, blocked.addr()), false)
		lift()

		lift = office.FirewallOutbound(natsim.UDP(3478))
		expectEqual(t, "allowed port", player.canReach(open, open.addr()), true)
		expectEqual(t, "other port", player.canReach(blocked, blocked.addr()), false)
		lift()

		for _, block := range []bool{true, false} {
			office.BlockUDP(block)
			expectEqual(t, "out", player.canReach(blocked, blocked.addr()), !block)
			expectEqual(t, "in", blocked.canReach(player, player.addr()), !block)
		}
	})
}

func TestInvalidConfigurationPanics(t *testing.T) {
	runSimulation(t, func(t *testing.T, internet *natsim.Internet) {
		for name, describe := range map[string]func(){
			"loss as a percentage": func() { internet.SetConditions(natsim.Conditions{Loss: 20}) },
			"NaN":                  func() { internet.SetConditions(natsim.Conditions{Reorder: math.NaN()}) },
			"negative delay":       func() { internet.Site().SetConditions(natsim.Conditions{Delay: -1}) },
			"unknown kind":         func() { internet.Site(natsim.NAT{Kind: 99}) },
			"an overfull home": func() {
				home := internet.Site(natsim.NAT{Kind: natsim.Random})
				for range 254 {
					home.Host()
				}
			},
		} {
			func() {
				defer func() {
					_, explained := recover().(string)
					expectEqual(t, name+" panics with a message", explained, true)
				}()
				describe()
			}()
		}
	})
}
