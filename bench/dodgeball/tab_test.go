//go:build linux

package dodgeball

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/chromedp"
)

// waitTimeout only bounds a failure. It exceeds the longest round.
const waitTimeout = 90 * time.Second

// A tab is a browser tab that shows the page.
type tab struct {
	t     *testing.T
	ctx   context.Context
	close func()
}

// openTab opens url in a new foreground tab of browserContext's window, until t ends.
func openTab(t *testing.T, browserContext context.Context, url string) tab { //nolint:revive // t comes first in a test helper.
	ctx, cancel := chromedp.NewContext(browserContext, chromedp.WithNewWindow(false))
	t.Cleanup(cancel)
	b := tab{t, ctx, cancel}
	b.runActions(chromedp.Navigate(url))
	return b
}

// openDuplicate opens a new tab with the URL and the history state of b, as the browser's Duplicate command does.
func (b tab) openDuplicate(browserContext context.Context) tab {
	b.t.Helper()
	script := "history.replaceState(" + evaluate[string](b, "JSON.stringify(history.state)") + `, "")`
	duplicate := openTab(b.t, browserContext, "about:blank")
	if _, err := chromedp.Call(duplicate.ctx, page.AddScriptToEvaluateOnNewDocument, page.AddScriptToEvaluateOnNewDocumentParams{Source: script}); err != nil {
		b.t.Fatal(err)
	}
	duplicate.runActions(chromedp.Navigate(evaluate[string](b, "location.href")))
	return duplicate
}

func (b tab) runActions(actions ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	if err := chromedp.Do(b.ctx, actions...); err != nil {
		b.t.Fatal(err)
	}
}

func evaluate[T any](b tab, expression string) T {
	b.t.Helper()
	result, err := chromedp.Run(b.ctx, chromedp.Evaluate[T](expression))
	if err != nil {
		b.t.Fatalf("%s: %v", expression, err)
	}
	return result
}

// waitUntil waits for a JavaScript expression to be truthy.
func (b tab) waitUntil(expression string) {
	b.t.Helper()
	for deadline := time.Now().Add(waitTimeout); !evaluate[bool](b, "Boolean("+expression+")"); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			b.t.Fatalf("timed out waiting for %s\nThe page shows:\n%s", expression, evaluate[string](b, "document.body.innerText"))
		}
	}
}

// waitForElement waits for a visible element that matches selector and whose text contains text. It returns
// an expression for that element.
func (b tab) waitForElement(selector, text string) string {
	b.t.Helper()
	expression := fmt.Sprintf("[...document.querySelectorAll(%q)].find(e => e.checkVisibility() && e.textContent.includes(%q))", selector, text)
	b.waitUntil(expression)
	return expression
}

// findPoint returns the position that is offsetX and offsetY radii from the centre of an element.
func (b tab) findPoint(selector, text string, offsetX, offsetY float64) *input.TouchPoint {
	b.t.Helper()
	box := evaluate[[]float64](b, `(element => {
		element.scrollIntoView({block: "nearest"});
		const box = element.getBoundingClientRect();
		return [box.x, box.y, box.width, box.height];
	})(`+b.waitForElement(selector, text)+")")
	return &input.TouchPoint{X: box[0] + box[2]*(1+offsetX)/2, Y: box[1] + box[3]*(1+offsetY)/2}
}

func (b tab) clickControl(selector, text string) {
	b.t.Helper()
	point := b.findPoint(selector+":enabled", text, 0, 0)
	b.runActions(chromedp.MouseClickXY(point.X, point.Y))
}

func (b tab) enterName(name string) {
	b.t.Helper()
	b.clickControl("#player-name", "")
	b.runActions(chromedp.KeyEvent(name))
}

// dispatchKey presses or releases the key with the KeyboardEvent.code code.
func (b tab) dispatchKey(eventType input.DispatchKeyEventType, code string) {
	b.t.Helper()
	if _, err := chromedp.Call(b.ctx, input.DispatchKeyEvent, input.DispatchKeyEventParams{Type: eventType, Code: code}); err != nil {
		b.t.Fatal(err)
	}
}

// setTouches puts a finger on each of points, or lifts all fingers if there are none.
func (b tab) setTouches(points ...*input.TouchPoint) {
	b.t.Helper()
	event := input.DispatchTouchEventParams{Type: "touchEnd", TouchPoints: []*input.TouchPoint{}}
	for i, point := range points {
		point.ID = new(float64(i))
		event.Type, event.TouchPoints = "touchStart", points
	}
	if _, err := chromedp.Call(b.ctx, input.DispatchTouchEvent, event); err != nil {
		b.t.Fatal(err)
	}
}
