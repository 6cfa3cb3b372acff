package natsim_test

import (
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/pkg/natsim"
)

func TestKindsMapAndFilter(t *testing.T) {
	type behaviour struct{ keepsPort, onePort, otherPortPasses, otherAddressPasses bool }
	behaviours := map[string]behaviour{
		"public":          {true, true, true, true},
		"full-cone":       {true, true, true, true},
		"restricted":      {true, true, true, false},
		"port-restricted": {true, true, false, false},
		"leaky":           {true, true, false, false},
		"sequential":      {},
		"random":          {},
	}
	expectEqual(t, "number of kinds", len(natsim.Kinds()), len(behaviours))
	for _, kind := range natsim.Kinds() {
		runSimulation(t, func(t *testing.T, internet *natsim.Internet) {
			player := newPeer(internet.Site(natsim.NAT{Kind: kind}).Host(), 5000)
			server := newPeer(internet.Site().Host(), 1)
			mapped := player.observeAddress(t, server)
			expectEqual(t, kind.String()+" lets the answer in", server.canReach(player, mapped), true)
			expectEqual(t, kind.String(), behaviour{
				keepsPort:          mapped.Port() == 5000,
				onePort:            player.observeAddress(t, newPeer(server.host, 2)) == mapped,
				otherPortPasses:    newPeer(server.host, 3).canReach(player, mapped),
				otherAddressPasses: newPeer(internet.Site().Host(), 1).canReach(player, mapped),
			}, behaviours[kind.String()])
		})
	}
}

func TestConeNATChangesPortWhenTakenOrScrambled(t *testing.T) {
	runSimulation(t, func(t *testing.T, internet *natsim.Internet) {
		first, second := newPeer(internet.Site().Host(), 1), newPeer(internet.Site().Host(), 1)
		home := internet.Site(natsim.NAT{Kind: natsim.PortRestricted})
		expectEqual(t, "first comer's address", newPeer(home.Host(), 5000).observeAddress(t, first), netip.AddrPortFrom(home.PublicAddr(), 5000))
		for _, site := range []*natsim.Site{home, internet.Site(natsim.NAT{Kind: natsim.FullCone, ScramblePorts: true})} {
			player := newPeer(site.Host(), 5000)
			mapped := player.observeAddress(t, first)
			expectEqual(t, "kept the port", mapped.Port() == 5000, false)
			expectEqual(t, "address at another server", player.observeAddress(t, second), mapped)
		}
	})
}

func TestSequentialNATSkipsTakenPorts(t *testing.T) {
	runSimulation(t, func(t *testing.T, internet *natsim.Internet) {
		home, server := internet.Site(natsim.NAT{Kind: natsim.Sequential}), internet.Site().Host()
		player, first := newPeer(home.Host(), 0), newPeer(server, 1)
		base := player.observeAddress(t, first).Port()
		expectEqual(t, "second port", player.observeAddress(t, newPeer(server, 2)).Port(), base+1)
		home.TakePorts(5)
		expectEqual(t, "third port", player.observeAddress(t, newPeer(server, 3)).Port(), base+7)
		expectEqual(t, "first port again", player.observeAddress(t, first).Port(), base)
	})
}

func TestRandomPortsSpanTheRangeAndFollowTheSeed(t *testing.T) {
	draw := func(seed uint64) (ports []uint16) {
		runSimulationWithSeed(t, seed, func(_ *testing.T, internet *natsim.Internet) {
			player, server := internet.Site(natsim.NAT{Kind: natsim.Random}).Host(), newPeer(internet.Site().Host(), 1)
			for range 1000 {
				must(player.ListenUDP(anyAddr(0))).Write([]natsim.Packet{{Remote: server.addr()}})
			}
			for _, p := range server.receiveAll() {
				ports = append(ports, p.Remote.Port())
			}
		})
		return ports
	}
	ports := draw(1)
	expectEqual(t, "same ports from the same seed", slices.Equal(ports, draw(1)), true)
	expectEqual(t, "same ports from another seed", slices.Equal(ports, draw(2)), false)
	slices.Sort(ports)
	expectEqual(t, "distinct ports", len(slices.Compact(ports)), 1000)
	if low, high := ports[0], ports[999]; low < 1024 || low > 2000 || high < 64000 {
		t.Errorf("ports run from %d to %d, expected about 1024 to 65535", low, high)
	}
}

func TestLeakyNATConflictLastsWhileRefreshed(t *testing.T) {
	for repeat, expectPortKept := range map[bool]bool{true: false, false: true} {
		runSimulation(t, func(t *testing.T, internet *natsim.Internet) {
			home := internet.Site(natsim.NAT{Kind: natsim.Leaky})
			player, early := newPeer(home.Host(), 5000), newPeer(internet.Site().Host(), 1)
			external := netip.AddrPortFrom(home.PublicAddr(), 5000)
			early.sendTo(external)
			for range 6 {
				time.Sleep(20 * time.Second)
				if repeat {
					early.sendTo(external)
				}
			}
			mapped := player.observeAddress(t, early)
			expectEqual(t, "kept the port", mapped == external, expectPortKept)
			expectEqual(t, "the early sender gets in", early.canReach(player, external), expectPortKept)
			expectEqual(t, "address of the next flow", player.observeAddress(t, newPeer(internet.Site().Host(), 1)), mapped)
		})
	}
}

func TestLeakyNATsNeedLowTTLHolePunch(t *testing.T) {
	for depth := 1; depth <= 4; depth++ {
		for _, ttl := range []uint8{4, 64} {
			runSimulation(t, func(t *testing.T, internet *natsim.Internet) {
				nats, server := slices.Repeat([]natsim.NAT{{Kind: natsim.Leaky}}, depth), newPeer(internet.Site().Host(), 1)
				a, b := newPeer(internet.Site(nats...).Host(), 0), newPeer(internet.Site(nats...).Host(), 0)
				atA, atB := a.observeAddress(t, server), b.observeAddress(t, server)
				a.Write([]natsim.Packet{{Remote: atB, TTL: ttl}})
				if got := b.canReach(a, atA); got != (ttl == 4 && depth <= 3) {
					t.Errorf("behind %d NATs, after a hole-punch packet with TTL %d: got in = %v", depth, ttl, got)
				}
			})
		}
	}
}

func TestEachNATAndCoreRouterDecrementsTTL(t *testing.T) {
	runSimulation(t, func(t *testing.T, internet *natsim.Internet) {
		cone, server := natsim.NAT{Kind: natsim.FullCone}, newPeer(internet.Site().Host(), 1)
		a, b := newPeer(internet.Site(cone, cone).Host(), 0), newPeer(internet.Site(cone).Host(), 0)
		atB := b.observeAddress(t, server)
		for ttl := uint8(15); ttl > 0; ttl-- {
			a.Write([]natsim.Packet{{Data: []byte{ttl}, Remote: atB, TTL: ttl}})
		}
		got := b.receiveAll()
		expectEqual(t, "lowest TTL to arrive", got[len(got)-1].Data[0], 2+8+1+1)
	})
}

func TestMappingsExpireAndCanBeFlushed(t *testing.T) {
	runSimulation(t, func(t *testing.T, internet *natsim.Internet) {
		home := internet.Site(natsim.NAT{Kind: natsim.FullCone, Timeout: 20 * time.Second})
		player, server := newPeer(home.Host(), 0), newPeer(internet.Site().Host(), 1)
		mapped := player.observeAddress(t, server)
		for range 5 {
			time.Sleep(15 * time.Second)
			expectEqual(t, "open while in use", server.canReach(player, mapped), true)
		}
		expectEqual(t, "mappings in use", home.Mappings(), 1)
		time.Sleep(20 * time.Second)
		expectEqual(t, "mappings when idle", home.Mappings(), 0)
		expectEqual(t, "open when idle", server.canReach(player, mapped), false)

		mapped = player.observeAddress(t, server)
		home.ForgetMappings()
		expectEqual(t, "open when forgotten", server.canReach(player, mapped), false)
	})
}

func TestHairpinAndIsolationOnOneLAN(t *testing.T) {
	for _, nat := range []natsim.NAT{{}, {Hairpin: true}, {Isolate: true}} {
		runSimulation(t, func(t *testing.T, internet *natsim.Internet) {
			nat.Kind = natsim.FullCone
			home, server := internet.Site(nat), newPeer(internet.Site().Host(), 1)
			a, b := newPeer(home.Host(), 0), newPeer(home.Host(), 0)
			expectEqual(t, "reached on the LAN", a.canReach(b, b.addr()), !nat.Isolate)
			expectEqual(t, "reached at the outside address", a.canReach(b, b.observeAddress(t, server)), nat.Hairpin)
			expectEqual(t, "reached from outside at the private address", server.canReach(b, b.addr()), false)
		})
	}
}

func TestHomesBehindOneCarrier(t *testing.T) {
	for _, hairpin := range []bool{false, true} {
		runSimulation(t, func(t *testing.T, internet *natsim.Internet) {
			cone, server := natsim.NAT{Kind: natsim.FullCone}, newPeer(internet.Site().Host(), 1)
			carrier := internet.Carrier(natsim.NAT{Kind: natsim.FullCone, Hairpin: hairpin})
			a, b := newPeer(carrier.Site(cone).Host(), 5000), newPeer(carrier.Site(cone).Host(), 5000)
			expectEqual(t, "private address", a.addr(), b.addr())
			atA, atB := a.observeAddress(t, server), b.observeAddress(t, server)
			expectEqual(t, "public address", atA.Addr(), atB.Addr())
			expectEqual(t, "reached from outside", server.canReach(b, atB), true)
			expectEqual(t, "reached through the carrier", a.canReach(b, atB), hairpin)

			phone := newPeer(carrier.Host(), 0)
			expectEqual(t, "a home is in 100.64/10", netip.MustParsePrefix("100.64.0.0/10").Contains(a.observeAddress(t, phone).Addr()), true)
			expectEqual(t, "time inside the carrier", a.measureDelay(phone), oneWay)
		})
	}
}
