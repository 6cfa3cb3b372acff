//go:build lab && linux

package cluster

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/server/daemon"
	"github.com/punchthrough-net/punchthrough/internal/testing/redistest"
	"github.com/punchthrough-net/punchthrough/internal/testing/testenv"
	"github.com/punchthrough-net/punchthrough/internal/tool/load"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/session"
	"github.com/punchthrough-net/punchthrough/test/programs"
)

const (
	playerCount, roundSize = 2000, 4
	// outageTime is longer than a node's lease, and than its wait for Redis.
	outageTime = 5 * time.Second
)

var nodeAddrs = []netip.Addr{netip.MustParseAddr("127.0.0.1"), netip.MustParseAddr("127.0.0.2")}

// loopback is the machine's network with nothing but loopback, where the service's name leads to addrs.
type loopback struct {
	socket.Network
	addrs []netip.Addr
}

func (*loopback) Addrs() ([]netip.Prefix, error) { return nil, nil }
func (*loopback) Watch(context.Context, func())  {}

func (l *loopback) ListenUDP(local netip.AddrPort) (socket.Conn, error) {
	return l.Network.ListenUDP(netip.AddrPortFrom(nodeAddrs[0], local.Port()))
}

func (l *loopback) Lookup(_ context.Context, host string) ([]netip.Addr, error) {
	if addr, err := netip.ParseAddr(host); err == nil {
		return []netip.Addr{addr}, nil
	}
	return l.addrs, nil
}

// A deployment is two real nodes, playerCount simulated players, and some real games.
type deployment struct {
	t         *testing.T
	url       string
	startNode func(node int)
	nodes     [2]*programs.Process
	admins    [2]netip.AddrPort
	swarm     *load.Swarm
	games     []*game
	clients   []*session.Client
	probes    [2]*session.Client
}

func startDeployment(t *testing.T, redis string) *deployment {
	d, binary, key, port := &deployment{t: t}, testenv.Build(t, "cmd/rendezvousd"), filepath.Join(t.TempDir(), "key"), testenv.Address(t).Port()
	programs.Run(t, exec.Command(binary, "keygen", key))
	d.admins = [2]netip.AddrPort{testenv.Address(t), testenv.Address(t)}
	d.startNode = func(node int) {
		d.nodes[node] = programs.Start(t, exec.Command(binary, "--key-file", key, "--redis", redis, "--state-dir", t.TempDir(), "--max-per-ip", "0",
			"--admin", d.admins[node].String(), "--listen", netip.AddrPortFrom(nodeAddrs[node], port).String(),
			"--public-host", "all.test", "--node-host", nodeAddrs[node].String()))
		d.url = d.nodes[node].WaitForLine(`^punch://\S+`)
	}
	d.startNode(0)
	d.startNode(1)
	d.swarm = mustSucceed(load.Start(t.Context(), load.Config{
		URL: mustSucceed(wire.ParseServerURL(d.url)), Network: &loopback{socket.System, nodeAddrs}, Players: playerCount, SessionSize: roundSize, PlayingPercent: 100, Rate: 500,
	}))
	t.Cleanup(d.swarm.Close)
	waitUntil(t, "the simulated players", func() bool { c := d.swarm.Gauges(); return c.In == playerCount && c.Playing == playerCount })
	t.Cleanup(func() {
		var closing sync.WaitGroup // since each may wait for a node that has gone
		for _, c := range d.clients {
			closing.Go(func() { c.Close() })
		}
		closing.Wait()
	})
	for i := range 8 {
		d.games = append(d.games, d.startGame(i%2, i%4 >= 2))
	}
	d.probes = [2]*session.Client{d.openClient(0, false), d.openClient(1, false)}
	return d
}

// openClient returns a client that first connects to node, and may use either node afterwards.
func (d *deployment) openClient(node int, relayed bool) *session.Client {
	network := &loopback{socket.System, nodeAddrs[node : node+1]}
	var isConnected atomic.Bool
	c := mustSucceed(session.Open(d.url, punch.Config{Network: pinnedNetwork{network, &isConnected}, RelayOnly: relayed, JoinTimeout: waitTimeout}))
	d.clients = append(d.clients, c)
	mustSucceed(c.List(d.t.Context(), session.Query{}))
	isConnected.Store(true)
	return c
}

type pinnedNetwork struct {
	*loopback
	isConnected *atomic.Bool
}

func (s pinnedNetwork) Lookup(ctx context.Context, host string) ([]netip.Addr, error) {
	if s.isConnected.Load() {
		return (&loopback{s.Network, nodeAddrs}).Lookup(ctx, host)
	}
	return s.loopback.Lookup(ctx, host)
}

// A game's guest sends numbered reliable messages at 20 Hz.
type game struct {
	code       string
	received   atomic.Uint64
	longestGap atomic.Int64
}

func (d *deployment) startGame(node int, relayed bool) *game {
	t := d.t
	// A loaded machine must not look like a lost host.
	host := mustSucceed(d.openClient(node, relayed).Host(t.Context(), session.Options{LateJoins: true, MaxPlayers: 32, HostTimeout: 5 * time.Second}))
	guest := mustSucceed(d.openClient(1-node, relayed).Join(t.Context(), host.Code(), session.Options{}))
	g := &game{code: host.Code()}
	var players sync.WaitGroup
	t.Cleanup(players.Wait)
	players.Go(func() {
		for n := uint64(0); t.Context().Err() == nil; n++ {
			if err := guest.SendToHost(binary.BigEndian.AppendUint64(nil, n), punch.Reliable); err != nil {
				t.Errorf("%s: the guest cannot send: %v", g.code, err)
				return
			}
			time.Sleep(50 * time.Millisecond)
		}
	})
	players.Go(func() {
		for last := time.Now(); ; {
			event, err := host.Next(t.Context())
			if err != nil {
				return
			}
			switch e := event.(type) {
			case session.Message:
				if n := binary.BigEndian.Uint64(e.Data); n != g.received.Add(1)-1 {
					t.Errorf("%s: message %d arrived out of order", g.code, n)
				}
				g.longestGap.Store(max(g.longestGap.Load(), int64(time.Since(last))))
				last = time.Now()
			case session.Ended:
				t.Errorf("%s: %v", g.code, e.Err)
			}
		}
	})
	return g
}

// expectSurvival checks that no game ends during outage, and prints how soon afterwards all can be joined.
func (d *deployment) expectSurvival(description string, liveNodes []int, outage func()) {
	t := d.t
	outage()
	recoveredAt := time.Now()
	var joins sync.WaitGroup
	for i, probe := range d.probes {
		joins.Go(func() {
			// A session made now is joined by the other probe, and then all the old ones.
			fresh, err := d.probes[1-i].Host(t.Context(), session.Options{})
			if err == nil {
				defer fresh.Leave()
				err = d.joinAndLeave(probe, fresh.Code())
			}
			for _, g := range d.games {
				err = errors.Join(err, d.joinAndLeave(probe, g.code))
			}
			if err != nil {
				t.Errorf("%s: %v", description, err)
			}
		})
	}
	joins.Wait()
	joined, gap := time.Since(recoveredAt), time.Duration(0)
	for _, g := range d.games {
		before := g.received.Load()
		waitUntil(t, "the game "+g.code, func() bool { return g.received.Load() > before })
		gap = max(gap, time.Duration(g.longestGap.Swap(0)))
	}
	// A player that has not yet detected its node's failure still counts as joined, so the nodes are queried too.
	waitUntil(t, "the simulated players", func() bool {
		c := d.swarm.Gauges()
		return c.Failed > 0 || c.In == playerCount && d.readMetric(liveNodes, "clients") >= playerCount+len(d.clients) && d.readMetric(liveNodes, "sessions") == playerCount/roundSize+len(d.games)
	})
	if c := d.swarm.Gauges(); c.Playing != playerCount || c.Failed != 0 {
		t.Errorf("%s: %+v", description, c)
	}
	fmt.Printf("%-28s every join made after %v (target 5s); longest gap in a game %v; all players at a node after %v\n",
		description, joined.Round(time.Millisecond), gap.Round(time.Millisecond), time.Since(recoveredAt).Round(time.Second/10))
}

// readMetric returns the sum of gauge over nodes.
func (d *deployment) readMetric(nodes []int, gauge string) (sum int) {
	for _, node := range nodes {
		metrics := mustSucceed(daemon.AdminClient{Admin: d.admins[node].String()}.SendRequest(d.t.Context(), http.MethodGet, "/metrics", nil))
		sum += mustSucceed(strconv.Atoi(regexp.MustCompile(`\nrendezvous_` + gauge + ` (\d+)`).FindStringSubmatch(metrics)[1]))
	}
	return sum
}

func (d *deployment) joinAndLeave(c *session.Client, code string) error {
	s, err := c.Join(d.t.Context(), code, session.Options{})
	if err != nil {
		return err
	}
	return s.Close()
}

func Test2000PlayersSurviveOutages(t *testing.T) {
	redis, both := redistest.Start(t), []int{0, 1}
	d := startDeployment(t, redis.URL)
	d.expectSurvival("Redis killed", both, func() {
		redis.Save()
		redis.Kill()
		time.Sleep(outageTime)
		redis.Restore()
	})
	d.expectSurvival("Redis hung", both, func() {
		redis.Signal(syscall.SIGSTOP)
		defer redis.Signal(syscall.SIGCONT)
		over := time.After(outageTime)
		// Meanwhile sessions are still made, and those that the nodes know of are joined.
		panicOnError(mustSucceed(d.probes[0].Host(t.Context(), session.Options{})).Close())
		panicOnError(errors.Join(d.joinAndLeave(d.probes[0], d.games[0].code), d.joinAndLeave(d.probes[0], d.games[1].code)))
		<-over
	})
	d.expectSurvival("Redis restarted empty", both, func() {
		redis.Kill()
		redis.Restart()
	})
	d.expectSurvival("a node killed and restarted", both, func() {
		d.nodes[1].Kill()
		d.startNode(1)
	})
	d.expectSurvival("a node killed permanently", both[1:], d.nodes[0].Kill)
}

func Test2000PlayersSurviveSentinelFailover(t *testing.T) {
	redis := redistest.StartSentinel(t)
	startDeployment(t, redis.URL).expectSurvival("a Sentinel failover", []int{0, 1}, redis.FailOver)
}
