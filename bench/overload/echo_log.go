//go:build linux

package main

import (
	"encoding/binary"
	"sync"
	"time"

	"github.com/punchthrough-net/punchthrough/bench/internal/measure"
	"github.com/punchthrough-net/punchthrough/internal/platform/timer"
)

// A report has the games' results in one interval.
type report struct {
	// Whole covers all messages. Resumed covers those sent after Outage, when every flow had had its first echo.
	Whole, Resumed echoStats
	Outage         time.Duration

	DeposedCount, LostCount int64
}

// echoStats describes the round trips of a set of messages.
type echoStats struct {
	DeliveredPercent float64
	Median, P99, Max time.Duration
}

// An echo is one message. Its rtt is zero until it has returned.
type echo struct {
	flow   int
	sentAt time.Time
	rtt    time.Duration
}

// An echoLog records every message of every flow. It is safe for concurrent use.
type echoLog struct {
	mu        sync.Mutex
	echoes    []echo
	flowCount int
	// The interval began at startedAt, with the message at firstIndex.
	startedAt  time.Time
	firstIndex int
}

func (l *echoLog) addFlow() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.flowCount++
	return l.flowCount - 1
}

func (l *echoLog) markStart() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.startedAt, l.firstIndex = time.Now(), len(l.echoes)
}

// recordSend records a message of flow, and returns the index that its first 8 bytes must carry.
func (l *echoLog) recordSend(flow int) uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.echoes = append(l.echoes, echo{flow: flow, sentAt: time.Now()})
	return uint64(len(l.echoes) - 1)
}

func (l *echoLog) recordEcho(message []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	e := &l.echoes[binary.BigEndian.Uint64(message)]
	e.rtt = time.Since(e.sentAt)
}

// buildReport returns the results of the messages sent from markStart until end.
func (l *echoLog) buildReport(end time.Time) report {
	l.mu.Lock()
	defer l.mu.Unlock()
	echoes, firstEchoAt := l.echoes[l.firstIndex:], make([]time.Time, l.flowCount)
	for _, e := range echoes {
		if e.rtt != 0 {
			firstEchoAt[e.flow] = timer.Earliest(firstEchoAt[e.flow], e.sentAt.Add(e.rtt))
		}
	}
	resumedAt := l.startedAt
	for _, at := range firstEchoAt {
		resumedAt = timer.Latest(resumedAt, timer.Earliest(at, end))
	}
	return report{Whole: summarizeEchoes(echoes, l.startedAt, end), Resumed: summarizeEchoes(echoes, resumedAt, end), Outage: resumedAt.Sub(l.startedAt)}
}

// summarizeEchoes describes those of echoes that were sent from start until end.
func summarizeEchoes(echoes []echo, start, end time.Time) echoStats {
	var rtts []time.Duration
	sentCount := 0
	for _, e := range echoes {
		if e.sentAt.Before(start) || !e.sentAt.Before(end) {
			continue
		}
		sentCount++
		if e.rtt != 0 {
			rtts = append(rtts, e.rtt)
		}
	}
	if len(rtts) == 0 {
		return echoStats{}
	}
	return echoStats{100 * float64(len(rtts)) / float64(sentCount), measure.Median(rtts), measure.Quantile(rtts, 0.99), measure.Quantile(rtts, 1)}
}
