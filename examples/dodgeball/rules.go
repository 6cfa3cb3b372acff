package main

import (
	"slices"

	"github.com/punchthrough-net/punchthrough/pkg/session"
)

const (
	minTeamSize = 2
	teamSize    = 4
	maxPlayers  = 2 * teamSize

	fieldWidth, fieldHeight = 32, 11

	// The rules count time in ticks.
	second     = 20
	countdown  = 2 * second
	strideTime = 2
	reloadTime = second / 2
	// The sidelines close in until one row is left, so that nobody dodges for ever.
	closingStarts, closingInterval = countdown + 10*second, 2 * second
)

// A Team is also the direction that it throws in.
type Team int8

const (
	nobody Team = 0
	red    Team = 1
	blue   Team = -1
)

func (t Team) String() string {
	return map[Team]string{red: "red", blue: "blue"}[t]
}

func teamNamed(name string) Team {
	return map[string]Team{"red": red, "blue": blue}[name]
}

// A Move is all that a player can ask of the host.
type Move uint8

const (
	stay Move = iota
	up
	down
	left
	right
	throw
)

// A Point is a square of the field, counted from the top left.
type Point struct{ X, Y int8 }

var strides = map[Move]Point{up: {0, -1}, down: {0, 1}, left: {-1, 0}, right: {1, 0}}

// A Player has one ball, which comes back a moment after it lands.
type Player struct {
	ID       session.MemberID
	Team     Team
	Standing bool
	At       Point
	Ball     Point
	Flying   bool
	// Walking and Throwing are moves asked for and not yet made.
	Walking  Move
	Throwing bool
	// Stride and Reload are the ticks until the next step and the next throw.
	Stride, Reload uint8
}

// A World is the whole state of a round, and so all that a new host needs. It
// has a fixed size, which lets encoding/binary carry it.
type World struct {
	Round, Tick uint32
	Players     [maxPlayers]Player
	Winner      Team
}

func newWorld(round int, roster []session.Player) World {
	w := World{Round: uint32(round)}
	rows := [teamSize]int8{3, 7, 1, 9}
	for side, team := range []Team{red, blue} {
		placed := 0
		for _, player := range roster {
			if teamNamed(player.Team) == team && placed < teamSize {
				at := Point{int8(2 + side*(fieldWidth-5)), rows[placed]}
				w.Players[side*teamSize+placed] = Player{ID: player.ID, Team: team, Standing: true, At: at}
				placed++
			}
		}
	}
	return w
}

func (w *World) hasPlayer(id session.MemberID) bool {
	return slices.ContainsFunc(w.Players[:], func(p Player) bool { return p.ID == id })
}

// standingPlayer returns a member's player, or nil if it is out or only watching.
func (w *World) standingPlayer(id session.MemberID) *Player {
	for i := range w.Players {
		if p := &w.Players[i]; p.ID == id && p.Standing {
			return p
		}
	}
	return nil
}

func (w *World) inPlay() bool { return w.Tick >= countdown && w.Winner == nobody }

// secondsUntilPlay returns the countdown's remaining seconds, rounded up. Tick must be less than countdown.
func (w *World) secondsUntilPlay() uint32 { return (countdown-w.Tick-1)/second + 1 }

// queueMove notes a move for a coming tick, so asking more often makes nobody faster.
func (w *World) queueMove(id session.MemberID, move Move) {
	switch p := w.standingPlayer(id); {
	case p == nil || !w.inPlay():
	case move == throw:
		p.Throwing = true
	default:
		p.Walking = move
	}
}

// activeRows returns the first and last that are still in play.
func (w *World) activeRows() (top, bottom int8) {
	closed := int8(min((max(w.Tick, closingStarts)-closingStarts)/closingInterval, fieldHeight/2))
	return closed, fieldHeight - 1 - closed
}

// advanceTick plays one tick.
func (w *World) advanceTick() {
	w.Tick++
	if !w.inPlay() {
		return
	}
	for i := range w.Players {
		if p := &w.Players[i]; p.Standing {
			w.movePlayer(p)
			p.throwBall()
		}
	}
	// The first ball to clear a side wins, and the sides take turns to be first.
	for i := range uint32(maxPlayers) {
		if p := &w.Players[(i+w.Tick)%maxPlayers]; p.Flying && w.Winner == nobody {
			w.moveBall(p)
		}
	}
}

func (w *World) movePlayer(p *Player) {
	if p.Stride > 0 {
		p.Stride--
	}
	if stride, ok := strides[p.Walking]; ok && p.Stride == 0 {
		p.At = Point{p.At.X + stride.X, p.At.Y + stride.Y}
		p.Walking, p.Stride = stay, strideTime
	}
	var near, far int8 = 0, fieldWidth/2 - 1
	if p.Team == blue {
		near, far = fieldWidth/2, fieldWidth-1
	}
	top, bottom := w.activeRows()
	p.At = Point{min(max(p.At.X, near), far), min(max(p.At.Y, top), bottom)}
}

func (p *Player) hasBall() bool { return !p.Flying && p.Reload == 0 }

func (p *Player) throwBall() {
	if p.Reload > 0 {
		p.Reload--
	}
	if p.Throwing && p.hasBall() {
		p.Ball, p.Flying = p.At, true
	}
	p.Throwing = false
}

func (w *World) moveBall(thrower *Player) {
	from := thrower.Ball
	thrower.Ball.X += int8(thrower.Team)
	landed := thrower.Ball.X < 0 || thrower.Ball.X >= fieldWidth
	for _, p := range w.Players {
		// The square just left counts too, or a player could walk through the ball.
		if p.Standing && p.Team != thrower.Team && (p.At == thrower.Ball || p.At == from) {
			w.knockOut(p.ID)
			landed = true
			break
		}
	}
	if landed {
		thrower.Flying, thrower.Reload = false, reloadTime
	}
}

func (w *World) knockOut(id session.MemberID) {
	out := w.standingPlayer(id)
	if out == nil || w.Winner != nobody {
		return
	}
	out.Standing = false
	for _, p := range w.Players {
		if p.Standing && p.Team == out.Team {
			return
		}
	}
	w.Winner = -out.Team
}
