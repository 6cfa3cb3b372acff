package redis

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	goredis "github.com/redis/go-redis/v9"
	"go.uber.org/zap"

	"github.com/punchthrough-net/punchthrough/internal/platform/timer"
	"github.com/punchthrough-net/punchthrough/internal/store"
)

const (
	renewInterval = store.NodeLease / 3
	retryInterval = 200 * time.Millisecond
	// watchTimeout bounds one blocking read of the change log.
	watchTimeout = 30 * time.Second
)

// A syncLoop is the only goroutine that calls the script and the follower. It runs one exchange at
// a time, and an exchange writes only when its node has read the whole log, so the follower
// receives changes and results in the order that they happened.
type syncLoop struct {
	replica
	client goredis.UniversalClient
	node   store.Node
	root   [32]byte

	logCursor logCursor
	sequence  uint64
	// storedRevision is the revision of the rules in Redis.
	storedRevision int64
	// logChanged delivers the ID of a change in the log. It is nil while no watchLog call is
	// running.
	logChanged     chan string
	watchRetryTime time.Time
	// recoveryEnd is when the other nodes will have had time to reconnect after the last outage.
	recoveryEnd time.Time
}

func (l *syncLoop) buildRequest() request {
	l.sequence++
	r := request{logCursor: l.logCursor, node: l.node, root: l.root, sequence: l.sequence, version: l.version, revision: l.revision}
	if rules := l.queue.offerRules(store.Rules{}); rules.Revision > l.storedRevision {
		r.offeredRules = rules
	}
	return r
}

// acquireLease makes the node's first exchange.
func (l *syncLoop) acquireLease() error {
	reply, err := runExchange(l.client, l.buildRequest())
	l.advanceCursor(reply)
	return err
}

// runUntilStopped makes exchanges, retrying after errors, until stop is closed.
func (l *syncLoop) runUntilStopped(stop <-chan struct{}) {
	for {
		delay, err := l.syncOnce()
		if err != nil {
			delay = retryInterval
			l.handleError(err)
		}
		if !l.waitForWork(delay, err == nil, stop) {
			return
		}
	}
}

// releaseLease sends the queued writes, ends the lease and closes the client.
func (l *syncLoop) releaseLease() (err error) {
	for deadline := time.Now().Add(callTimeout); l.follower != nil && !l.queue.isEmpty() && err == nil && time.Now().Before(deadline); {
		_, err = l.syncOnce()
	}
	if err == nil {
		request := l.buildRequest()
		request.leaving, request.scanCursor = true, ""
		_, err = runExchange(l.client, request)
	}
	l.queue.setConnected(false)
	l.queue.failRejectedCalls()
	return errors.Join(err, l.client.Close())
}

// syncOnce makes one exchange, and returns the delay before the next is due.
func (l *syncLoop) syncOnce() (time.Duration, error) {
	l.queue.pruneReleases(l.ownsCode)
	request := l.buildRequest()
	repairs := l.repairs[:min(len(l.repairs), maxBatchSize)]
	for _, code := range repairs {
		request.commands = append(request.commands, l.buildRepair(code))
	}
	// Queued calls wait until a reload has finished.
	var calls []*call
	if l.logCursor.scanCursor == "" {
		calls = l.queue.peekBatch(maxBatchSize - len(repairs))
	}
	for _, c := range calls {
		if c.cancelled {
			c.command = command{opcode: opSync}
		}
		request.commands = append(request.commands, c.command)
	}

	start := time.Now()
	reply, err := l.waitForExchange(request)
	if err != nil {
		return 0, err
	}
	l.recordMemoryState(reply.isFull)
	if l.queue.setConnected(true) {
		l.log.Info("reconnected to Redis")
		l.recoveryEnd = time.Now().Add(store.RecoveryPeriod) // This also covers an outage too short for the script to detect.
	}
	if reply.recoveryLeft > 0 {
		l.recoveryEnd = timer.Latest(l.recoveryEnd, time.Now().Add(reply.recoveryLeft))
	}
	l.applyChanges(reply)
	if reply.status == statusCurrent {
		if request.scanCursor == "" && reply.recoveryLeft == 0 {
			l.finishRecovery()
		}
		l.applyResults(request.commands, reply.results, len(repairs), calls)
	}
	for _, change := range reply.page {
		l.applyChange(change)
	}
	l.advanceCursor(reply)
	if !reply.isFull {
		l.retryUnstored()
	}
	if reply.status != statusCurrent || request.scanCursor != "" || len(l.repairs) > 0 {
		return 0, nil
	}
	return reply.limitDelay(renewInterval - time.Since(start)), nil
}

// recordMemoryState sets the health after an exchange that succeeded. While isFull, other nodes may
// own codes that Redis does not have, so the recovery period is extended.
func (l *syncLoop) recordMemoryState(isFull bool) {
	if !isFull {
		if l.queue.swapHealth(store.Healthy) == store.OutOfMemory {
			l.log.Info("Redis has free memory again")
		}
		return
	}
	l.recoveryEnd = timer.Latest(l.recoveryEnd, time.Now().Add(store.RecoveryPeriod))
	if l.queue.swapHealth(store.OutOfMemory) != store.OutOfMemory {
		l.log.Error("Redis is out of memory; games continue, but new sessions are known only to their own node; raise its maxmemory")
	}
}

// waitForExchange runs the exchange for request, and meanwhile completes the calls that the queue
// rejects.
func (l *syncLoop) waitForExchange(request request) (r reply, err error) {
	finished := make(chan struct{})
	go func() {
		defer close(finished)
		r, err = runExchange(l.client, request)
	}()
	for {
		select {
		case <-finished:
			return r, err
		case <-l.queue.wake:
			l.queue.failRejectedCalls()
		}
	}
}

func (l *syncLoop) applyChanges(r reply) {
	l.applyLeases(r.leases, r.recoveryLeft > 0)
	l.applyRules(r.rules)
	for _, change := range r.changes {
		l.applyChange(change)
	}
}

// applyResults handles the results of commands: first repairs repair commands, then calls.
func (l *syncLoop) applyResults(commands []command, results []result, repairs int, calls []*call) {
	l.repairs = l.repairs[repairs:]
	for i, r := range results[:repairs] {
		if commands[i].opcode == opRepublish && !l.ownsCode(commands[i].code) {
			l.repairs = append(l.repairs, commands[i].code) // A change in the same reply took the code away.
		} else {
			l.applyResult(commands[i], r)
		}
	}
	for i, r := range results[repairs:] {
		c := calls[i]
		l.queue.completeFirst()
		if !c.cancelled {
			l.applyResult(c.command, r)
		} else if c.opcode == opPut {
			l.repairs = append(l.repairs, c.code)
		}
		if c.opcode == opSync && time.Now().Before(l.recoveryEnd) {
			r.err = store.ErrUnavailable
		}
		if c.done != nil {
			c.done(r)
		}
	}
}

// advanceCursor stores the position in r, and starts a reload if r requires one.
func (l *syncLoop) advanceCursor(r reply) {
	l.logCursor, l.storedRevision = r.logCursor, r.rules.Revision
	if r.status == statusReload {
		if l.sequence > 1 {
			l.log.Info("reloading: Redis has lost changes, or this node has missed them")
		}
		l.logCursor.scanCursor, l.logChanged = "0", nil
		l.startReload()
	}
}

// limitDelay shortens delay to the end of the recovery period or of a lease, neither of which is
// logged.
func (r reply) limitDelay(delay time.Duration) time.Duration {
	for _, l := range r.leases {
		if l.remaining > 0 {
			delay = min(delay, l.remaining)
		}
	}
	return min(delay, cmp.Or(r.recoveryLeft, delay))
}

func (l *syncLoop) handleError(err error) {
	health := classifyError(err)
	if l.queue.swapHealth(health) != health {
		message := "lost the connection to Redis"
		if health == store.ReadOnly {
			message = "Redis is read-only"
		}
		l.log.Error(message+"; games continue, and this node retries", zap.Error(err))
	}
	l.queue.setConnected(false)
	l.logChanged = nil
	if errors.Is(err, ErrOtherRoot) {
		l.logCursor = logCursor{} // Reconnect as a new node, which never displaces the others.
	}
	if cluster, ok := l.client.(*goredis.ClusterClient); ok {
		// An unresponsive master sends no redirection to its successor.
		cluster.ReloadState(context.Background())
	}
}

// waitForWork waits for delay or, if up is true, until there is a write to send or a change to
// read. It returns false once stop is closed.
func (l *syncLoop) waitForWork(delay time.Duration, up bool, stop <-chan struct{}) bool {
	timer := time.NewTimer(delay)
	defer timer.Stop()
	for {
		l.queue.failRejectedCalls()
		select {
		case <-stop:
			return false
		default:
		}
		if delay <= 0 || up && (!l.queue.isEmpty() || l.queue.offerRules(store.Rules{}).Revision > l.storedRevision) {
			return true
		}
		if up && l.logChanged == nil && time.Now().After(l.watchRetryTime) {
			l.logChanged = make(chan string, 1)
			go watchLog(l.client, l.logCursor.position, l.logChanged)
		}
		select {
		case <-stop:
		case <-l.queue.wake:
		case <-timer.C:
			return true
		case id, ok := <-l.logChanged:
			l.logChanged = nil
			if !ok {
				l.watchRetryTime = time.Now().Add(renewInterval / 2)
			}
			if !ok || isLaterID(id, l.logCursor.position) {
				return true
			}
		}
	}
}

// watchLog sends to logChanged the ID of the first change after position, or position itself after
// watchTimeout. On an error it only closes logChanged, and changes then arrive with the lease
// renewals.
func watchLog(client goredis.UniversalClient, position string, logChanged chan<- string) {
	defer close(logChanged)
	streams, err := client.XRead(context.Background(), &goredis.XReadArgs{Streams: []string{logKey, position}, Count: 1, Block: watchTimeout}).Result()
	if errors.Is(err, goredis.Nil) {
		logChanged <- position
	} else if len(streams) > 0 && len(streams[0].Messages) > 0 {
		logChanged <- streams[0].Messages[0].ID
	}
}

// isLaterID reports whether the stream ID a follows b.
func isLaterID(a, b string) bool {
	aTime, aCount, _ := strings.Cut(a, "-")
	bTime, bCount, _ := strings.Cut(b, "-")
	return cmp.Or(cmp.Compare(parseInteger(aTime), parseInteger(bTime)), cmp.Compare(parseInteger(aCount), parseInteger(bCount))) > 0
}
