// Package redis is the store that makes rendezvous servers on several machines one service. It
// works with a single Redis, Sentinel or Cluster.
//
// A node uses one script, which atomically renews its lease, reads the change log and executes its
// writes. The nodes, not Redis, are the source of truth: each republishes its own entries when
// Redis has lost them. docs/redis.md describes the URLs, the keys and each failure.
package redis

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"syscall"
	"time"

	goredis "github.com/redis/go-redis/v9"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/store"
)

// Config identifies a Redis and the node that connects to it.
type Config struct {
	// URL is redis://[[USER]:PASSWORD@]HOST[:PORT][/DB], or another form from docs/redis.md.
	URL  string
	Node store.Node
	// Root is the public key in the server URL, which all nodes must share.
	Root [32]byte
	// Log may be nil. It also receives go-redis's messages, for the whole process.
	Log *zap.Logger
}

type connection struct {
	node     store.NodeID
	queue    *queue
	follower chan store.Follower
	close    func() error
}

// Open joins the nodes that share the Redis in config. It fails if Redis is unreachable or rejects
// the node, and with [ErrOtherRoot] if those nodes have another key.
func Open(ctx context.Context, config Config) (store.Store, error) {
	target, err := parseURL(config.URL)
	if err != nil {
		return nil, fmt.Errorf("the Redis URL: %w", err)
	}
	log := zap.NewNop()
	if config.Log != nil {
		// Sampling is needed because one cause, such as a node of another release, may affect every
		// entry.
		log = config.Log.WithOptions(zap.WrapCore(func(core zapcore.Core) zapcore.Core {
			return zapcore.NewSamplerWithOptions(core, time.Minute, 10, 0)
		}))
	}
	goredis.SetLogger(libraryLogger{log})
	client, err := target.newClient()
	if err != nil {
		return nil, fmt.Errorf("the Redis URL: %w", err)
	}
	l := &syncLoop{
		client: client, node: config.Node, root: config.Root,
		self: config.Node.ID, queue: newQueue(), log: log, records: map[wire.Code]record{}, unconfirmed: map[wire.Code]record{},
		unstored: map[wire.Code]struct{}{},
	}
	stopCancellation := context.AfterFunc(ctx, func() { client.Close() })
	err = l.acquireLease()
	if !stopCancellation() {
		err = ctx.Err()
	}
	if err != nil {
		client.Close()
		return nil, fmt.Errorf("join the Redis at %s: %w%s", target.address, err, errorHint(err))
	}
	return startConnection(l), nil
}

func startConnection(l *syncLoop) *connection {
	c := &connection{node: l.self, queue: l.queue, follower: make(chan store.Follower, 1)}
	stop, released := make(chan struct{}), make(chan error)
	go func() {
		l.follower = <-c.follower
		if l.follower != nil {
			l.runUntilStopped(stop)
		}
		released <- l.releaseLease()
	}()
	c.close = sync.OnceValue(func() error {
		c.queue.close()
		close(c.follower)
		close(stop)
		// The node has stopped regardless, and a supervisor must not treat that as a crash.
		if err := <-released; err != nil {
			l.log.Warn("could not end this node's lease in Redis, so it will expire", zap.Error(err))
		}
		return nil
	})
	return c
}

// errorHint returns advice on the URL to append to the connection error err, or an empty string.
func errorHint(err error) string {
	switch {
	case goredis.IsAuthError(err):
		return "; check the user and password in the URL"
	case classifyError(err) == store.ReadOnly:
		return "; this Redis is read-only, so give the URL of a master that accepts writes"
	case goredis.HasErrorPrefix(err, "MOVED"):
		return "; this is a Cluster, so add cluster=true to the URL"
	case strings.Contains(err.Error(), "unknown command 'sentinel'"):
		return "; with master_name=, the URL must name a Sentinel, usually at port 26379"
	case goredis.HasErrorPrefix(err, "unknown command"):
		return "; if this is a Sentinel, add master_name=NAME to the URL"
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, os.ErrDeadlineExceeded), errors.Is(err, io.EOF), errors.Is(err, syscall.ECONNRESET):
		return "; check the firewall, and that the URL begins with rediss:// if Redis has TLS and with redis:// if not"
	}
	return ""
}

func (c *connection) Follow(follower store.Follower) { c.follower <- follower }

func (c *connection) Claim(code wire.Code, entry store.Entry, done func(error)) {
	c.queue.enqueueCall(command{opcode: opClaim, code: code, record: newRecord(c.node, entry)}, func(r result) { done(r.err) })
}

func (c *connection) Put(code wire.Code, entry store.Entry) {
	c.queue.enqueueWrite(command{opcode: opPut, code: code, record: newRecord(c.node, entry)})
}

func (c *connection) Release(code wire.Code, last store.Entry) {
	c.queue.enqueueWrite(command{opcode: opRelease, code: code, record: newRecord(c.node, last)})
}

func (c *connection) Sync(done func(error)) {
	c.queue.enqueueCall(command{opcode: opSync}, func(r result) { done(r.err) })
}

func (c *connection) ElectLeader(game wire.Game, done func(store.NodeID, error)) {
	c.queue.enqueueCall(command{opcode: opLead, game: game}, func(r result) { done(r.record.nodeID(), r.err) })
}

func (c *connection) PublishRules(rules store.Rules) {
	c.queue.offerRules(rules)
	c.queue.wakeLoop()
}

func (c *connection) Connected() bool { return c.queue.isConnected() }

func (c *connection) Health() store.Health { return c.queue.readHealth() }

func (c *connection) Close() error { return c.close() }

// A libraryLogger logs go-redis's messages at debug level. They repeat at every retry what the
// syncLoop reports once.
type libraryLogger struct{ log *zap.Logger }

func (l libraryLogger) Printf(_ context.Context, format string, args ...any) {
	l.log.Debug("go-redis", zap.String("message", fmt.Sprintf(format, args...)))
}
