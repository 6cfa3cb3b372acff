package session_test

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

const (
	// recoveryTime is how long after a fault its effects may last: timeouts, new links and backlogs.
	recoveryTime = 15 * time.Second
	// maxProbeDelay is the most that two hops take, each with the link's 250 ms queue, on the slowest links.
	maxProbeDelay = 950 * time.Millisecond
)

type modelRoute string

const toHost, toAll, toTeam, toMember modelRoute = "host", "all", "team", "member"

// A history records one scenario, and checks the delivery rules against it.
type history struct {
	t       *testing.T
	options session.Options
	started time.Time

	mu           sync.Mutex
	isFinished   bool
	actors       []*actor
	messages     []*sentMessage
	publications []publication
	operations   []operation
	faults       []*fault
	takeovers    []takeover
	// heldAtCrash is the newest publication that each survivor held when the host last crashed.
	heldAtCrash map[*actor]int
	crashedAt   time.Time
	trace       []string
}

type sentMessage struct {
	index, size int
	sender      *actor
	route       modelRoute
	team        string
	channel     punch.Channel
	at          time.Time
	// recipients are those in the sender's view, and readers those that have read it.
	recipients, readers []*actor
}

func (m *sentMessage) String() string {
	return fmt.Sprintf("message %d (actor %d to %s, %v, %d bytes)", m.index, m.sender.index, m.route, m.channel, m.size)
}

type publication struct {
	host         *actor
	epoch        uint64
	snapshotTime wire.SessionTime
	at           time.Time
}

type operation struct {
	caller *actor
	name   string
	at     time.Time
	// messageCount is how many messages had been sent before it.
	messageCount int
	isEffect     func(session.Event) bool
}

type fault struct {
	actor      *actor // nil for the server
	start, end time.Time
}

type takeover struct {
	host  *actor
	at    time.Time
	state gameState
}

func newHistory(t *testing.T, options session.Options) *history {
	h := &history{t: t, options: options, started: time.Now()}
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("mesh %v, OnHostLoss %v, SeatHold %v\n%s", options.Mesh, options.OnHostLoss, options.SeatHold, strings.Join(h.trace, "\n"))
		}
	})
	return h
}

func (h *history) newActor(p *player) *actor {
	a := &actor{player: p, history: h, index: len(h.actors), createdAt: time.Now()}
	h.actors = append(h.actors, a)
	return a
}

func (h *history) findActor(member session.Member) *actor {
	return h.actors[mustGet(strconv.Atoi(member.Name))]
}

func (h *history) tracef(a *actor, format string, args ...any) {
	subject := "server"
	if a != nil {
		subject = fmt.Sprintf("actor %d (member %d)", a.index, a.Me())
	}
	h.trace = append(h.trace, fmt.Sprintf("%8.3f %s %s", time.Since(h.started).Seconds(), subject, fmt.Sprintf(format, args...)))
}

func (h *history) failf(a *actor, format string, args ...any) {
	h.tracef(a, "FAILS: "+format, args...)
	h.t.Error(h.trace[len(h.trace)-1])
}

func (h *history) recordFault(a *actor, name string) *fault {
	h.tracef(a, "%s starts", name)
	h.faults = append(h.faults, &fault{actor: a, start: time.Now()})
	return h.faults[len(h.faults)-1]
}

// countFaults returns how many faults had an effect between from and to.
func (h *history) countFaults(from, to time.Time) (count int) {
	for _, f := range h.faults {
		if !f.start.After(to) && (f.end.IsZero() || f.end.Add(recoveryTime).After(from)) {
			count++
		}
	}
	return count
}

// findEvent returns the index of the first event of a from since on that matches, or -1.
func (a *actor) findEvent(since time.Time, matches func(session.Event) bool) int {
	return slices.IndexFunc(a.events, func(e observedEvent) bool { return !e.at.Before(since) && matches(e.event) })
}

func (a *actor) hasEvent(since time.Time, event session.Event) bool {
	return a.findEvent(since, func(e session.Event) bool { return e == event }) >= 0
}

// hasLeftCleanly reports whether the others were told that a left.
func (a *actor) hasLeftCleanly() bool {
	return a.isLeaving && slices.ContainsFunc(a.history.actors, func(other *actor) bool {
		return other.findEvent(time.Time{}, func(event session.Event) bool {
			left, ok := event.(session.MemberLeft)
			return ok && left.Member.ID == a.Me() && errors.Is(left.Err, session.ErrLeft) && a.history.countFaults(a.leftAt, a.endedAt()) == 0
		}) >= 0
	})
}

func (a *actor) endedAt() time.Time { return a.events[len(a.events)-1].at }

// checkArrival checks rule 1 as a message arrives: once, intact, in channel order, and only at a recipient.
func (h *history) checkArrival(a *actor, m *sentMessage, e session.Message) {
	if e.From != m.sender.Me() || e.Channel != m.channel || len(e.Data) != m.size || e.ToHost != (m.route == toHost) {
		h.failf(a, "%v arrived as %d bytes from %d on %v", m, len(e.Data), e.From, e.Channel)
	}
	isLaterOnChannel := func(other *sentMessage) bool {
		return other.sender == m.sender && other.channel == m.channel && m.channel.Kind() == punch.Reliable && other.index > m.index
	}
	if e.ToHost {
		if slices.Contains(a.state.Inputs, m.index) {
			h.failf(a, "%v is in the state already", m)
		}
		if slices.ContainsFunc(a.state.Inputs, func(index int) bool { return isLaterOnChannel(h.messages[index]) }) {
			h.failf(a, "%v reached the state out of order", m)
		}
		a.state.Inputs = append(slices.Clone(a.state.Inputs), m.index)
	} else {
		if slices.Contains(m.readers, a) {
			h.failf(a, "%v arrived twice", m)
		}
		if slices.ContainsFunc(a.events, func(e observedEvent) bool {
			return e.message != nil && e.message.route != toHost && isLaterOnChannel(e.message)
		}) {
			h.failf(a, "%v arrived out of order", m)
		}
		// A joiner also gets the host's broadcasts since its snapshot.
		if m.route != toAll && !slices.Contains(m.recipients, a) && !h.isTeamUncertain(m, a) {
			h.failf(a, "%v is not for this member", m)
		}
	}
	m.readers = append(m.readers, a)
}

// isTeamUncertain reports whether a fault may have kept a host from knowing the team that a was on when m was sent.
func (h *history) isTeamUncertain(m *sentMessage, a *actor) bool {
	return m.route == toTeam && !a.teamChangedAt.IsZero() && h.countFaults(h.started, m.at.Add(recoveryTime)) > 0
}

// checkProbe checks rule 4.
func (h *history) checkProbe(a *actor, sentAt time.Time) {
	if delay := time.Since(sentAt); delay > maxProbeDelay {
		h.failf(a, "an unreliable message took %v", delay)
	}
}

// recordHeldSnapshots notes, as the host crashes, which of its publications each survivor holds.
func (h *history) recordHeldSnapshots(host *actor) {
	if !host.IsHost() {
		return
	}
	h.heldAtCrash, h.crashedAt = map[*actor]int{}, time.Now()
	for _, a := range h.actors {
		for index, p := range h.publications {
			if a != host && a.isActive() && p.host == host && p.epoch == host.Info().Epoch && p.snapshotTime <= a.HeldSnapshotTime() {
				h.heldAtCrash[a] = index + 1
			}
		}
	}
}

// checkTakeover checks rule 3 as a starts to host.
func (h *history) checkTakeover(a *actor, epoch uint64) {
	now := time.Now()
	h.takeovers = append(h.takeovers, takeover{a, now, a.state})
	if len(h.publications) == 0 || a.Err() != nil || a.Info().Epoch != epoch {
		return
	}
	if last := len(h.publications); h.countFaults(h.publications[last-1].at, now) == 0 && a.state.Version != last {
		h.failf(a, "starts from version %d after a planned change, expected %d", a.state.Version, last)
	}
	for holder, version := range h.heldAtCrash {
		if holder.isActive() && a.state.Version < version && h.countFaults(h.crashedAt, now) == 1 {
			h.failf(a, "starts from version %d, but actor %d holds %d", a.state.Version, holder.index, version)
		}
	}
	h.heldAtCrash = nil
}

// checkRules checks what needs the whole history.
func (h *history) checkRules() {
	h.isFinished = true
	for _, m := range h.messages {
		if h.isWaiting(m.sender) {
			continue
		}
		if m.route == toHost {
			h.checkInput(m)
		}
		for _, recipient := range m.recipients {
			if !slices.Contains(m.readers, recipient) && !h.isTeamUncertain(m, recipient) && !h.isWaiting(recipient) {
				h.checkLoss(m, recipient)
			}
		}
	}
	for _, a := range h.actors {
		h.checkReports(a)
		for _, o := range h.operations {
			h.checkOrder(o, a)
		}
		if a.isLeaving && !a.hasCrashed && a.Err() == nil {
			h.failf(a, "has not finished leaving")
		}
	}
}

// isWaiting reports whether a is still in an outage, or in a session that waits for its host, so that its messages are still on their way.
func (h *history) isWaiting(a *actor) bool {
	if !a.isActive() || len(h.faults) == 0 {
		return false
	}
	isReconnecting := false
	for _, e := range a.events {
		switch e.event.(type) {
		case session.Reconnecting, session.Reconnected:
			isReconnecting = !isReconnecting
		}
	}
	return isReconnecting || h.options.OnHostLoss == session.Wait && a.getMember(a.Host()).Away
}

// checkLoss checks rules 1 and 2 for a message that recipient never read.
func (h *history) checkLoss(m *sentMessage, recipient *actor) {
	sender := m.sender
	senderWasTold := sender.hasEvent(m.at, session.MessagesUndelivered{To: recipient.Me()})
	if !recipient.isActive() {
		isGone := func(event session.Event) bool {
			left, ok := event.(session.MemberLeft)
			return ok && left.Member.ID == recipient.Me()
		}
		if _, isMember := sender.Member(recipient.Me()); sender.isActive() && !senderWasTold && sender.findEvent(m.at, isGone) < 0 &&
			(!isMember || !sender.getMember(recipient.Me()).Away) {
			h.failf(sender, "was not told that %v never reached actor %d", m, recipient.index)
		}
		return
	}
	// The others learn of a sender's crash, drop or expulsion, which may cut off its last messages.
	if !sender.isActive() && !sender.hasLeftCleanly() {
		return
	}
	switch {
	case h.countFaults(m.at, time.Now()) == 0:
		h.failf(recipient, "lost %v without a fault", m)
	case !recipient.hasEvent(m.at, session.MessagesLost{From: sender.Me()}):
		h.failf(recipient, "was not told of the loss of %v", m)
	case sender.isActive() && !senderWasTold:
		h.failf(sender, "was not told that actor %d lost %v", recipient.index, m)
	}
}

// checkInput checks that the last host's state has the message m to the host, or that its loss was reported.
func (h *history) checkInput(m *sentMessage) {
	index := slices.IndexFunc(h.actors, func(a *actor) bool { return a.isActive() && a.IsHost() })
	if index < 0 || slices.Contains(h.actors[index].state.Inputs, m.index) {
		return
	}
	host, sender, faultCount := h.actors[index], m.sender, h.countFaults(m.at, time.Now())
	switch {
	case !sender.isActive() && !sender.hasLeftCleanly():
	case h.options.OnHostLoss == session.End && len(m.readers) > 0 && faultCount > 0: // such a session keeps no state for a host that restarts
	case faultCount == 0:
		h.failf(host, "lacks %v without a fault", m)
	case slices.Contains(host.state.LostFrom, sender.Me()):
	case !sender.isActive() && h.hasLostEverySnapshotSince(sender.leftAt, sender.endedAt()):
	default:
		h.failf(host, "lacks %v, and no host was told", m)
	}
}

// hasLostEverySnapshotSince reports whether several faults, during or after a leave
// from start to end, made a host start from a state that was published before its end.
func (h *history) hasLostEverySnapshotSince(start, end time.Time) bool {
	return slices.ContainsFunc(h.takeovers, func(t takeover) bool {
		return t.at.After(start) && h.countFaults(start, t.at) > 1 && (t.state.Version == 0 || h.publications[t.state.Version-1].at.Before(end))
	})
}

// checkReports checks that a was told of no loss that did not happen.
func (h *history) checkReports(a *actor) {
	for _, observed := range a.events {
		switch e := observed.event.(type) {
		case session.MessagesLost:
			if !slices.ContainsFunc(h.messages, func(m *sentMessage) bool { return m.sender.Me() == e.From && h.isMissedBy(m, a, observed.at) }) {
				h.failf(a, "was told of a loss from member %d that did not happen", e.From)
			}
		case session.MessagesUndelivered:
			if !slices.ContainsFunc(h.actors, func(recipient *actor) bool {
				return recipient.Me() == e.To && h.isReportJustified(a, recipient, observed.at)
			}) {
				h.failf(a, "was told that member %d missed messages, which it has all", e.To)
			}
		}
	}
}

// isMissedBy reports whether a, as a recipient or as the host at reportedAt, never got m.
func (h *history) isMissedBy(m *sentMessage, a *actor, reportedAt time.Time) bool {
	if m.route != toHost {
		return (m.route == toAll || slices.Contains(m.recipients, a)) && !slices.Contains(m.readers, a) && (m.at.After(a.createdAt) || h.exceedsJournal(m, a))
	}
	return slices.ContainsFunc(h.takeovers, func(t takeover) bool {
		return t.host == a && !t.at.After(reportedAt) && m.at.Before(reportedAt) && !slices.Contains(t.state.Inputs, m.index) &&
			!slices.ContainsFunc(a.events, func(e observedEvent) bool { return e.message == m && !e.at.Before(t.at) })
	})
}

// exceedsJournal reports whether the broadcasts from first until a joined are more than a host keeps for a late joiner.
func (h *history) exceedsJournal(first *sentMessage, a *actor) bool {
	size := 0
	for _, m := range h.messages[first.index:] {
		if m.sender == first.sender && m.route == toAll && !slices.Contains(m.recipients, a) {
			size += m.size + 256
		}
	}
	return size > 2<<20
}

// isReportJustified reports whether sender may be told, at reportedAt, that recipient missed its messages.
// After a fault, the recipient never read one, or one of the two was cut off before it could confirm one.
func (h *history) isReportJustified(sender, recipient *actor, reportedAt time.Time) bool {
	// A sender that leaves is also cut off by a fault of its host.
	wasCutOff := slices.ContainsFunc(h.faults, func(f *fault) bool {
		return (f.actor == recipient || f.actor == sender || sender.isLeaving) && !f.start.After(reportedAt)
	})
	return h.countFaults(h.started, reportedAt) > 0 && slices.ContainsFunc(h.messages, func(m *sentMessage) bool {
		if m.sender != sender || m.at.After(reportedAt) || !h.mayBeFor(m, recipient) {
			return false
		}
		index := slices.IndexFunc(recipient.events, func(e observedEvent) bool { return e.message == m })
		return index < 0 || (wasCutOff || !recipient.isActive()) && h.countFaults(m.at, recipient.events[index].at.Add(recoveryTime)) > 0
	})
}

// mayBeFor reports whether a is one of the members that m was, or may have been, queued for.
func (h *history) mayBeFor(m *sentMessage, a *actor) bool {
	hasHosted := func(a *actor) bool {
		return slices.ContainsFunc(h.takeovers, func(t takeover) bool { return t.host == a })
	}
	switch m.route {
	case toHost:
		return hasHosted(a) || m.sender.Host() == a.Me()
	case toAll: // also from a journal, or for an absent player
		return hasHosted(m.sender) || m.at.After(a.createdAt)
	default:
		return slices.Contains(m.recipients, a) || h.isTeamUncertain(m, a)
	}
}

// checkOrder checks rule 2: a reads the caller's earlier messages before the effect of o.
func (h *history) checkOrder(o operation, a *actor) {
	effect := a.findEvent(o.at, o.isEffect)
	isRejection := func(event session.Event) bool {
		_, ok := event.(session.Rejected)
		return ok
	}
	if effect < 0 || o.caller.findEvent(o.at, isRejection) >= 0 {
		return
	}
	for _, m := range h.messages[:o.messageCount] {
		if m.sender == o.caller && slices.Contains(m.recipients, a) && !h.isTeamUncertain(m, a) && h.countFaults(m.at, a.events[effect].at) == 0 &&
			!slices.ContainsFunc(a.events[:effect], func(e observedEvent) bool { return e.message == m }) {
			h.failf(a, "saw the effect of %s by actor %d before %v", o.name, o.caller.index, m)
		}
	}
}
