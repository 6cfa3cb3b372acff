package load

import (
	"net/netip"
	"slices"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/server/quota"
)

// A Gauges holds the current counts of a swarm's players.
type Gauges struct {
	Players int `json:"players"`
	// Waiting have neither joined nor failed.
	Waiting int `json:"waiting"`
	// In have their session handles bound, or without sessions their links up, as far as they know.
	In int `json:"in"`
	// Playing are in a round, whether or not they have a link.
	Playing int `json:"playing"`
	// Returned have joined again after losing a link, as at a restart. ReturnedPlaying are those of them in a round.
	Returned        int `json:"returned"`
	ReturnedPlaying int `json:"returned_playing"`
	// Failed were refused or removed, and Lost are those of them that had joined.
	Failed int `json:"failed"`
	Lost   int `json:"lost"`
	// Reasons counts the failures by their error text.
	Reasons map[string]int `json:"reasons,omitempty"`
	Traffic
}

// Traffic is all that the players have sent and received.
type Traffic struct {
	Sent     Flow `json:"sent"`
	Received Flow `json:"received"`
}

// A Flow counts packets, and their bytes with IP and UDP headers.
type Flow struct {
	Packets int64 `json:"packets"`
	Bytes   int64 `json:"bytes"`
}

func (f *Flow) addPacket(packet []byte, server netip.AddrPort) {
	f.Packets++
	f.Bytes += quota.WireSize(len(packet), server.Addr())
}

// Gauges returns the current counts.
func (s *Swarm) Gauges() Gauges {
	s.mu.Lock()
	defer s.mu.Unlock()
	now, c := time.Now(), Gauges{Players: len(s.players), Reasons: map[string]int{}, Traffic: s.traffic}
	for _, p := range s.players {
		if err := p.getFailure(now); err != nil {
			c.Failed++
			c.Lost += countIf(p.joinTime != 0)
			c.Reasons[err.Error()]++
			continue
		}
		in := p.server != nil && p.boundLink == p.linkCount && p.joinTime != 0 && p.server.PrimaryClient().IsResponsive(now)
		c.Waiting += countIf(p.joinTime == 0)
		c.In += countIf(in)
		c.Playing += countIf(p.isPlaying)
		c.Returned += countIf(in && p.linkCount > p.baselineLinkCount)
		c.ReturnedPlaying += countIf(in && p.linkCount > p.baselineLinkCount && p.isPlaying)
	}
	return c
}

// ResetReturnCount has [Gauges.Returned] count only the links that are made from now on.
func (s *Swarm) ResetReturnCount() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range s.players {
		p.baselineLinkCount = p.linkCount
	}
}

func countIf(condition bool) int {
	if condition {
		return 1
	}
	return 0
}

// getFailure returns why p has failed, or nil. A player without a session retries forever, so the same timeout is applied here.
func (p *player) getFailure(now time.Time) error {
	switch transport := (*sessionTransport)(p); {
	case p.group != nil || p.server == nil || p.joinTime != 0:
		return p.err
	case !now.Before(p.server.ExtendDeadline(p.arrivedAt.Add(joinTimeout), joinTimeout)):
		return transport.Diagnose()
	default:
		return transport.FatalHandshakeError()
	}
}

// JoinTimes returns how long each player that has joined took to join, shortest first.
func (s *Swarm) JoinTimes() (times []time.Duration) {
	s.mu.Lock()
	for _, p := range s.players {
		if p.joinTime != 0 {
			times = append(times, p.joinTime)
		}
	}
	s.mu.Unlock()
	slices.Sort(times)
	return times
}

// ArrivalRate returns how many players started to join each second, from the 5th to the 95th percentile
// of their arrivals. It is zero if fewer than 95% have arrived.
func (s *Swarm) ArrivalRate() float64 {
	var arrivals []time.Time
	s.mu.Lock()
	first := len(s.players) / 20
	last := len(s.players) - 1 - first
	for _, p := range s.players {
		if p.server != nil {
			arrivals = append(arrivals, p.arrivedAt)
		}
	}
	s.mu.Unlock()
	if last >= len(arrivals) {
		return 0
	}
	slices.SortFunc(arrivals, time.Time.Compare)
	return float64(last-first) / max(arrivals[last].Sub(arrivals[first]), 1).Seconds()
}
