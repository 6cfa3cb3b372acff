package main

import (
	"fmt"
	"syscall/js"
	"time"
)

func onPageHide(handle func()) {
	js.Global().Call("addEventListener", "pagehide", js.FuncOf(func(js.Value, []js.Value) any {
		handle()
		return nil
	}))
}

// reportThrottling prints, while the page is hidden, how many seconds each period of a 100 ms timer really took.
func reportThrottling() {
	previous := time.Now()
	js.Global().Call("setInterval", js.FuncOf(func(js.Value, []js.Value) any {
		if js.Global().Get("document").Get("hidden").Bool() {
			fmt.Printf("throttled %.0f\n", time.Since(previous).Seconds())
		}
		previous = time.Now()
		return nil
	}), 100)
}

func removeWebRTC(string) error {
	js.Global().Delete("RTCPeerConnection")
	return nil
}
