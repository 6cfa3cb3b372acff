package redis

import (
	"context"
	_ "embed" // for the script
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/store"
)

// The keys share a hash tag, so that in a Redis Cluster one script can access them all.
const (
	keyPrefix  = "{punchthrough}:"
	stateKey   = keyPrefix + "state"
	entriesKey = keyPrefix + "entries"
	nodesKey   = keyPrefix + "nodes"
	logKey     = keyPrefix + "log"
	leadPrefix = keyPrefix + "lead:"
)

const (
	// maxLogLength is how many changes a node may miss before it must reload.
	maxLogLength = 16384
	// fullLogTTL is how long changes are kept while Redis is out of memory. Every live node has read older ones.
	fullLogTTL = 2 * renewInterval
	// These limit one exchange to a few milliseconds of Redis's time.
	maxPageSize  = 1024
	maxBatchSize = 256
	// outageThreshold is the gap between calls from which the script concludes that Redis was
	// unavailable. Every lease survives a shorter gap.
	outageThreshold = renewInterval * 3 / 2
)

//go:embed exchange.lua
var exchangeSource string

var exchangeScript = goredis.NewScript(fmt.Sprintf(
	"local LEASE, ORPHAN_TTL, RECOVERY_PERIOD, OUTAGE_THRESHOLD, LEADER_TTL_MS, LOG_LENGTH, FULL_LOG_TTL_MS, PAGE_SIZE = %d, %d, %d, %d, %d, %d, %d, %d %s",
	store.NodeLease.Microseconds(), store.OrphanTTL.Microseconds(), store.RecoveryPeriod.Microseconds(),
	outageThreshold.Microseconds(), store.LeaderTTL.Milliseconds(), maxLogLength, fullLogTTL.Milliseconds(), maxPageSize, exchangeSource))

// ErrOtherRoot reports that Redis serves live nodes with a different root key.
var ErrOtherRoot = errors.New("its live nodes have another key, and so another server URL: give every node the same key file")

// A logCursor is a node's position in the change log, and in a reload.
type logCursor struct {
	// epoch changes when Redis loses its entries.
	epoch string
	// position is the ID of the last change read from the log.
	position string
	// scanCursor is the HSCAN cursor of a reload in progress, or empty.
	scanCursor string
}

// A request holds the arguments of one call of the script.
type request struct {
	logCursor
	node store.Node
	root [32]byte
	// sequence numbers the node's requests from 1.
	sequence uint64
	// version is the highest record version that the node has seen.
	version uint64
	// revision is that of the latest rules that the node has received.
	revision     int64
	offeredRules store.Rules
	leaving      bool
	commands     []command
}

type command struct {
	opcode opcode
	code   wire.Code
	record record
	game   wire.Game
}

// An opcode names one of the script's operations.
type opcode string

const (
	opClaim     opcode = "claim"
	opPut       opcode = "put"
	opRepublish opcode = "refile"
	opRelease   opcode = "release"
	opSweep     opcode = "sweep"
	opLead      opcode = "lead"
	opSync      opcode = "sync"
)

// A cursorStatus is the result of comparing a node's logCursor with the log.
type cursorStatus string

const (
	// statusCurrent is the only status in which commands are executed.
	statusCurrent cursorStatus = "current"
	// statusReload means that the log cannot bring the node up to date.
	statusReload cursorStatus = "reload"
)

// A reply holds the results of one call of the script.
type reply struct {
	logCursor
	status cursorStatus
	// recoveryLeft is the remainder of [store.RecoveryPeriod], or zero.
	recoveryLeft time.Duration
	// isFull is true if Redis was at its maxmemory.
	isFull bool
	// rules has Data only if the node has not received this revision.
	rules   store.Rules
	leases  []lease
	changes []change
	results []result
	// page is the next part of a reload.
	page []change
}

type lease struct {
	nodeRecord string
	// remaining is not positive once the lease has expired.
	remaining time.Duration
}

type change struct {
	code     wire.Code
	record   record
	released bool
}

type result struct {
	err error
	// record is the code's current record. For opLead it holds only the leader's ID.
	record record
}

// errFull is the result of a write that would add an entry to a Redis that is out of memory.
var errFull = fmt.Errorf("%w: Redis is out of memory", store.ErrUnavailable)

var outcomeErrors = map[string]error{"taken": store.ErrTaken, "settling": store.ErrUnavailable, "full": errFull}

// classifyError returns the health of a Redis whose exchange failed with err.
func classifyError(err error) store.Health {
	// These are a replica, a master that cannot save, and one that lacks min-replicas-to-write.
	for _, prefix := range []string{"READONLY", "MISCONF", "NOREPLICAS"} {
		if goredis.HasErrorPrefix(err, prefix) {
			return store.ReadOnly
		}
	}
	return store.Unreachable
}

// runExchange calls the script with r through client, and waits at most callTimeout.
func runExchange(client goredis.Scripter, r request) (reply, error) {
	keys := []string{stateKey, entriesKey, nodesKey, logKey}
	args := []any{
		binary.BigEndian.AppendUint64(nil, uint64(r.node.ID)), r.sequence, r.node.Address(), encodeNode(r.node), r.root[:],
		r.epoch, r.position, r.version, r.scanCursor, formatRevision(r.revision), formatRevision(r.offeredRules.Revision), r.offeredRules.Data, r.leaving,
	}
	for _, c := range r.commands {
		args = append(args, string(c.opcode), c.code[:], string(c.record))
		if c.opcode == opLead {
			keys = append(keys, fmt.Sprintf("%s%q%q", leadPrefix, c.game.Name, c.game.Version))
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
	defer cancel()
	lists, err := exchangeScript.Run(ctx, client, keys, args...).Slice()
	switch {
	case goredis.HasErrorPrefix(err, "OTHERROOT"):
		return reply{}, ErrOtherRoot
	case err != nil:
		return reply{}, err
	}
	return parseReply(lists, len(r.commands))
}

// formatRevision returns revision as a string that sorts numerically, because Lua's numbers cannot
// hold 64 bits.
func formatRevision(revision int64) string {
	if revision <= 0 {
		return ""
	}
	return fmt.Sprintf("%019d", revision)
}

var errBadReply = errors.New("the script's reply is malformed")

func parseReply(lists []any, commands int) (reply, error) {
	var parts [5][]string
	if len(lists) != len(parts) {
		return reply{}, errBadReply
	}
	for i, list := range lists {
		part := goredis.NewCmdResult(list, nil)
		var err error
		parts[i], err = part.StringSlice()
		if err != nil || i > 0 && len(parts[i])%2 != 0 {
			return reply{}, errBadReply
		}
	}
	head, nodes, changes, results, page := parts[0], parts[1], parts[2], parts[3], parts[4]
	if len(head) != 8 || cursorStatus(head[0]) == statusCurrent && len(results) != 2*commands {
		return reply{}, errBadReply
	}
	r := reply{
		status: cursorStatus(head[0]), isFull: head[7] != "", logCursor: logCursor{head[1], head[2], head[3]},
		recoveryLeft: parseMicroseconds(head[4]), rules: store.Rules{Revision: parseInteger(head[5]), Data: []byte(head[6])},
	}
	for pair := range slices.Chunk(nodes, 2) {
		r.leases = append(r.leases, lease{pair[0], parseMicroseconds(pair[1])})
	}
	for pair := range slices.Chunk(changes, 2) {
		if kind := pair[0]; kind == "filed" || kind == "released" {
			r.changes = appendChange(r.changes, pair[1], kind == "released")
		}
	}
	for pair := range slices.Chunk(results, 2) {
		r.results = append(r.results, result{outcomeErrors[pair[0]], record(pair[1])})
	}
	for pair := range slices.Chunk(page, 2) {
		r.page = appendChange(r.page, pair[0]+pair[1], false)
	}
	return r, nil
}

// appendChange parses text, a code followed by a record, and appends it to changes.
func appendChange(changes []change, text string, released bool) []change {
	c := change{released: released}
	c.record = record(text[copy(c.code[:], text):])
	return append(changes, c)
}

// parseInteger returns the decimal value of text, or zero if it is empty.
func parseInteger(text string) int64 {
	n, _ := strconv.ParseInt(text, 10, 64)
	return n
}

func parseMicroseconds(text string) time.Duration {
	return time.Duration(parseInteger(text)) * time.Microsecond
}
