package main

import (
	"math"
	"syscall/js"

	"github.com/punchthrough-net/punchthrough/pkg/session"
)

// smoothingSeconds is the time constant with which sprites follow the world's squares.
const smoothingSeconds = 0.05

// A sprite is a player and its ball, animated between ticks. Positions are in squares.
type sprite struct {
	Player
	name               string
	isMe               bool
	position, ball     vector
	secondsSinceImpact float64
}

// A fieldView animates the latest world on the page's canvas.
type fieldView struct {
	element    element
	projection projection
	world      World
	sprites    [maxPlayers]sprite
}

func newFieldView() *fieldView { return &fieldView{element: findElement("#field")} }

// updateScene sets the world to animate: g's in a round, and otherwise the members at their starting squares.
func (f *fieldView) updateScene(g *game, members []session.Member, me session.Member) {
	f.world = g.World
	if !g.playing {
		var roster []session.Player
		for _, m := range members {
			roster = append(roster, session.Player{ID: m.ID, Team: m.Team})
		}
		f.world = newWorld(0, roster)
	}
	f.projection.nearTeam = teamNamed(me.Team)
	for i, p := range f.world.Players {
		s := &f.sprites[i]
		if p.ID != s.ID {
			*s = sprite{Player: p, position: centreOf(p.At), ball: centreOf(p.Ball), secondsSinceImpact: impactSeconds}
		}
		if p.Flying && !s.Flying {
			s.ball = s.position
		}
		if s.Standing && !p.Standing {
			s.secondsSinceImpact = 0
		}
		s.Player, s.isMe = p, p.ID == me.ID
		if m, ok := g.session.Member(p.ID); ok {
			s.name = nameOf(m)
		}
	}
}

// startAnimation draws at each display frame until stop is called.
func (f *fieldView) startAnimation() (stop func()) {
	var (
		callback             js.Func
		requestID            js.Value
		previousMilliseconds float64
	)
	callback = js.FuncOf(func(_ js.Value, args []js.Value) any {
		f.advanceSprites((args[0].Float() - previousMilliseconds) / 1000)
		previousMilliseconds = args[0].Float()
		f.drawFrame()
		requestID = window.Call("requestAnimationFrame", callback)
		return nil
	})
	requestID = window.Call("requestAnimationFrame", callback)
	return func() {
		window.Call("cancelAnimationFrame", requestID)
		callback.Release()
	}
}

func (f *fieldView) advanceSprites(elapsedSeconds float64) {
	fraction := 1 - math.Exp(-elapsedSeconds/smoothingSeconds)
	for i := range f.sprites {
		s := &f.sprites[i]
		s.position = s.position.interpolate(centreOf(s.At), fraction)
		// Aiming one square ahead cancels the lag of the smoothing.
		s.ball = s.ball.interpolate(centreOf(s.Ball).add(vector{float64(s.Team), 0}), fraction)
		s.secondsSinceImpact += elapsedSeconds
	}
}

func (f *fieldView) drawFrame() {
	size := vector{f.element.Get("clientWidth").Float(), f.element.Get("clientHeight").Float()}
	f.projection.size = size
	pixelRatio := window.Get("devicePixelRatio").Float()
	for dimension, length := range map[string]int{"width": int(size.x * pixelRatio), "height": int(size.y * pixelRatio)} {
		if f.element.Get(dimension).Int() != length {
			f.element.Set(dimension, length)
		}
	}
	context := canvas{f.element.Call("getContext", "2d")}
	context.Call("reset")
	context.Call("scale", pixelRatio, pixelRatio)
	painter{context, f.projection, f.projection.getPlayerRadius()}.drawScene(&f.world, f.sprites[:])
}
