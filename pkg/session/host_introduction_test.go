package session_test

import (
	"net/netip"
	"sync/atomic"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/link"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/pkg/natsim"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

const (
	// linkingTime lets every link of a new session open, and the server release the pairs of closed ones.
	linkingTime = 5 * time.Second
	// maxCrashGap is the longest interruption of a game whose standbys are linked when its host crashes.
	maxCrashGap = 650 * time.Millisecond
)

func (w world) expectPairCount(expected float64) {
	w.T.Helper()
	if count := w.Metric("rendezvous_pairs"); count != expected {
		w.T.Errorf("the server has %v pairs; expected %v", count, expected)
	}
}

// startGames has players host and join one session in order, and waits for their links.
func startGames(players ...*player) (games gameList) {
	host := players[0].mustHost(session.Options{})
	games = append(games, startSequenceGame(host, frame, nil))
	for _, joiner := range players[1:] {
		games = append(games, startSequenceGame(joiner.mustJoin(host.Code(), session.Options{}), frame, nil))
	}
	time.Sleep(linkingTime)
	return games
}

func (w world) newConePlayers(count int) (players []*player) {
	for range count {
		players = append(players, w.newPlayer(natsim.PortRestricted))
	}
	return players
}

func expectFastFailover(t *testing.T, games gameList) gameList {
	t.Helper()
	games.takeHost(t).simulateCrash()
	games.expectGap(t, maxCrashGap)
	games.findHost(t)
	return games
}

func TestStandbyLinksNeedNoPairAtServerUntilHostChanges(t *testing.T) {
	runScenario(t, 1, func(t *testing.T, w world) {
		games := startGames(w.newConePlayers(4)...)
		w.expectPairCount(3)
		expectFastFailover(t, games)
	})
}

func TestStandbyLinkUsesServerWithoutDirectPath(t *testing.T) {
	obstacles := map[string]func(w world, players []*player){
		"dialer behind a random NAT":   func(w world, players []*player) { players[2] = w.newPlayer(natsim.Random) },
		"acceptor behind a random NAT": func(w world, players []*player) { players[1] = w.newPlayer(natsim.Random) },
		"no route": func(w world, players []*player) {
			w.Partition(players[1].machine.Site(), players[2].machine.Site())
		},
		"no route to the dialer": func(w world, players []*player) {
			w.PartitionOneWay(players[1].machine.Site(), players[2].machine.Site())
		},
	}
	for name, addObstacle := range obstacles {
		t.Run(name, func(t *testing.T) {
			runScenario(t, 1, func(t *testing.T, w world) {
				players := w.newConePlayers(3)
				addObstacle(w, players)
				games := startGames(players...)
				w.expectPairCount(3)
				expectFastFailover(t, games)
			})
		})
	}
}

func TestFailoverAfterStandbyLinkLosesDirectPath(t *testing.T) {
	faults := map[string]func(w world, players []*player){
		"partition": func(w world, players []*player) {
			w.Partition(players[1].machine.Site(), players[2].machine.Site())
		},
		"dialer moves":   func(w world, players []*player) { players[2].machine.MoveTo(w.Home(natsim.PortRestricted).Site()) },
		"acceptor moves": func(w world, players []*player) { players[1].machine.MoveTo(w.Home(natsim.PortRestricted).Site()) },
	}
	for name, injectFault := range faults {
		for _, delay := range []time.Duration{2 * time.Second, 20 * time.Second} {
			t.Run(name+" "+delay.String(), func(t *testing.T) {
				runScenario(t, 1, func(t *testing.T, w world) {
					players := w.newConePlayers(3)
					games := startGames(players...)
					w.expectPairCount(2)
					injectFault(w, players)
					time.Sleep(delay)
					expectFastFailover(t, games)
				})
			})
		}
	}
}

func TestLinkToNewHostSurvivesLossOfDirectPath(t *testing.T) {
	runScenario(t, 1, func(t *testing.T, w world) {
		players := w.newConePlayers(3)
		games := expectFastFailover(t, startGames(players...))
		w.Partition(players[1].machine.Site(), players[2].machine.Site())
		games.expectGap(t, 400*time.Millisecond)
		games.expectAllApplied(t)
	})
}

// countPacketsAfterForgedIntroduction has the host, players[0], introduce players[2] to players[1] at target
// before the real introduction arrives. It returns the number of packets that are sent to target.
func (w world) countPacketsAfterForgedIntroduction(players []*player, target netip.AddrPort) int64 {
	var packetCount atomic.Int64
	defer w.Tap(func(d natsim.Datagram) {
		if d.To == target {
			packetCount.Add(1)
		}
	})()
	host := players[0].mustHost(session.Options{})
	players[1].mustJoin(host.Code(), session.Options{})
	time.Sleep(linkingTime)
	id := wire.NewPeerLinkID()
	forged := wire.Introduction{
		Member: 3, Link: id, ReflexiveAddr: wire.Addr{AddrPort: target}, Hello: link.Initiate(link.NewIdentity(), id, link.ReplySize(0)).Hello(),
	}
	players[2].mustJoin(host.Code(), session.Options{})
	host.SendRaw(wire.Reliable, append(wire.Envelope{Route: wire.RouteIntroduction}.Append(nil), wire.Encode(forged)...))
	time.Sleep(time.Minute)
	return packetCount.Load()
}

// A hole-punch packet is all that a member sends before the handshake has shown that the peer is there.
func TestIntroductionCannotDirectPacketsIntoLAN(t *testing.T) {
	for address, isAllowed := range map[string]bool{"203.0.113.9:4000": true, "192.168.1.9:4000": false, "127.0.0.1:4000": false} {
		t.Run(address, func(t *testing.T) {
			runScenario(t, 1, func(t *testing.T, w world) {
				target := netip.MustParseAddrPort(address)
				if count := w.countPacketsAfterForgedIntroduction(w.newConePlayers(3), target); (count > 0) != isAllowed || count > 2 {
					t.Errorf("%d packets were sent to %v", count, target)
				}
			})
		})
	}
}

// Traversal checks every private candidate of a peer behind the same NAT, so only the server may say that a peer is.
func TestIntroductionCannotClaimRecipientsOwnNAT(t *testing.T) {
	runScenario(t, 1, func(t *testing.T, w world) {
		players := w.newConePlayers(3)
		target := netip.AddrPortFrom(players[1].machine.Site().PublicAddr(), 4000)
		if count := w.countPacketsAfterForgedIntroduction(players, target); count > 0 {
			t.Errorf("%d packets were sent to %v", count, target)
		}
	})
}

// An introduction holds its origin's address, which a RelayOnly player must not learn.
func TestRelayOnlyHostIntroducesNoMembers(t *testing.T) {
	runScenario(t, 1, func(t *testing.T, w world) {
		host := &player{t: t, machine: w.Home()}
		host.client = mustGet(session.Open(w.URL, punch.Config{Network: host.machine, Game: "test", Version: "1", RelayOnly: true}))
		defer host.client.Close()
		games := startGames(append([]*player{host}, w.newConePlayers(2)...)...)
		w.expectPairCount(3)
		expectFastFailover(t, games)
	})
}
