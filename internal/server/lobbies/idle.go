package lobbies

import (
	"maps"
	"slices"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/timer"
	"github.com/punchthrough-net/punchthrough/internal/protocol/lobby"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/server/election"
)

const (
	// idleTimeout is how long a lobby stays decoded after its last use. It exceeds
	// the interval between a new member's first two health reports.
	idleTimeout = 10 * time.Second
	// idleCheckInterval is the granularity of idleTimeout, so that lobbies share the timer's wake-ups.
	idleCheckInterval = 100 * time.Millisecond
	// maxPackedPerAdvance bounds the time for which one call to [Table.Advance] packs lobbies.
	maxPackedPerAdvance = 32
)

// A packedLobby is the content of an idle lobby's workingSet. Encoded, it takes a sixth of the memory.
type packedLobby struct {
	_       struct{} `cbor:",toarray"`
	Records wire.Records
	// Unpublished has the records that have changed since the last revision.
	Unpublished wire.Records
	// Commands has more rejections than the records do.
	Commands map[wire.MemberID]wire.CommandHistory
	Reports  []packedReport
}

// A packedReport omits when the report was received, which matters only during a confirmation round.
type packedReport struct {
	_      struct{} `cbor:",toarray"`
	Member wire.MemberID
	Report wire.HealthReport
	RTT    time.Duration
}

// An idlePacker replaces the workingSet of each idle lobby by its encoding, and decodes it again on use.
type idlePacker struct {
	// now is the time of the last call to packIdleLobbies.
	now time.Time
	// checks has every lobby that is not packed.
	checks  timer.Queue[*Instance]
	encoder wire.Encoder
}

// activate makes the workingSet of l available, and restarts its idleTimeout.
func (l *Instance) activate() {
	if l.workingSet == nil {
		l.packer.installWorkingSet(l, l.readWorkingSet())
	}
	l.lastUsed = l.packer.now
}

// readWorkingSet returns the workingSet of l, or a decoded copy if l is packed.
func (l *Instance) readWorkingSet() *workingSet {
	if l.workingSet != nil {
		return l.workingSet
	}
	set, _ := decodeWorkingSet(l.packed) // packLobby has checked it
	return set
}

func (p *idlePacker) installWorkingSet(l *Instance, set *workingSet) {
	l.workingSet, l.packed = set, nil
	l.idleCheck.Owner, l.rerankTimer.Owner, l.lastUsed = l, l, p.now
	p.scheduleCheck(l)
}

func (p *idlePacker) scheduleCheck(l *Instance) {
	p.checks.ScheduleAt(&l.idleCheck, timer.RoundDown(l.lastUsed.Add(idleTimeout+idleCheckInterval), idleCheckInterval))
}

// packIdleLobbies packs the lobbies that have been unused for idleTimeout at now.
func (p *idlePacker) packIdleLobbies(now time.Time) {
	p.now = now
	for range maxPackedPerAdvance {
		l, isDue := p.checks.PopDue(now)
		if !isDue {
			return
		}
		if l.hasPendingWork() {
			l.lastUsed = now
		}
		if now.Sub(l.lastUsed) < idleTimeout {
			p.scheduleCheck(l)
		} else {
			p.packLobby(l)
		}
	}
}

// hasPendingWork reports whether l has state that a packedLobby omits, or a member without a binding. A restored
// lobby's grace period is no such state: it is over after idleTimeout, unless Env.RecoveryDeadline renews it.
func (l *Instance) hasPendingWork() bool {
	return len(l.pendingJoins) > 0 || !l.rerankAt.IsZero() || !l.ballot.IsEmpty() || l.hasSuspicion() || len(l.bindings) != len(l.state.Members)
}

// packLobby packs l. A lobby that is past a limit of the decoder stays decoded for good.
func (p *idlePacker) packLobby(l *Instance) {
	packed := packedLobby{Records: l.records, Unpublished: l.state.UpdateRecords(maps.Clone(l.records), &p.encoder), Commands: l.state.Commands}
	for id, report := range l.health {
		packed.Reports = append(packed.Reports, packedReport{Member: id, Report: report.HealthReport, RTT: report.RTT})
	}
	encoded := p.encoder.Encode(&packed)
	if _, err := decodeWorkingSet(encoded); err != nil {
		return
	}
	for _, b := range l.bindings {
		b.memberSubject = l.state.Member(b.Member).Subject
	}
	l.hasPassword = l.state.Settings.Password != wire.Password{}
	l.packed, l.workingSet = slices.Clone(encoded), nil
}

// decodeWorkingSet is the inverse of packLobby.
func decodeWorkingSet(encoded []byte) (*workingSet, error) {
	packed, err := wire.Decode[packedLobby](encoded)
	if err != nil {
		return nil, err
	}
	set := &workingSet{state: &lobby.State{}, records: packed.Records, health: election.HealthReports{}}
	for _, records := range []wire.Records{packed.Records, packed.Unpublished} {
		if err := set.state.ApplyRecords(records); err != nil {
			return nil, err
		}
	}
	set.state.Commands = packed.Commands
	for _, report := range packed.Reports {
		set.health[report.Member] = &election.HealthReport{HealthReport: report.Report, RTT: report.RTT}
	}
	return set, nil
}
