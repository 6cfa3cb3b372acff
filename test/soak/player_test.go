//go:build lab && linux

package soak

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/session"
	"github.com/punchthrough-net/punchthrough/test/natlab"
)

// Moves go to the host, and chat to every member. The host broadcasts the game state.
var moveChannel, chatChannel, stateChannel = punch.Reliable.Numbered(0), punch.Reliable.Numbered(1), punch.Sequenced

// A player joins one session after another, usually by quick match. One goroutine owns it.
type player struct {
	groupConfig
	reporter *reporter
	random   *rand.Rand
	// recreatesClient gives the player a new client for each session. Other players keep one, in which a leak would accumulate.
	recreatesClient bool
	client          *session.Client
	sessionCount    uint32
}

func (p *player) pickDuration(d time.Duration) time.Duration {
	return time.Duration(p.random.Int64N(int64(d)))
}

func (p *player) playSessions(ctx context.Context) {
	// Stagger the starts: under the race detector on a small machine, a node cannot complete all handshakes at once.
	for pause := p.Timing.MeanSession / 4; ; pause = p.Timing.MeanSession / 16 {
		select {
		case <-ctx.Done():
			return
		case <-time.After(p.pickDuration(pause)):
		}
		if p.client == nil {
			p.client = must(session.Open(p.URL, punch.Config{Game: "soak", RelayOnly: p.RelayOnly, NoPortMapping: true}))
		}
		if s, err := p.enterSession(); err != nil {
			p.reporter.incrementCounter("failed matches")
		} else {
			p.sessionCount++
			p.reporter.incrementCounter(sessionsEntered)
			newParticipation(p, s).playSession(ctx)
		}
		if p.recreatesClient {
			_ = p.client.Close() // It fails if a peer is unreachable.
			p.client = nil
		}
	}
}

func (p *player) enterSession() (*session.Session, error) {
	topology := pickRandom(p.random, []string{"star", "star", "star", "mesh"})
	options := session.Options{
		MaxPlayers: 6, Mesh: topology == "mesh", Properties: map[string]string{"topology": topology},
		HostChoice: pickRandom(p.random, []session.HostChoice{session.ByNetwork, session.ByScore}),
		// A host sends five heartbeats per HostTimeout, which are most of the cost of an idle session.
		HostTimeout: 3 * p.Timing.Tick, SeatHold: p.Timing.SeatHold,
	}
	if p.PrefersHosting {
		options.Score = 1
	}
	// Quick matches all go to one node, whereas Host creates a session on any node.
	if p.random.IntN(16) == 0 || p.PrefersHosting && p.sessionCount%4 == 0 && p.recreatesClient {
		options.Public = true
		return p.client.Host(context.Background(), options)
	}
	return p.client.QuickMatch(context.Background(), options, session.Filter{Property: "topology", Is: "=", Value: topology})
}

// A participation is one player's time in one session.
type participation struct {
	*player
	*session.Session
	checker *deliveryChecker

	moved, confirmed uint32
	chat             payload
	// playing and hosting are this player's contributions to report.Playing and report.Hosts: 0 or 1.
	playing, hosting int
	// history has the latest events other than messages, for the text of a failure.
	history []string
}

func newParticipation(p *player, s *session.Session) *participation {
	st := &participation{player: p, Session: s, chat: payload{SessionNumber: p.sessionCount}}
	st.checker = newDeliveryChecker(s.Me(), s.Clock, st.reportFailure, p.reporter.incrementCounter)
	return st
}

func (s *participation) reportFailure(text string) {
	info := s.Info()
	printFailure(fmt.Sprintf("%s member %d of %s %v: %s\n\t%s",
		time.Now().Format(timeFormat), s.Me(), s.Code(), info.Properties, text, strings.Join(s.history, "\n\t")))
}

// playSession plays for a random duration. Once ctx is done, it instead plays until the game is
// consistent, and reports a failure if that times out.
func (s *participation) playSession(ctx context.Context) {
	defer s.reportRole(false, false)
	defer s.leaveSession()
	ticker := time.NewTicker(s.Timing.Tick)
	defer ticker.Stop()
	leaveAt := time.Now().Add(s.pickDuration(2 * s.Timing.MeanSession))
	var stopRequestedAt time.Time
	var expectedMoves uint32
	for {
		due := false
		select {
		case <-s.Readable():
		case <-ticker.C:
			due = true
		}
		for event := s.Poll(); event != nil; event = s.Poll() {
			if s.handleEvent(event) {
				return
			}
		}
		if !due {
			continue
		}
		s.runTick()
		if ctx.Err() == nil {
			if time.Now().After(leaveAt) {
				return
			}
			continue
		}
		if stopRequestedAt.IsZero() {
			stopRequestedAt, expectedMoves = time.Now(), s.moved
		}
		if problem := s.findInconsistency(stopRequestedAt, expectedMoves); problem == "" {
			s.reporter.incrementCounter(gamesConsistent)
			return
		} else if time.Since(stopRequestedAt) > 2*natlab.WaitTimeout {
			s.reportFailure("timed out waiting for a consistent game: " + problem)
			return
		}
	}
}

// leaveSession announces the number of the last chat, which the other members must receive, and closes the session.
func (s *participation) leaveSession() {
	_ = s.SetPlayerProperty(lastChatProperty, fmt.Sprint(s.chat.Number)) // it fails if the session has ended
	_ = s.Close()                                                        // it fails if a peer is unreachable
}

// findInconsistency returns why the game is not consistent yet, or "" if it is. It detects a stalled
// stream, which the delivery checker cannot, because a stall produces no gap.
func (s *participation) findInconsistency(since time.Time, expectedMoves uint32) string {
	if s.confirmed < expectedMoves {
		return fmt.Sprintf("host %d has confirmed %d of %d moves", s.Host(), s.confirmed, expectedMoves)
	}
	for _, m := range s.Members() {
		if m.ID != s.Me() && !m.Away && !s.checker.hasChatSince(m.ID, since) {
			stats, linked := s.Stats(m.ID)
			return fmt.Sprintf("member %d has sent no recent chat (linked: %v, %+v)", m.ID, linked, stats.Status)
		}
	}
	return ""
}

func (s *participation) handleEvent(event session.Event) (ended bool) {
	if _, isMessage := event.(session.Message); !isMessage {
		s.history = append(s.history[max(0, len(s.history)-30):], time.Now().Format(timeFormat)+" "+describeEvent(event))
	}
	switch e := event.(type) {
	case session.Message:
		if e.Channel == stateChannel {
			s.confirmMoves(parseGameState(e.Data))
		}
	case session.Ended:
		expected := []error{session.ErrDropped, session.ErrEnded, session.ErrReconnectTimeout}
		if i := slices.IndexFunc(expected, func(err error) bool { return errors.Is(e.Err, err) }); i >= 0 {
			s.reporter.incrementCounter("sessions ended early: " + expected[i].Error())
		} else {
			s.reportFailure(e.Err.Error())
		}
		return true
	}
	s.checker.observeEvent(time.Now(), event)
	return false
}

func describeEvent(event session.Event) string {
	switch e := event.(type) {
	case session.HostChanged:
		return fmt.Sprintf("host %d in epoch %d %s", e.Host, e.Epoch, e.State)
	case session.Snapshot:
		return fmt.Sprintf("snapshot %s", e.State)
	case session.MemberJoined:
		return fmt.Sprint("joined ", e.Member.ID, ", away: ", e.Member.Away)
	case session.MemberChanged:
		return fmt.Sprint("changed ", e.Member.ID, ", away: ", e.Member.Away)
	case session.MemberLeft:
		return fmt.Sprint("left ", e.Member.ID, ": ", e.Err)
	}
	return fmt.Sprintf("%T%+v", event, event)
}

func (s *participation) confirmMoves(l gameState) {
	if own := l.Accounts[s.Me()]; own.SessionNumber == s.sessionCount {
		s.confirmed = own.Moves
	}
}

func (s *participation) runTick() {
	s.checker.finishBatch()
	if s.checkSend(s.SendToHost(s.encodePayload(payload{SessionNumber: s.sessionCount, Number: s.moved + 1}), moveChannel)) {
		s.moved++
	}
	if s.random.IntN(2) == 0 {
		s.sendChat()
	}
	members, hosting := s.Members(), s.IsHost()
	if hosting && s.random.IntN(2) == 0 {
		s.publishGameState()
	}
	// Errors are ignored: the lobby's rules may reject these commands, and the server may be unreachable.
	switch chance := s.random.IntN(60); {
	case chance == 0:
		_ = s.SetReady(s.random.IntN(2) == 0)
	case chance == 1 && hosting:
		s.handOverAfterBurst(pickRandom(s.random, members).ID)
	}
	switch stats, _ := s.Stats(s.Host()); stats.Path {
	case punch.Direct:
		s.reporter.incrementCounter(ticksDirect)
	case punch.Relay:
		s.reporter.incrementCounter(ticksRelayed)
	}
	s.reportRole(len(members) > 1, hosting)
}

// handOverAfterBurst makes successor the host while chat and a state are still in flight.
func (s *participation) handOverAfterBurst(successor session.MemberID) {
	for range 8 {
		s.sendChat()
	}
	s.publishGameState()
	if s.HandOver(successor) == nil {
		s.reporter.incrementCounter(handoversPlanned)
	}
}

func (s *participation) sendChat() {
	next := s.chat
	next.Number, next.SentAt = s.chat.Number+1, time.Now().UnixNano()
	if s.checkSend(s.SendToAll(s.encodePayload(next), chatChannel)) {
		s.chat = next
	}
}

func (s *participation) publishGameState() {
	l := s.checker.gameState
	l.Epoch, l.HostSessionNumber, l.HostChatCount, l.PublishedAt = s.checker.epoch, s.sessionCount, s.chat.Number, time.Now().UnixNano()
	state := must(json.Marshal(l))
	if err := s.PublishState(state); !errors.Is(err, session.ErrNotHost) && s.checkSend(err) {
		s.checkSend(s.SendToAll(state, stateChannel))
		s.confirmMoves(l)
	}
}

// checkSend reports whether err, the result of a send, is nil. At these send rates an error is a test
// failure unless the session has ended.
func (s *participation) checkSend(err error) bool {
	if err != nil && s.Err() == nil {
		s.reportFailure("send: " + err.Error())
	}
	return err == nil
}

// encodePayload serializes n. It pads one payload in 32 with up to 4 KiB, so that some span several packets.
func (s *participation) encodePayload(n payload) []byte {
	data := must(binary.Append(nil, binary.LittleEndian, n))
	if s.random.IntN(32) == 0 {
		data = append(data, make([]byte, s.random.IntN(4096))...)
	}
	return data
}

func (s *participation) reportRole(playing, hosting bool) {
	one := map[bool]int{true: 1}
	s.reporter.updateReport(func(r *report) {
		r.Playing, r.Hosts = r.Playing-s.playing, r.Hosts-s.hosting
		s.playing, s.hosting = one[playing], one[playing && hosting]
		r.Playing, r.Hosts = r.Playing+s.playing, r.Hosts+s.hosting
	})
}
