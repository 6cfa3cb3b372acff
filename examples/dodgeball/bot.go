//go:build !js

package main

import (
	"math/rand/v2"
	"slices"

	"github.com/punchthrough-net/punchthrough/pkg/session"
)

const (
	// A round starts with whoever is ready, so bots give people time to be.
	botReadyDelay, botReadyTimeout = second, 15 * second
	// botSight is how many squares away a bot notices a ball.
	botSight = 12
)

// A bot plays as a person does: it sees the frames and asks for moves.
type bot struct {
	random  *rand.Rand
	waiting int // ticks in the lobby
	// lastUnreadyTick is the value of waiting when a person was last seen not ready.
	lastUnreadyTick int
}

func (b *bot) playTick(g *game) {
	if !g.playing {
		b.waiting++
		if b.waiting%(second/2) == 0 {
			b.prepareForRound(g.session)
		}
		return
	}
	b.waiting, b.lastUnreadyTick = 0, 0
	if move := b.chooseMove(&g.World, g.session.Me()); move != stay {
		g.sendMove(move)
	}
}

// prepareForRound takes a side, evens the sides and gets ready. A refusal means that
// another player was quicker, and the next call sees that.
func (b *bot) prepareForRound(s *session.Session) {
	me, _ := s.Member(s.Me())
	members := slices.DeleteFunc(s.Members(), func(m session.Member) bool { return m.Away })
	var (
		size      = countTeamSizes(members)
		newestBot = map[Team]session.MemberID{}
	)
	for _, m := range members {
		if m.Properties[botProperty] == "true" {
			newestBot[teamNamed(m.Team)] = m.ID
		} else if !m.Ready && m.Properties[hiddenProperty] != "true" {
			b.lastUnreadyTick = b.waiting
		}
	}
	switch team := teamNamed(me.Team); {
	case team == nobody:
		// Bots that arrive together see the same sizes, so they break a tie by ID.
		team = red
		if size[red] > size[blue] || size[red] == size[blue] && me.ID%2 == 0 {
			team = blue
		}
		_ = s.SetTeam(team.String())
	case size[team] > size[-team]+1 && newestBot[team] == me.ID:
		_ = s.SetTeam((-team).String())
	case !me.Ready && (b.waiting >= b.lastUnreadyTick+botReadyDelay || b.waiting >= botReadyTimeout):
		_ = s.SetReady(true)
	}
}

func (b *bot) chooseMove(w *World, id session.MemberID) Move {
	me := w.standingPlayer(id)
	// It does not look at every tick, and so can be hit.
	if me == nil || !w.inPlay() || b.random.IntN(3) > 0 {
		return stay
	}
	top, bottom := w.activeRows()
	safe := func(row int8) bool {
		return row >= top && row <= bottom && !slices.ContainsFunc(w.Players[:], func(p Player) bool {
			distance := int(me.At.X-p.Ball.X) * int(p.Team)
			return p.Flying && p.Team != me.Team && p.Ball.Y == row && distance >= 0 && distance <= botSight
		})
	}
	above, below := safe(me.At.Y-1), safe(me.At.Y+1)
	if !safe(me.At.Y) && (above || below) {
		if above && (!below || b.random.IntN(2) == 0) {
			return up
		}
		return down
	}

	offset := int8(fieldHeight) // to the row of the nearest opponent
	for _, p := range w.Players {
		if rows := p.At.Y - me.At.Y; p.Standing && p.Team != me.Team && max(rows, -rows) < max(offset, -offset) {
			offset = rows
		}
	}
	switch {
	case offset == 0 && me.hasBall():
		return throw
	case offset < 0 && above && me.hasBall():
		return up
	case offset > 0 && below && me.hasBall():
		return down
	}
	return []Move{left, right, stay}[b.random.IntN(3)]
}
