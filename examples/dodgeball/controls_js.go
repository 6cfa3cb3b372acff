package main

import (
	"math"
	"slices"
	"syscall/js"
)

const (
	// repeatDelayTicks is the time until a held direction repeats, so that a short press is one step.
	repeatDelayTicks = 4
	// stickDeadZone is the fraction of the stick's radius in which a touch has no direction.
	stickDeadZone = 0.3
	throwKey      = "Space"
)

// keyDirections maps KeyboardEvent.code, a key's position in any layout, to a direction on the screen.
var keyDirections = map[string]Move{
	"ArrowUp": up, "ArrowDown": down, "ArrowLeft": left, "ArrowRight": right, "KeyW": up, "KeyS": down, "KeyA": left, "KeyD": right,
}

// controls turns the keyboard, the touch stick and the throw button into input for each tick.
type controls struct {
	// isEnabled is false outside a round, when keys keep their default actions.
	isEnabled bool
	// held has the pressed directions, oldest first.
	held           []Move
	ticksUntilStep int
	isThrowHeld    bool
	// pendingStep and isThrowPending record a press until the next tick, even if it is released sooner.
	pendingStep    Move
	isThrowPending bool
}

func newControls() *controls {
	c := &controls{}
	addListener(window, "keydown", func(event js.Value) { c.handleKey(event, true) })
	addListener(window, "keyup", func(event js.Value) { c.handleKey(event, false) })
	addListener(window, "blur", func(js.Value) { c.held, c.isThrowHeld = nil, false })
	// A touch stays captured by the element on which it began.
	stick, throwButton := findElement("#stick"), findElement("#throw")
	for eventType, isDown := range map[string]bool{"pointerdown": true, "pointerup": false, "pointercancel": false, "pointerleave": false} {
		addListener(stick.Value, eventType, func(event js.Value) { c.handleStick(stick, event, isDown) })
		addListener(throwButton.Value, eventType, func(js.Value) { c.setThrowHeld(isDown) })
	}
	addListener(stick.Value, "pointermove", func(event js.Value) { c.handleStick(stick, event, event.Get("buttons").Int() != 0) })
	return c
}

func (c *controls) handleKey(event js.Value, isDown bool) {
	code := event.Get("code").String()
	direction := keyDirections[code]
	isShortcut := event.Get("ctrlKey").Truthy() || event.Get("metaKey").Truthy() || event.Get("altKey").Truthy()
	if direction == stay && code != throwKey || isDown && (isShortcut || !c.isEnabled) {
		return
	}
	if c.isEnabled {
		event.Call("preventDefault")
	}
	if code == throwKey {
		c.setThrowHeld(isDown)
		return
	}
	c.setDirectionHeld(direction, isDown)
}

func (c *controls) handleStick(stick element, event js.Value, isDown bool) {
	var x, y float64 // from the centre, in radii
	if isDown {
		radius := stick.Get("clientWidth").Float() / 2
		x, y = event.Get("offsetX").Float()/radius-1, event.Get("offsetY").Float()/radius-1
	}
	distance, isHorizontal := math.Hypot(x, y), math.Abs(x) > math.Abs(y)
	for direction, isPointedAt := range map[Move]bool{
		left: isHorizontal && x < 0, right: isHorizontal && x > 0, up: !isHorizontal && y < 0, down: !isHorizontal && y > 0,
	} {
		c.setDirectionHeld(direction, isPointedAt && distance > stickDeadZone)
	}
	stick.Get("style").Call("setProperty", "--x", x/max(distance, 1))
	stick.Get("style").Call("setProperty", "--y", y/max(distance, 1))
}

func (c *controls) setDirectionHeld(direction Move, isHeld bool) {
	switch index := slices.Index(c.held, direction); {
	case isHeld && index < 0:
		c.held, c.pendingStep = append(c.held, direction), direction
	case !isHeld && index >= 0:
		c.held = slices.Delete(c.held, index, index+1)
	}
}

func (c *controls) setThrowHeld(isHeld bool) {
	c.isThrowHeld = isHeld
	c.isThrowPending = c.isThrowPending || isHeld
}

// pollInput returns this tick's step, as a direction on the screen or stay, and whether to throw.
func (c *controls) pollInput() (step Move, isThrowing bool) {
	c.ticksUntilStep--
	switch {
	case c.pendingStep != stay:
		step, c.ticksUntilStep = c.pendingStep, repeatDelayTicks
	case len(c.held) > 0 && c.ticksUntilStep <= 0:
		step, c.ticksUntilStep = c.held[len(c.held)-1], strideTime
	}
	isThrowing = c.isThrowPending || c.isThrowHeld
	c.pendingStep, c.isThrowPending = stay, false
	return step, isThrowing
}
