// Package load puts very many players on a rendezvous server.
//
// Each has the SDK's signaling client and session membership, so the
// server receives the same traffic as from a game. Only the connections between players
// are simulated: they send the server what real ones do, and carry nothing.
package load

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/client/signaling"
	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/internal/platform/timer"
	"github.com/punchthrough-net/punchthrough/internal/protocol/lobby"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// MaxPlayers is several times what one node takes.
const MaxPlayers = 1_000_000

// Config describes a [Swarm].
type Config struct {
	URL wire.ServerURL
	// Network is the machine's by default.
	Network socket.Network
	Game    wire.Game
	Players int
	// SessionSize is the players in each session. With zero they only connect.
	SessionSize int
	// FreeSlots are left in each for others.
	FreeSlots int
	// PlayingPercent of the sessions start a round once they are full.
	PlayingPercent int
	// Rate is how many players arrive each second, at most.
	Rate int
	// IsOpenLoop keeps hosts arriving at Rate however many players are still joining.
	IsOpenLoop bool
	// Tokens are assigned to the players in turn, for a server that requires them.
	Tokens []string
}

func (c Config) checkLimits() error {
	switch {
	case c.Players < 1 || c.Players > MaxPlayers:
		return fmt.Errorf("the number of players is %d, and must be from 1 to %d", c.Players, MaxPlayers)
	case c.SessionSize < 0 || c.SessionSize > lobby.MaxMembers:
		return fmt.Errorf("the size of a session is %d, and must be from 0 to %d", c.SessionSize, lobby.MaxMembers)
	case c.PlayingPercent < 0 || c.PlayingPercent > 100:
		return fmt.Errorf("the share of sessions that play is %d%%, and must be from 0 to 100", c.PlayingPercent)
	case len(c.Tokens) > 0 && len(c.Tokens) < c.SessionSize:
		return fmt.Errorf("there are %d tokens, and a session of %d needs as many, each with a subject of its own", len(c.Tokens), c.SessionSize)
	case c.Rate < 1:
		return fmt.Errorf("the rate is %d players a second, and must be at least 1", c.Rate)
	}
	if status := lobby.CheckGame(c.Game); status != lobby.Allowed {
		return errors.New(status.Detail)
	}
	return nil
}

// A Swarm is a set of simulated players. The sockets' readers deliver their packets and one
// goroutine runs their timers, each under mu.
type Swarm struct {
	config  Config
	sockets []sharedSocket
	stop    context.CancelFunc
	running sync.WaitGroup

	mu      sync.Mutex
	now     time.Time
	nodes   map[wire.ServerURL][]netip.AddrPort
	players []*player
	// next is the index of the first player not yet started or left for its group to start, which is due at dueAt.
	next  int
	dueAt time.Time
	// joining are the players that started recently, oldest first.
	joining       []*player
	timers        timer.Queue[*player]
	deadlineTimer *timer.DeadlineTimer
	batchWriter   socket.BatchWriter
	traffic       Traffic
	certificates  signaling.CertificateCache
}

// Start opens the sockets and lets the players arrive. There are fewer than
// asked for if sockets run out. The swarm must be closed.
func Start(ctx context.Context, config Config) (*Swarm, error) {
	if err := config.checkLimits(); err != nil {
		return nil, err
	}
	config.Network = cmp.Or[socket.Network](config.Network, socket.System)
	s := &Swarm{config: config, nodes: map[wire.ServerURL][]netip.AddrPort{}, deadlineTimer: timer.NewDeadlineTimer()}
	if err := s.openSockets(ctx); err != nil {
		return nil, err
	}
	s.assignGroups(time.Now())
	for _, b := range s.sockets {
		s.running.Go(func() { s.readPackets(b) })
	}
	ctx, s.stop = context.WithCancel(context.WithoutCancel(ctx))
	s.running.Go(func() { s.runTimerLoop(ctx) })
	return s, nil
}

// assignGroups puts the players into groups.
func (s *Swarm) assignGroups(now time.Time) {
	size := s.config.SessionSize
	var g *group
	for i, p := range s.players {
		if size > 0 && i%size == 0 {
			before, percent := i/size, s.config.PlayingPercent
			g = &group{members: s.players[i:min(i+size, len(s.players))], startsRound: (before+1)*percent/100 > before*percent/100}
		}
		p.group = g
		if len(s.config.Tokens) > 0 {
			p.token = s.config.Tokens[i%len(s.config.Tokens)]
		}
	}
	s.dueAt = now
	s.deadlineTimer.ResetIfEarlier(now, now)
}

// startDuePlayers starts the hosts and lone players that are due, and returns when to call
// it again. While many are still joining the rest wait, so that a machine too
// slow for the rate does not time out its own players.
func (s *Swarm) startDuePlayers(now time.Time) time.Time {
	const maxJoinWait, retryInterval = 2 * time.Second, 10 * time.Millisecond
	for len(s.joining) > 0 && (s.joining[0].joinTime != 0 || s.joining[0].err != nil || now.Sub(s.joining[0].arrivedAt) > maxJoinWait) {
		s.joining = s.joining[1:]
	}
	for ; s.next < len(s.players); s.next++ {
		if now.Before(s.dueAt) {
			return s.dueAt
		}
		if p := s.players[s.next]; p.group == nil || p == p.group.members[0] {
			if len(s.joining) > s.config.Rate/4 && !s.config.IsOpenLoop {
				s.dueAt = now.Add(retryInterval)
				return s.dueAt
			}
			p.startJoin(now)
			s.timers.ScheduleAt(&p.timer, now)
		}
		s.dueAt = s.dueAt.Add(time.Second / time.Duration(s.config.Rate))
	}
	return time.Time{}
}

func (s *Swarm) runTimerLoop(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.deadlineTimer.C():
			s.mu.Lock()
			s.advanceDuePlayers()
			s.mu.Unlock()
		}
	}
}

// advanceDuePlayers advances the players that are due. It takes a batch at a time, so that a backlog does not keep packets unread.
func (s *Swarm) advanceDuePlayers() {
	s.now = time.Now()
	admitAt := s.startDuePlayers(s.now)
	for range batchSize {
		s.now = time.Now()
		p, due := s.timers.PopDue(s.now)
		if !due {
			break
		}
		p.runDueWork(s.now)
	}
	s.flushAndSetTimer(admitAt)
}

// flushAndSetTimer sends what the players have written, and sets the timer to fire by until. It never fires
// at once, so the readers catch up first: a player whose timer ran while its
// response was unread would retransmit, and add to the backlog.
func (s *Swarm) flushAndSetTimer(until time.Time) {
	s.batchWriter.Flush()
	if now, due := time.Now(), timer.Earliest(until, s.timers.Deadline()); !due.IsZero() {
		s.deadlineTimer.ResetIfEarlier(now, timer.Latest(due, now.Add(minTimerDelay)))
	}
}

// Close disconnects the players, at a rate that the server's socket buffer can absorb.
func (s *Swarm) Close() {
	const perMillisecond = 20
	s.stop()
	s.mu.Lock()
	players := s.players
	s.next = len(players)
	for _, p := range players {
		s.timers.Remove(&p.timer)
		p.isClosed = true
	}
	s.mu.Unlock()
	for i, p := range players {
		if p.server == nil {
			continue
		}
		s.mu.Lock()
		p.server.Close(time.Now())
		s.batchWriter.Flush()
		s.mu.Unlock()
		if i%perMillisecond == 0 {
			time.Sleep(time.Millisecond)
		}
	}
	s.closeSockets()
	s.running.Wait()
}
