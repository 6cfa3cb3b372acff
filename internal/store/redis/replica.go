package redis

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"go.uber.org/zap"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/store"
)

// A replica holds the records that Redis should contain: this node's, and the other nodes' as the
// follower knows them. It reports each change to the follower. The syncLoop owns it.
type replica struct {
	self     store.NodeID
	follower store.Follower
	queue    *queue
	log      *zap.Logger

	records map[wire.Code]record
	// version is the highest of any record seen.
	version uint64
	// unconfirmed holds the other nodes' codes for which Redis has an older record, or none. Their
	// nodes may still republish them.
	unconfirmed map[wire.Code]record
	// repairs lists the codes to correct in Redis: republished if this node owns them, otherwise
	// swept.
	repairs []wire.Code
	// unstored holds this node's codes that Redis had no memory for.
	unstored map[wire.Code]struct{}

	liveNodes []store.Node
	// knownNodes holds the nodes that are live or whose leases expired recently.
	knownNodes map[store.NodeID]bool
	// mayHaveOrphans reports that records may belong to nodes outside knownNodes.
	mayHaveOrphans bool
	revision       int64
}

func (m *replica) ownsCode(code wire.Code) bool { return m.records[code].nodeID() == m.self }

// startReload schedules this node's records for republishing, and marks all others unconfirmed.
func (m *replica) startReload() {
	m.repairs, m.mayHaveOrphans = nil, true
	for code, r := range m.records {
		if r.nodeID() == m.self {
			m.repairs = append(m.repairs, code)
		} else {
			m.unconfirmed[code] = ""
		}
	}
}

// finishRecovery accepts Redis's state for the unconfirmed codes, once every live node has had time
// to republish, and schedules orphaned records for sweeping.
func (m *replica) finishRecovery() {
	for code, r := range m.unconfirmed {
		if r == "" {
			m.removeRecord(code, m.records[code])
		} else {
			m.acceptRemoteRecord(code, r)
		}
	}
	if len(m.unconfirmed) > 0 || m.mayHaveOrphans {
		m.unconfirmed = map[wire.Code]record{}
	}
	if m.mayHaveOrphans {
		m.mayHaveOrphans = false
		for code, r := range m.records {
			if !m.knownNodes[r.nodeID()] {
				m.repairs = append(m.repairs, code)
			}
		}
	}
}

// buildRepair returns the command that corrects Redis's record for code.
func (m *replica) buildRepair(code wire.Code) command {
	switch {
	case m.ownsCode(code):
		return command{opcode: opRepublish, code: code, record: m.records[code]}
	case m.queue.isNextCallPut(code):
		return command{opcode: opSync}
	default:
		return command{opcode: opSweep, code: code}
	}
}

// applyChange handles c, a change from the log or a record from a reload.
func (m *replica) applyChange(c change) {
	known := m.records[c.code]
	switch {
	case c.released:
		m.applyRelease(c.code, c.record, known)
	case c.record == known:
		delete(m.unconfirmed, c.code)
	case c.record.nodeID() == m.self:
		// This is a write whose reply was lost, or one that a rollback restored.
		m.repairs = append(m.repairs, c.code)
	case c.record.writeVersion() > known.writeVersion():
		m.acceptRemoteRecord(c.code, c.record)
	case known.nodeID() != m.self:
		m.unconfirmed[c.code] = c.record
	}
}

// applyRelease handles the release of code with the final record last. known is the replica's
// record for code.
func (m *replica) applyRelease(code wire.Code, last, known record) {
	_, isUnconfirmed := m.unconfirmed[code]
	switch {
	case known.nodeID() == m.self, known == "" && last.nodeID() == m.self:
	case known == "", known.nodeID() == last.nodeID():
		m.removeRecord(code, last)
	case isUnconfirmed:
		m.unconfirmed[code] = ""
	default:
		m.removeRecord(code, known)
	}
}

// applyResult handles r, the result of this node's command c.
func (m *replica) applyResult(c command, r result) {
	switch c.opcode {
	case opClaim, opPut, opRepublish:
		switch {
		case r.err == nil:
			m.storeRecord(c.code, r.record)
		case c.opcode == opClaim:
		case errors.Is(r.err, errFull):
			m.storeRecord(c.code, r.record)
			m.unstored[c.code] = struct{}{}
		case c.opcode == opPut || m.ownsCode(c.code):
			m.acceptRemoteRecord(c.code, r.record)
		}
	case opRelease:
		if m.ownsCode(c.code) {
			delete(m.records, c.code)
			delete(m.unstored, c.code)
		}
	case opSweep:
		if _, isUnconfirmed := m.unconfirmed[c.code]; r.err == nil && !isUnconfirmed && m.records[c.code] != "" {
			m.removeRecord(c.code, m.records[c.code])
		}
	case opLead, opSync:
	}
}

func (m *replica) storeRecord(code wire.Code, r record) {
	m.records[code], m.version = r, max(m.version, r.writeVersion())
	delete(m.unconfirmed, code)
	delete(m.unstored, code)
}

// retryUnstored schedules the republishing of the records that Redis had no memory for.
func (m *replica) retryUnstored() {
	m.repairs = slices.AppendSeq(m.repairs, maps.Keys(m.unstored))
	clear(m.unstored)
}

// acceptRemoteRecord stores r, another node's record for code, and reports it to the follower.
func (m *replica) acceptRemoteRecord(code wire.Code, r record) {
	if entry, ok := m.decodeOrWarn(code, r); ok {
		m.storeRecord(code, r)
		m.follower.OnPut(code, entry)
		// Only after the callback is the follower certain to make no more writes under code.
		m.queue.cancelWrites(code)
	}
}

// removeRecord deletes code, and reports its release with the record last to the follower.
func (m *replica) removeRecord(code wire.Code, last record) {
	if entry, ok := m.decodeOrWarn(code, last); ok {
		delete(m.records, code)
		delete(m.unconfirmed, code)
		m.follower.OnRelease(code, entry)
	}
}

func (m *replica) decodeOrWarn(code wire.Code, r record) (store.Entry, bool) {
	entry, err := r.decodeEntry()
	if err != nil {
		m.log.Warn("skipped an entry in Redis", zap.ByteString("code", code[:]), zap.Error(err))
	}
	return entry, err == nil
}

// applyLeases updates the live nodes from leases. While recovering is true, a node that leases
// lacks stays live, because it may not have reconnected yet.
func (m *replica) applyLeases(leases []lease, recovering bool) {
	var liveNodes []store.Node
	knownNodes := map[store.NodeID]bool{}
	for _, l := range leases {
		node, err := decodeNode(l.nodeRecord)
		if err != nil {
			m.log.Warn("skipped a node in Redis", zap.Error(err))
			continue
		}
		knownNodes[node.ID] = true
		if l.remaining > 0 {
			liveNodes = append(liveNodes, node)
		}
	}
	for _, node := range m.liveNodes {
		replaced := func(other store.Node) bool { return other.Address() == node.Address() }
		if recovering && !knownNodes[node.ID] && !slices.ContainsFunc(liveNodes, replaced) {
			liveNodes = append(liveNodes, node)
		}
	}
	for id := range m.knownNodes {
		m.mayHaveOrphans = m.mayHaveOrphans || recovering || !knownNodes[id]
	}
	m.knownNodes = knownNodes
	slices.SortFunc(liveNodes, func(a, b store.Node) int { return cmp.Compare(a.ID, b.ID) })
	if !slices.Equal(liveNodes, m.liveNodes) {
		m.liveNodes = liveNodes
		m.follower.OnMembershipChange(slices.Clone(liveNodes))
	}
}

func (m *replica) applyRules(rules store.Rules) {
	if rules.Revision > m.revision {
		m.revision = rules.Revision
		m.queue.offerRules(rules)
		m.follower.OnRulesChange(rules)
	}
}
