//go:build !js

package main

import (
	"math/rand/v2"
	"testing"

	"github.com/punchthrough-net/punchthrough/pkg/session"
)

// newRoundInPlay returns a round in play, with odd IDs on red and even ones on blue.
func newRoundInPlay(players int) *World {
	var roster []session.Player
	for i := range players {
		roster = append(roster, session.Player{ID: session.MemberID(i + 1), Team: []string{"red", "blue"}[i%2]})
	}
	w := newWorld(1, roster)
	w.Tick = countdown
	return &w
}

func (w *World) advanceTicks(ticks int) {
	for range ticks {
		w.advanceTick()
	}
}

func TestTheLastTeamStandingWins(t *testing.T) {
	w := newRoundInPlay(4)
	w.standingPlayer(3).At = Point{5, w.standingPlayer(1).At.Y}
	w.queueMove(1, throw)
	w.advanceTicks(fieldWidth + reloadTime)
	if w.standingPlayer(2) != nil || w.standingPlayer(3) == nil || w.Winner != nobody {
		t.Fatalf("the ball should pass a team-mate and put one opponent out: %+v", w)
	}
	w.queueMove(4, throw)
	w.standingPlayer(1).At.Y = w.standingPlayer(4).At.Y
	w.advanceTicks(fieldWidth)
	w.knockOut(4)
	w.knockOut(3)
	if w.standingPlayer(1) != nil || w.Winner != red {
		t.Fatalf("red outlasted blue: %+v", w)
	}
}

func TestPlayerCannotPassThroughBall(t *testing.T) {
	for delay := range 2 * strideTime {
		w := newRoundInPlay(2)
		w.queueMove(1, throw)
		w.advanceTicks(delay)
		for range fieldWidth {
			w.queueMove(2, left)
			w.advanceTick()
		}
		if w.Winner != red {
			t.Errorf("blue set off after %d ticks and was not hit", delay)
		}
	}
}

func TestWalkingIsPacedAndKeptToOneHalf(t *testing.T) {
	w := newRoundInPlay(2)
	p := w.standingPlayer(1)
	rush := func(ticks int) {
		for range ticks {
			for range 10 {
				w.queueMove(1, right)
			}
			w.advanceTick()
		}
	}
	start := p.At.X
	rush(5 * strideTime)
	if p.At.X != start+5 {
		t.Errorf("walked %d squares in the time for 5", p.At.X-start)
	}
	rush(fieldWidth * strideTime)
	if p.At.X != fieldWidth/2-1 {
		t.Errorf("stopped at %d, not at the centre line", p.At.X)
	}
}

func TestBotsAlwaysFinish(t *testing.T) {
	const limit = closingStarts + fieldHeight/2*closingInterval + 15*second
	wins := map[Team]int{}
	for seed := range uint64(300) {
		w, b := newRoundInPlay(4+int(seed%5)), bot{random: rand.New(rand.NewPCG(seed, 0))}
		for w.Winner == nobody && w.Tick < limit {
			for _, p := range w.Players {
				w.queueMove(p.ID, b.chooseMove(w, p.ID))
			}
			w.advanceTick()
		}
		wins[w.Winner]++
		if w.Winner == nobody {
			t.Fatalf("seed %d: no winner in %d s", seed, limit/second)
		}
	}
	if wins[red] < 50 || wins[blue] < 50 {
		t.Errorf("wins are lopsided: %v", wins)
	}
}

// A host is another player, so its frames may hold anything.
func FuzzFrame(f *testing.F) {
	f.Add(encodeValue(frame{World: *newRoundInPlay(8)}))
	screen := newScreen(f)
	f.Fuzz(func(_ *testing.T, data []byte) {
		if received, ok := decodeValue[frame](data); ok {
			w, b := &received.World, bot{random: rand.New(rand.NewPCG(1, 0))}
			(&terminal{screen: screen}).drawRound(w, 1)
			w.queueMove(1, b.chooseMove(w, 1))
			w.advanceTick()
		}
	})
}
