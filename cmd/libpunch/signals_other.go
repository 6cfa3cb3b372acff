//go:build cgo && !linux

package main

import "time"

// sleepInCall sleeps for duration. Only on Linux does a call block the host's signals.
func sleepInCall(duration time.Duration) { time.Sleep(duration) }
