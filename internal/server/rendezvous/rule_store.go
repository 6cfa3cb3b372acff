package rendezvous

import (
	"cmp"
	"errors"
	"maps"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/punchthrough-net/punchthrough/internal/server/access"
	"github.com/punchthrough-net/punchthrough/internal/server/relay"
	"github.com/punchthrough-net/punchthrough/internal/store"
)

// A ruleStore holds this node's replica of the operator's rules. It merges edits
// from the admin commands, the rules file and the other nodes, and writes the
// result back to the file and the cluster's store.
type ruleStore struct {
	log    *zap.Logger
	writer access.Writer

	mu      sync.Mutex
	file    rulesFile
	current *access.Rules
	enforce func(*access.Rules)
	// shared is nil for a standalone server.
	shared store.Store
	// revision is the highest that this node has offered to shared or received from it.
	revision int64
	// isRestoreFailing is true while a deleted file cannot be written again.
	isRestoreFailing bool
}

func openRuleStore(config Config) (*ruleStore, error) {
	s := &ruleStore{log: config.Log, writer: access.NewWriter(), file: rulesFile{path: config.RulesFile}}
	saved, err := s.file.readIfChanged()
	if err != nil {
		return nil, err
	}
	s.current = cmp.Or(saved, &access.Rules{})
	if saved != nil && saved.NeedsSaving() {
		s.logError(s.file.writeRules(saved))
	}
	return s, nil
}

// startEnforcing passes the rules to enforce, now and at each change, and offers them to
// shared, which may be nil. The caller holds mu.
func (s *ruleStore) startEnforcing(enforce func(*access.Rules), shared store.Store) {
	s.enforce, s.shared = enforce, shared
	enforce(s.current)
	if !s.current.Equal(&access.Rules{}) {
		s.shareAtRevision(max(s.current.Revision, 1))
	}
}

// shareAtRevision sends the current rules to the cluster's store, if there is one, with revision.
func (s *ruleStore) shareAtRevision(revision int64) {
	if s.shared != nil {
		s.revision = revision
		s.shared.PublishRules(store.Rules{Revision: revision, Data: s.current.FormatRecord(revision)})
	}
}

// shareRules shares the current rules under a revision above every one that this node knows.
func (s *ruleStore) shareRules() { s.shareAtRevision(max(s.revision+1, time.Now().UnixMilli())) }

// setCurrent enforces rules, and reports whether they differ from the current ones.
func (s *ruleStore) setCurrent(rules *access.Rules) (changed bool) {
	if rules.Equal(s.current) {
		return false
	}
	s.current = rules
	s.enforce(rules)
	return true
}

// mergeFile merges what the operator has put in the file. It must succeed before
// the file is written, so that no edit is overwritten, even one with a syntax error.
func (s *ruleStore) mergeFile() error {
	edited, err := s.file.readIfChanged()
	if edited == nil {
		return err
	}
	if s.setCurrent(s.current.Merge(edited)) {
		s.shareRules()
	}
	s.logError(s.file.writeRules(s.current))
	return nil
}

// mergeShared merges the rules that the cluster's store holds, and offers the result if the store lacks part of it.
func (s *ruleStore) mergeShared(record store.Rules) {
	s.mu.Lock()
	defer s.mu.Unlock()
	sharePending := s.revision > record.Revision
	s.revision = max(s.revision, record.Revision)
	received, err := access.ParseRules(time.Now(), record.Data)
	if err != nil {
		s.log.Error("cannot read the rules from another node", zap.Error(err))
		return
	}
	changed := s.setCurrent(s.current.Merge(received))
	// A pending offer will replace record, and needs renewing only if it lacks part of record.
	if sharePending && changed || !sharePending && !s.current.Equal(received) {
		s.shareRules()
	}
	if changed {
		s.logError(s.saveRules())
	}
}

func (s *ruleStore) saveRules() error {
	if err := s.mergeFile(); err != nil {
		return err
	}
	return s.file.writeRules(s.current)
}

func (s *ruleStore) logError(saveErr error) {
	if saveErr != nil {
		s.log.Error("the rules are in effect, but not saved on this node", zap.Error(saveErr))
	}
}

// editRules applies change, unless the result cannot be saved.
func (s *ruleStore) editRules(change func(*access.Rules) error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.mergeFile(); err != nil {
		return err
	}
	next, err := s.current.Edit(time.Now(), s.writer, change)
	if err != nil {
		return err
	}
	if err := s.file.writeRules(next); err != nil {
		return err
	}
	if s.setCurrent(next) {
		s.shareRules()
	}
	return nil
}

// Rules returns the operator's rules. The caller must not modify them.
func (s *Server) Rules() *access.Rules {
	s.rules.mu.Lock()
	defer s.rules.mu.Unlock()
	return s.rules.current
}

// ChangeRules calls change on a copy of the rules, and then saves and enforces the result on every
// node.
func (s *Server) ChangeRules(change func(*access.Rules) error) error {
	switch s.cluster.readHealth() {
	case store.Unreachable:
		return errors.New("this node cannot reach Redis, so the other nodes would not enforce the change; try again when it can")
	case store.ReadOnly:
		return errors.New("the cluster's Redis is read-only, so the other nodes would not enforce the change; try again when it accepts writes")
	case store.Healthy, store.OutOfMemory:
	}
	return s.rules.editRules(change)
}

// ReloadRules merges the edits that have been made to [Config.RulesFile].
func (s *Server) ReloadRules() error {
	s.rules.mu.Lock()
	defer s.rules.mu.Unlock()
	return s.rules.mergeFile()
}

// RestoreRulesFile writes [Config.RulesFile] again if it has been deleted, so that a restart keeps
// the rules in effect. It logs only the first of consecutive failures.
func (s *Server) RestoreRulesFile() {
	r := s.rules
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.file.isDeleted() {
		r.isRestoreFailing = false
		return
	}
	err := r.file.writeRules(r.current)
	if err == nil {
		r.log.Warn("the rules file was deleted, and has been written again; remove rules with the admin commands", zap.String("file", r.file.path))
	} else if !r.isRestoreFailing {
		r.logError(err)
	}
	r.isRestoreFailing = err != nil
}

// enforceRules applies rules to the signaling server and the built-in relay at once, and to each separate relay at its next probe.
func (s *Server) enforceRules(rules *access.Rules) {
	s.signaling.SetRules(rules)
	bans := relay.NewBanList(s.url.Root, maps.Keys(rules.Bans))
	s.relay.SetBans(bans)
	s.relayPool.bans.Store(bans)
}
