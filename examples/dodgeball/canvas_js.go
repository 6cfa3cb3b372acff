package main

import (
	"math"
	"syscall/js"
)

// A vector is a position or an offset, in squares of the field or in pixels.
type vector struct{ x, y float64 }

func (v vector) add(other vector) vector     { return vector{v.x + other.x, v.y + other.y} }
func (v vector) scale(factor float64) vector { return vector{v.x * factor, v.y * factor} }

// interpolate returns the point at fraction of the distance from v to target.
func (v vector) interpolate(target vector, fraction float64) vector {
	return v.scale(1 - fraction).add(target.scale(fraction))
}

func centreOf(square Point) vector { return vector{float64(square.X) + 0.5, float64(square.Y) + 0.5} }

// A projection maps the field to a canvas of size pixels. On a portrait canvas, the field is rotated
// so that nearTeam is at the bottom.
type projection struct {
	size     vector
	nearTeam Team
}

func (p projection) isPortrait() bool { return p.size.y > p.size.x }

// toPixels converts position from squares.
func (p projection) toPixels(position vector) vector {
	const lengthMargin, widthMargin = 0.7, 0.6 // in squares
	along := (position.x + lengthMargin) / (fieldWidth + 2*lengthMargin)
	across := (position.y + widthMargin) / (fieldHeight + 2*widthMargin)
	switch {
	case !p.isPortrait():
		return vector{along * p.size.x, across * p.size.y}
	case p.nearTeam == blue:
		return vector{across * p.size.x, along * p.size.y}
	}
	return vector{across * p.size.x, (1 - along) * p.size.y}
}

// toMove converts direction from the screen to the field.
func (p projection) toMove(direction Move) Move {
	switch {
	case !p.isPortrait():
		return direction
	case p.nearTeam == blue:
		return map[Move]Move{left: up, right: down, up: left, down: right}[direction]
	}
	return map[Move]Move{left: up, right: down, up: right, down: left}[direction]
}

// getForward returns the unit vector on the screen along which team throws.
func (p projection) getForward(team Team) vector {
	offset := p.toPixels(vector{float64(team), 0}).add(p.toPixels(vector{}).scale(-1))
	return offset.scale(1 / max(math.Hypot(offset.x, offset.y), 1))
}

// getPlayerRadius returns the radius in pixels at which a player fits a row.
func (p projection) getPlayerRadius() float64 {
	return min(min(p.size.x, p.size.y)/fieldHeight*0.48, max(p.size.x, p.size.y)/fieldWidth*0.8)
}

// A canvas is a CanvasRenderingContext2D. Its styles are CSS colours or gradients.
type canvas struct{ js.Value }

func (c canvas) fillRectangle(corner, opposite vector, style any) {
	c.Set("fillStyle", style)
	c.Call("fillRect", corner.x, corner.y, opposite.x-corner.x, opposite.y-corner.y)
}

func (c canvas) fillEllipse(centre, radii vector, style any) {
	c.Set("fillStyle", style)
	c.Call("beginPath")
	c.Call("ellipse", centre.x, centre.y, radii.x, radii.y, 0, 0, 2*math.Pi)
	c.Call("fill")
}

func (c canvas) fillCircle(centre vector, radius float64, style any) {
	c.fillEllipse(centre, vector{radius, radius}, style)
}

func (c canvas) strokeCircle(centre vector, radius, width float64, style any) {
	c.Call("beginPath")
	c.Call("arc", centre.x, centre.y, radius, 0, 2*math.Pi)
	c.strokePath(width, style)
}

func (c canvas) strokeLine(width float64, style any, points ...vector) {
	c.Call("beginPath")
	for _, point := range points {
		c.Call("lineTo", point.x, point.y)
	}
	c.strokePath(width, style)
}

func (c canvas) strokePath(width float64, style any) {
	c.Set("strokeStyle", style)
	c.Set("lineWidth", width)
	c.Call("stroke")
}

func (c canvas) createGradient(from, to vector, fromColor, toColor string) js.Value {
	gradient := c.Call("createLinearGradient", from.x, from.y, to.x, to.y)
	gradient.Call("addColorStop", 0, fromColor)
	gradient.Call("addColorStop", 1, toColor)
	return gradient
}
