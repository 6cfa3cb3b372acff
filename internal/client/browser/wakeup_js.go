package browser

import (
	"syscall/js"
)

// wakeupScript is the source of the worker. Its interval in milliseconds is how late a timer can be.
const wakeupScript = "setInterval(() => postMessage(0), 20)"

// startWakeups makes every Go timer fire on time until stop is called. In a hidden tab or an
// offscreen frame a browser runs a page's timers once a second, and later once a minute, which would
// miss heartbeats. It throttles neither a worker's timers nor its messages, and the Go scheduler runs
// the due timers in any callback.
//
// Outside a page it does nothing. If the page's content security policy forbids the worker, timers stay throttled.
func startWakeups() (stop func()) {
	global := js.Global()
	if !global.Get("document").Truthy() {
		return func() {}
	}
	blob := global.Get("Blob").New([]any{wakeupScript}, map[string]any{"type": "text/javascript"})
	url := global.Get("URL").Call("createObjectURL", blob)
	defer global.Get("URL").Call("revokeObjectURL", url)
	worker, err := construct("Worker", url)
	if err != nil {
		return func() {}
	}
	onMessage := js.FuncOf(func(js.Value, []js.Value) any { return nil })
	worker.Set("onmessage", onMessage)
	return func() {
		worker.Set("onmessage", nil)
		worker.Call("terminate")
		onMessage.Release()
	}
}
