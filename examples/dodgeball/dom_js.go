package main

import "syscall/js"

var (
	window   = js.Global()
	document = window.Get("document")
	history  = window.Get("history")
	location = window.Get("location")
)

// An element is a DOM element. It has no method that parses markup, so other players' text stays text.
type element struct{ js.Value }

func findElement(selector string) element { return element{document}.findChild(selector) }

func (e element) findChild(selector string) element {
	return element{e.Call("querySelector", selector)}
}

// setText changes e's text only if it differs, which preserves a selection.
func (e element) setText(text string) {
	if e.Get("textContent").String() != text {
		e.Set("textContent", text)
	}
}

// setData sets the attribute data-name, which the style sheet selects on.
func (e element) setData(name string, value any) { e.Get("dataset").Set(name, value) }

// resizeList gives e rowCount children, and returns them. New ones are copies of the template with templateID.
func (e element) resizeList(templateID string, rowCount int) []element {
	children := e.Get("children")
	for children.Length() > rowCount {
		e.Get("lastElementChild").Call("remove")
	}
	for children.Length() < rowCount {
		e.Call("append", findElement("#"+templateID).Get("content").Get("firstElementChild").Call("cloneNode", true))
	}
	rows := make([]element, rowCount)
	for i := range rows {
		rows[i] = element{children.Index(i)}
	}
	return rows
}

// addListener calls handle for each event of eventType on target, for the lifetime of the page.
func addListener(target js.Value, eventType string, handle func(event js.Value)) {
	target.Call("addEventListener", eventType, js.FuncOf(func(_ js.Value, args []js.Value) any {
		handle(args[0])
		return nil
	}))
}

func addClickListener(selector string, handle func()) {
	addListener(findElement(selector).Value, "click", func(js.Value) { handle() })
}

func isTabHidden() bool { return document.Get("hidden").Bool() }

// showScreen selects "menu", "lobby" or "round".
func showScreen(name string) { findElement("body").setData("screen", name) }

// showNotice shows text above the menu. Empty text removes the notice.
func showNotice(text string) { findElement("#notice").setText(sanitizeText(text)) }
