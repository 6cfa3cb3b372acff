package main

import (
	"cmp"
	"fmt"
	"math"
	"slices"
)

const (
	// impactSeconds is the duration of a hit's animation.
	impactSeconds = 0.7
	// trailSquares is the length of a ball's trail.
	trailSquares = 4

	lineColor, outlineColor, ownColor = "#ffffff59", "#0b1020", "#ffd75e"
)

// A palette has a team's colours, each as #rrggbb so that an alpha value can be appended.
type palette struct{ body, shade, light, floor string }

var palettes = map[Team]palette{red: {"#ff5d6c", "#c92f4c", "#ffc2b8", "#5a2140"}, blue: {"#45adff", "#1f6fd6", "#bfe9ff", "#173f78"}}

// A painter draws one frame. radius is a player's, in pixels, and the unit of all other sizes.
type painter struct {
	canvas
	projection
	radius float64
}

func (p painter) drawScene(w *World, sprites []sprite) {
	// A host's frame can hold any team, and an empty slot has none.
	sprites = slices.DeleteFunc(slices.Clone(sprites), func(s sprite) bool { return s.Team != red && s.Team != blue })
	slices.SortStableFunc(sprites, func(a, b sprite) int { return cmp.Compare(p.toPixels(a.position).y, p.toPixels(b.position).y) })
	p.Set("lineCap", "round")
	p.Set("lineJoin", "round")
	p.drawFloor(w)
	for _, s := range sprites {
		switch {
		case !s.Standing:
			p.drawEliminatedPlayer(s)
		case s.isMe:
			p.fillRows(s.position.y-0.5, s.position.y+0.5, ownColor+"14")
		}
	}
	for _, s := range sprites {
		if s.Standing {
			p.drawPlayer(s)
		}
	}
	for _, s := range sprites {
		if s.Standing {
			p.drawName(s)
		}
		if s.Flying && w.Winner == nobody {
			p.drawFlyingBall(s)
		}
		if s.secondsSinceImpact < impactSeconds {
			p.drawImpact(s)
		}
	}
}

// fillRows fills the field's whole length between the rows top and bottom.
func (p painter) fillRows(top, bottom float64, style any) {
	p.fillRectangle(p.toPixels(vector{0, top}), p.toPixels(vector{fieldWidth, bottom}), style)
}

func (p painter) drawFloor(w *World) {
	const centreLine = fieldWidth / 2
	for team, baseline := range map[Team]float64{red: 0, blue: fieldWidth} {
		corner := p.toPixels(vector{baseline, 0})
		gradient := p.createGradient(corner, p.toPixels(vector{centreLine, 0}), palettes[team].floor, "#1c2142")
		p.fillRectangle(corner, p.toPixels(vector{centreLine, fieldHeight}), gradient)
	}
	for row := 1.0; row < fieldHeight; row += 2 {
		p.fillRows(row, row+1, "#ffffff08")
	}
	width := p.radius / 8
	p.strokeCircle(p.toPixels(vector{centreLine, fieldHeight / 2.0}), 3.4*p.radius, width, lineColor)
	for x, color := range map[float64]string{centreLine - 6: "#ffffff1f", centreLine: lineColor, centreLine + 6: "#ffffff1f"} {
		p.strokeLine(width, color, p.toPixels(vector{x, 0}), p.toPixels(vector{x, fieldHeight}))
	}
	firstRow, lastRow := w.activeRows()
	top, bottom := float64(firstRow), float64(lastRow+1)
	p.fillRows(0, top, outlineColor+"c0")
	p.fillRows(bottom, fieldHeight, outlineColor+"c0")
	for team, baseline := range map[Team]float64{red: 0, blue: fieldWidth} {
		border := []vector{{centreLine, top}, {baseline, top}, {baseline, bottom}, {centreLine, bottom}}
		for i := range border {
			border[i] = p.toPixels(border[i])
		}
		p.Set("lineCap", "butt")
		p.strokeLine(4*width, palettes[team].body+"26", border...)
		p.strokeLine(width, palettes[team].body, border...)
	}
	p.Set("lineCap", "round")
}

func (p painter) drawPlayer(s sprite) {
	r, colors, centre, forward := p.radius, palettes[s.Team], p.toPixels(s.position), p.getForward(s.Team)
	offsetBy := func(x, y float64) vector { return centre.add(vector{x, y}.scale(r)) }
	p.fillEllipse(offsetBy(0, 0.92), vector{r, 0.32 * r}, "#00000059")
	if s.isMe {
		p.strokeCircle(centre, 1.24*r, r/8, ownColor)
	}
	for _, side := range []float64{-1, 1} {
		p.fillEllipse(offsetBy(0.42*side, 0.88), vector{0.3 * r, 0.18 * r}, "#f4f6ff")
	}
	p.fillCircle(centre, r, colors.shade)
	p.fillCircle(offsetBy(-0.04, -0.09), 0.89*r, colors.body)
	p.strokeLine(0.2*r, "#f4f6ff", offsetBy(-0.8, -0.5), offsetBy(0.8, -0.5))
	for _, side := range []float64{-1, 1} {
		eye := offsetBy(0.31*side, 0.04).add(forward.scale(0.16 * r))
		p.fillEllipse(eye, vector{0.24 * r, 0.28 * r}, "#ffffff")
		p.fillCircle(eye.add(forward.scale(0.09*r)), 0.14*r, outlineColor)
	}
	if s.hasBall() {
		p.drawBall(offsetBy(1.05*forward.x+0.95*math.Abs(forward.y), 0.42), colors)
	}
}

func (p painter) drawEliminatedPlayer(s sprite) {
	r, centre := p.radius, p.toPixels(s.position)
	p.fillEllipse(centre, vector{0.95 * r, 0.7 * r}, palettes[s.Team].body+"40")
	for _, side := range []float64{-1, 1} {
		eye := centre.add(vector{0.34 * side * r, 0})
		for _, diagonal := range []vector{{1, 1}, {1, -1}} {
			p.strokeLine(r/10, "#ffffff80", eye.add(diagonal.scale(-0.15*r)), eye.add(diagonal.scale(0.15*r)))
		}
	}
}

func (p painter) drawName(s sprite) {
	const maxRuneCount = 12
	name, color, fontSize := []rune(s.name), "#ffffff", max(0.64*p.radius, 10)
	if len(name) > maxRuneCount {
		name = append(name[:maxRuneCount-1], '…')
	}
	if s.isMe {
		color = ownColor
	}
	p.Set("font", fmt.Sprintf("700 %.0fpx system-ui, sans-serif", fontSize))
	p.Set("fillStyle", color)
	p.Set("strokeStyle", outlineColor+"b0")
	p.Set("lineWidth", fontSize/4)
	centre, width := p.toPixels(s.position), p.Call("measureText", string(name)).Get("width").Float()
	x, y := max(min(centre.x-width/2, p.size.x-width), 0), max(centre.y-1.5*p.radius, fontSize)
	p.Call("strokeText", string(name), x, y)
	p.Call("fillText", string(name), x, y)
}

func (p painter) drawBall(centre vector, colors palette) {
	r := 0.44 * p.radius
	p.fillCircle(centre, r, colors.shade)
	p.fillCircle(centre.add(vector{-0.06, -0.1}.scale(r)), 0.84*r, colors.light)
	p.fillCircle(centre.add(vector{-0.3, -0.35}.scale(r)), 0.26*r, "#ffffff")
}

func (p painter) drawFlyingBall(s sprite) {
	colors, direction := palettes[s.Team], float64(s.Team)
	length := min(max((s.ball.x-s.position.x)*direction, 0), trailSquares)
	head, tail := p.toPixels(s.ball), p.toPixels(s.ball.add(vector{-length * direction, 0}))
	p.strokeLine(0.8*p.radius, p.createGradient(tail, head, colors.body+"00", colors.body+"c0"), tail, head)
	p.fillCircle(head, 0.72*p.radius, colors.body+"38")
	p.drawBall(head, colors)
}

func (p painter) drawImpact(s sprite) {
	const particleCount = 12
	remaining, centre := 1-s.secondsSinceImpact/impactSeconds, p.toPixels(s.position)
	distance := p.radius * (3.6 - 2.8*remaining*remaining)
	p.strokeCircle(centre, 0.7*distance, 0.25*p.radius*remaining, "#ffffffb0")
	for i := range particleCount {
		sine, cosine := math.Sincos(2 * math.Pi * float64(i) / particleCount)
		color := []string{palettes[s.Team].body, ownColor}[i%2]
		p.fillCircle(centre.add(vector{cosine, sine}.scale(distance*(1-0.15*float64(i%2)))), 0.28*p.radius*remaining, color)
	}
}
