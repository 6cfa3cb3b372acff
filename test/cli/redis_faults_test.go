//go:build unix

package cli

import (
	"errors"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/testing/redistest"
	"github.com/punchthrough-net/punchthrough/internal/testing/testenv"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
	lobbies "github.com/punchthrough-net/punchthrough/pkg/session"
)

// A redisPair is two nodes that share one Redis.
type redisPair struct {
	t     *testing.T
	redis *redistest.Server
	key   string
	nodes [2]*process
}

func startRedisPair(t *testing.T) *redisPair {
	p := &redisPair{t: t, redis: redistest.Start(t), key: writeFile(t, "server.key", goldenFile)}
	for i := range p.nodes {
		p.nodes[i] = p.startNode()
		p.nodes[i].serverURL()
	}
	return p
}

func (p *redisPair) startNode() *process {
	return serverCommand(p.t, "--key-file", p.key, "--redis", p.redis.URL).startProcess()
}

func (p *redisPair) runRedis(args ...any) { must(0, p.redis.Client.Do(p.t.Context(), args...).Err()) }

// waitForWarning waits until each node has the warning kind or, if isExpected is false, lacks it.
func (p *redisPair) waitForWarning(kind string, isExpected bool) {
	for _, node := range p.nodes {
		waitUntil(p.t, "a change of "+kind, func() bool { return strings.Contains(node.getAdminPath("/metrics"), kind) == isExpected })
	}
}

// hostAtFirstNode starts a tunnel at the first node, and returns its code.
func (p *redisPair) hostAtFirstNode() string {
	game := startGame(p.t, "127.0.0.1:0").LocalAddr().String()
	return newCommand(p.t, "punch", "host", "--server", p.nodes[0].serverURL(), "--udp", game, "--json").startProcess().
		waitForStdout(`"event":"hosting","code":"(.*?)"`)
}

func (p *redisPair) joinAtSecondNode(code string) *process {
	return newCommand(p.t, "punch", "join", code, "--server", p.nodes[1].serverURL(), "--listen", "127.0.0.1:0", "--json").startProcess()
}

func TestNodeRestartsAndServesWhileRedisIsFull(t *testing.T) {
	t.Parallel()
	p := startRedisPair(t)
	earlier := p.hostAtFirstNode()
	p.runRedis("CONFIG", "SET", "maxmemory", "1")
	p.nodes[1].stopWithSignal(syscall.SIGTERM)
	p.nodes[1] = p.startNode()
	p.waitForWarning("redis_full", true)
	p.nodes[1].waitForStderr("Redis is out of memory")
	p.joinAtSecondNode(earlier).waitForStdout(`"event":"path"`)
	later := p.hostAtFirstNode()

	p.runRedis("CONFIG", "SET", "maxmemory", "0")
	p.waitForWarning("redis_full", false)
	p.joinAtSecondNode(later).waitForStdout(`"event":"path"`)
}

func TestReadOnlyRedisIsReportedToOperatorsAndPlayers(t *testing.T) {
	t.Parallel()
	p := startRedisPair(t)
	p.runRedis("REPLICAOF", "127.0.0.1", testenv.Address(t).Port())
	p.waitForWarning("redis_read_only", true)
	p.nodes[0].waitForStderr("Redis is read-only")
	p.nodes[0].runAdmin(1, "ban", "address:192.0.2.1").waitForStderr("Redis is read-only")
	p.startNode().expectExit(1).waitForStderr("this Redis is read-only")
	code := p.hostAtFirstNode()

	config := punch.Config{JoinTimeout: 3 * time.Second, NoPortMapping: true}
	endpoint, client := must(punch.Open(p.nodes[1].serverURL(), config)), must(lobbies.Open(p.nodes[1].serverURL(), config))
	defer endpoint.Close()
	defer client.Close()
	_, dialErr := endpoint.Dial(t.Context(), code)
	_, joinErr := client.Join(t.Context(), code, lobbies.Options{})
	for _, err := range []error{dialErr, joinErr} {
		if !errors.Is(err, punch.ErrServerDegraded) || !strings.Contains(err.Error(), "read-only") {
			t.Errorf("got %v; expected ErrServerDegraded for a read-only database", err)
		}
	}

	p.runRedis("REPLICAOF", "NO", "ONE")
	p.waitForWarning("redis_read_only", false)
	p.joinAtSecondNode(code).waitForStdout(`"event":"path"`)
	p.runRedis("CONFIG", "SET", "min-replicas-to-write", "1")
	p.waitForWarning("redis_read_only", true)
}
