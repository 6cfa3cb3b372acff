package load

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/client/membership"
	"github.com/punchthrough-net/punchthrough/internal/client/signaling"
	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/internal/platform/timer"
	"github.com/punchthrough-net/punchthrough/internal/protocol/link"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

const (
	// joinTimeout is long, so that a slow server shows as slow and not as failing.
	joinTimeout = time.Minute
	// hostTimeout keeps members from spending this machine's CPU on monitoring each other. It costs the server nothing.
	hostTimeout = time.Hour
	// A session's timers beyond maxTimerDelay mostly concern its peers, and wait for the next heartbeat.
	maxTimerDelay = 1500 * time.Millisecond
	// joinInterval is between one member's admission and the next one's arrival.
	joinInterval = 100 * time.Millisecond
)

var (
	errNoAnswer = errors.New("the server did not answer")
	errNoHost   = errors.New("the session's host had failed")
)

// A group is the players of one session. The first hosts it.
type group struct {
	members     []*player
	startsRound bool
	code        wire.Code
	hasCode     bool
	// finishedJoinCount counts the members that have been admitted, or have failed.
	finishedJoinCount int
}

// A player has a link to the server and no other. It is far lighter than an endpoint, whose
// socket, receive buffers and goroutines would not fit in one process 100,000 times.
type player struct {
	swarm *Swarm
	conn  socket.Conn
	addr  netip.Addr
	token string
	// identity is generated before the first arrival, so that it does not limit the rate.
	identity link.Identity
	group    *group // nil for one that only connects
	timer    timer.Entry[*player]

	arrivedAt time.Time
	server    *signaling.ClusterClient // nil until it has arrived
	// linkCount counts its links to the server since it first joined, of which baselineLinkCount do not count as returns.
	linkCount, baselineLinkCount int
	// joinTime is how long its first admission, or without a group its first link, took.
	joinTime time.Duration
	// boundLink is the linkCount at which the server last bound its session handle.
	boundLink int
	isPlaying bool
	err       error
	isClosed  bool

	sessions *membership.Client
	member   *membership.Member
	peers    []*simulatedConn
	// isStartDue is true from when the host's session fills until it has asked to start the round.
	isStartDue bool
}

// startJoin connects to the server and, in a group, starts to host or to join.
func (p *player) startJoin(now time.Time) {
	s, g := p.swarm, p.group
	p.arrivedAt = now
	s.joining = append(s.joining, p)
	config := signaling.Config{Identity: p.identity, Root: s.config.URL.Root, Certificates: &s.certificates, Token: p.token}
	p.server = signaling.NewClusterClient(now, s.config.URL, config, p.newServerTransport)
	if g == nil {
		return
	}
	request := wire.JoinSessionRequest{Code: g.code, Profile: wire.Profile{Name: fmt.Sprint("player ", g.finishedJoinCount+1)}}
	if p == g.members[0] {
		request.Create = &wire.Settings{
			Name: "load test", Public: true, MaxPlayers: len(g.members) + s.config.FreeSlots,
			SlotHold: wire.ToMilliseconds(membership.DefaultSlotHold), HostTimeout: wire.ToMilliseconds(hostTimeout),
		}
	}
	p.sessions = membership.NewClient((*sessionTransport)(p), membership.Config{Game: s.config.Game, JoinTimeout: joinTimeout})
	p.member = p.sessions.NewMember(membership.JoinConfig{Operation: "join", Request: request}, (*gameObserver)(p))
	p.member.Start(now)
}

func (p *player) handlePacket(now time.Time, from netip.AddrPort, packet []byte) {
	if header, err := wire.ParseHeader(packet); err == nil && !header.Link.IsPeer() {
		_ = p.server.Receive(now, from, header, packet) // a bad packet counts as lost
		p.runDueWork(now)
	}
}

// runDueWork handles the server's messages, and advances the session, the peers and the signaling client in the order that an endpoint does.
func (p *player) runDueWork(now time.Time) {
	if p.server == nil {
		p.startJoin(now)
	}
	for message, ok := p.server.Next(now); ok; message, ok = p.server.Next(now) {
		p.handleServerMessage(now, message)
	}
	if unboundHandles, hasRelinked := p.server.TakePendingResends(); hasRelinked {
		p.handleRelink(now, unboundHandles)
	}
	p.deliverMessages(now)
	sessionDeadline := p.advanceSession(now)
	peerDeadline := p.advancePeers(now)
	p.server.Advance(now)
	p.swarm.timers.ScheduleAt(&p.timer, timer.Earliest(sessionDeadline, peerDeadline, p.server.Deadline()))
}

// advanceSession advances the session, if there is one, and returns when to call it next.
func (p *player) advanceSession(now time.Time) time.Time {
	if p.group == nil {
		return time.Time{}
	}
	if err := (*sessionTransport)(p).FatalHandshakeError(); err != nil {
		p.sessions.HandleServerRejection(now, err)
	}
	deadline := p.sessions.Advance(now)
	if p.isStartDue && p.member.CheckActive() == nil {
		p.isStartDue = false
		if p.member.Submit(now, wire.Command{Opcode: wire.OpStartRound, Count: int64(p.member.State().Round.Number) + 1}) == nil {
			return now
		}
	}
	if deadline.Sub(now) > maxTimerDelay {
		return time.Time{}
	}
	return deadline
}

// sinceArrival is never zero, however coarse the clock.
func (p *player) sinceArrival(now time.Time) time.Duration { return max(now.Sub(p.arrivedAt), 1) }

func (p *player) handleRelink(now time.Time, unboundHandles []wire.SessionHandle) {
	if p.joinTime != 0 {
		p.linkCount++
	}
	if p.group != nil {
		p.sessions.HandleRelink(now, unboundHandles)
	} else {
		p.boundLink, p.joinTime = p.linkCount, cmp.Or(p.joinTime, p.sinceArrival(now))
	}
}

func (p *player) handleServerMessage(now time.Time, message wire.ServerMessage) {
	switch {
	case p.group == nil:
	case message.PeerInfo != nil:
		p.handlePeerInfo(now, message.PeerInfo)
	case message.JoinResponse != nil:
		p.handleJoinResponse(now, message.JoinResponse)
	default:
		if update := message.SessionUpdate; update != nil {
			p.boundLink, p.isPlaying = p.linkCount, update.Playing
		}
		p.sessions.HandleServerMessage(now, message)
	}
}

// scheduleNextJoin schedules the next member's arrival, or fails all the members if the host has failed.
func (g *group) scheduleNextJoin(now time.Time) {
	g.finishedJoinCount++
	if !g.hasCode {
		for _, p := range g.members[1:] {
			p.err = errNoHost
		}
	} else if g.finishedJoinCount < len(g.members) {
		next := g.members[g.finishedJoinCount]
		next.swarm.timers.ScheduleAt(&next.timer, now.Add(joinInterval))
	}
}
