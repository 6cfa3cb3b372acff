//go:build linux

package main

import (
	"sync"
	"time"

	"github.com/punchthrough-net/punchthrough/bench/internal/measure"
	"github.com/punchthrough-net/punchthrough/test/natlab"
)

const (
	// hostIdleTime is how long a ready host idles before the join, so that it has finished discovering its addresses.
	hostIdleTime = time.Second
	// hostStartTime is how long a deployment holds setupMutex after it has started the host's process.
	hostStartTime = 50 * time.Millisecond
	// exclusiveJoinTime is how long a join holds setupMutex. It covers the CPU time of every contender's start.
	exclusiveJoinTime = 200 * time.Millisecond
)

// A contender is one configuration of a product that connects two players.
type contender struct {
	name string
	// deploy starts the servers and the host, without waiting for the host to be ready.
	deploy func(machines) deployment
	// skipsJoins and skipsDisruptions exclude the contender from that part of the benchmark.
	skipsJoins, skipsDisruptions bool
	// joinTarget bounds the ratio of Punchthrough's join times to this contender's.
	joinTarget measure.Target
}

// A deployment is a contender's servers and host in one lab.
type deployment interface {
	// waitUntilReady returns when the host can be joined.
	waitUntilReady()
	// join starts a game on the joiner's machine, and then the process that carries its packets.
	join() *natlab.Game
}

// machines are those of one lab, each at a site of its own.
type machines struct{ server, host, joiner *natlab.Machine }

// halfOfPeer is the default target against a peer.
var halfOfPeer = measure.AtMost(0.5).Times()

// listPeers returns every contender but Punchthrough.
func listPeers() (peers []*contender) {
	for _, s := range setups {
		// Recovery would need an ICE restart, which is the application's code.
		c := &contender{name: "pion/ice, " + s.name, deploy: s.deploy, skipsDisruptions: true, joinTarget: halfOfPeer}
		if s.tuned {
			c.joinTarget = measure.AtMost(0.4).Times()
		}
		peers = append(peers, c)
	}
	return append(peers,
		&contender{name: "Tailscale", deploy: deployTailscale, joinTarget: halfOfPeer},
		// Its times exclude the process's start and its login, so they have no target.
		&contender{name: "Tailscale, already running", deploy: deployRunningTailscale, skipsDisruptions: true},
		&contender{name: "go-libp2p", deploy: libp2pCarrier("datagrams").deploy, joinTarget: halfOfPeer},
		&contender{name: "go-libp2p, streams", deploy: libp2pCarrier("streams").deploy, skipsJoins: true})
}

// setupMutex is held to build a lab or start a process, so that those do not distort another join's time.
var setupMutex sync.Mutex

func withSetupLock(f func()) {
	setupMutex.Lock()
	defer setupMutex.Unlock()
	f()
}

// A natPair is the NATs of the two players.
type natPair struct{ host, joiner natlab.NAT }

// startGame deploys c in l with the players behind nats, and joins the host.
func (c *contender) startGame(l *natlab.Lab, nats natPair) (m machines, game *natlab.Game) {
	var d deployment
	withSetupLock(func() {
		m = machines{l.Site(natlab.Public).Machine(), l.Site(nats.host).Machine(), l.Site(nats.joiner).Machine()}
		d = c.deploy(m)
		time.Sleep(hostStartTime)
	})
	d.waitUntilReady()
	time.Sleep(hostIdleTime)
	withSetupLock(func() {
		game = d.join()
		time.Sleep(time.Until(game.StartTime().Add(exclusiveJoinTime)))
	})
	return m, game
}
