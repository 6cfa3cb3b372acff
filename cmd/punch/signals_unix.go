//go:build unix

package main

import (
	"os/signal"
	"syscall"
)

// ignoreBackgroundReadSignal makes a background job's read of the terminal fail, where it would stop the process.
func ignoreBackgroundReadSignal() { signal.Ignore(syscall.SIGTTIN) }
