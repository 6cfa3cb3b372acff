package overload

import (
	"sync"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/cgroup"
	"github.com/punchthrough-net/punchthrough/internal/platform/timer"
)

const (
	// behindDelay is the queue delay or stall from which the server is behind. It exceeds a cgroup's usual
	// period, and is less than a failure detector's confirmation round.
	behindDelay = 150 * time.Millisecond
	// The server stays behind for twice the delay, at most maxBehindTime, and for dropBehindTime after
	// a drop. Clients need that time to retransmit, and to withdraw their suspicions.
	maxBehindTime, dropBehindTime = 3 * time.Second, time.Second
	// minOverflowDrops is the fewest drops by the kernel, in one sample, that count as a full buffer. It
	// also drops packets with a bad checksum, and the protocol tolerates the loss of a few.
	minOverflowDrops = 8
	// dropAdmissionPause is how long admission slows down after the kernel has dropped packets.
	dropAdmissionPause = 200 * time.Millisecond

	// minCoreFraction bounds how far a small quota lengthens the clients' intervals.
	minCoreFraction = 0.1

	// overloadDelay is the delay of packets or of admission that counts as overload.
	overloadDelay = time.Second
	// overloadTTL is how long overload is reported after its last sign, so that a scrape does not miss it.
	overloadTTL = 30 * time.Second
)

// A Cause is a sign of overload, as a clause for the operator.
type Cause string

// The values of [Cause].
const (
	CauseQueue     Cause = "players are queueing to connect"
	CauseDelay     Cause = "packets have waited for over a second"
	CauseDrops     Cause = "packets were dropped because a socket buffer or queue was full"
	CauseThrottled Cause = "the process is throttled by its CPU quota"
)

// Status describes the load at one time.
type Status struct {
	// Cause is the latest sign of overload in the last 30 s, or "".
	Cause Cause
	// QueueDelay is how long the oldest packet of a connected client has waited.
	QueueDelay time.Duration
	// QueueDropCount and SocketDropCount count the packets dropped by the queues and by the kernel.
	QueueDropCount, SocketDropCount int64
	CPU                             cgroup.CPUStats
}

// A monitor derives the server's state from what the process gets. It is safe for concurrent use, and
// does no I/O under its lock.
type monitor struct {
	mu     sync.Mutex
	budget cpuBudget
	// dueAt is when the worker should next run, or zero. If it runs much later, the process has stalled.
	dueAt                          time.Time
	behindUntil, admissionPauseEnd time.Time
	// deferringSince is since when work has been deferred without a break, or zero.
	deferringSince time.Time

	cause                           Cause
	causeAt                         time.Time
	queueDropCount, socketDropCount int64
}

// recordDelay records that the oldest packet of a connected client has waited for queueDelay at now, and
// returns the time until which the server is behind.
func (m *monitor) recordDelay(now time.Time, queueDelay time.Duration) time.Time {
	m.mu.Lock()
	defer m.mu.Unlock()
	delay := queueDelay
	if !m.dueAt.IsZero() {
		delay = max(delay, now.Sub(m.dueAt))
	}
	if delay >= behindDelay {
		m.behindUntil = timer.Latest(m.behindUntil, now.Add(min(2*delay, maxBehindTime)))
	}
	if delay >= overloadDelay {
		m.cause, m.causeAt = CauseDelay, now
	}
	return m.behindUntil
}

func (m *monitor) setDueTime(dueAt time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.dueAt = dueAt
}

// recordQueueDrops counts packets that a queue dropped at now. isConnected is true if they may be from connected clients.
func (m *monitor) recordQueueDrops(now time.Time, count int, isConnected bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.queueDropCount += int64(count)
	m.cause, m.causeAt = CauseDrops, now
	if isConnected {
		m.behindUntil = timer.Latest(m.behindUntil, now.Add(dropBehindTime))
	}
}

// recordSocketDrops counts packets that the kernel dropped shortly before now.
func (m *monitor) recordSocketDrops(now time.Time, count uint32) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.socketDropCount += int64(count)
	if count < minOverflowDrops {
		return
	}
	m.cause, m.causeAt = CauseDrops, now
	m.behindUntil = timer.Latest(m.behindUntil, now.Add(dropBehindTime))
	m.admissionPauseEnd = now.Add(dropAdmissionPause)
}

// recordCPUStats records stats, read at now, and reports whether there is a quota.
func (m *monitor) recordCPUStats(now time.Time, stats cgroup.CPUStats) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.budget.setStats(stats) {
		m.cause, m.causeAt = CauseThrottled, now
	}
	return m.budget.hasQuota()
}

func (m *monitor) recordCPUTime(now time.Time, cpuTime time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.budget.recordUsage(now, cpuTime)
}

// recordDeferral records whether any handshake or search is deferred at now.
func (m *monitor) recordDeferral(now time.Time, isDeferring bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !isDeferring {
		m.deferringSince = time.Time{}
		return
	}
	m.deferringSince = timer.Earliest(m.deferringSince, now)
	if now.Sub(m.deferringSince) >= overloadDelay {
		m.cause, m.causeAt = CauseQueue, now
	}
}

// computeWaits returns how long after now admission, and signaling as a whole, should wait.
func (m *monitor) computeWaits(now time.Time) (admissionWait, signalingWait time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return max(m.budget.timeUntilBelow(admissionDebt), m.admissionPauseEnd.Sub(now)), m.budget.timeUntilBelow(signalingDebt)
}

func (m *monitor) buildStatus(now time.Time, queueDelay time.Duration) Status {
	m.mu.Lock()
	defer m.mu.Unlock()
	status := Status{QueueDelay: queueDelay, QueueDropCount: m.queueDropCount, SocketDropCount: m.socketDropCount, CPU: m.budget.stats}
	if now.Sub(m.causeAt) < overloadTTL {
		status.Cause = m.cause
	}
	return status
}

func (m *monitor) computeCoreFraction() float64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.budget.hasQuota() {
		return 1
	}
	return min(max(m.budget.stats.Cores(), minCoreFraction), 1)
}
