//go:build unix

package process

import (
	"context"
	"errors"
	"os"
	"syscall"
	"time"
)

const pollInterval = 100 * time.Millisecond

// WaitForExit returns nil once the process with pid has exited, or ctx's error.
func WaitForExit(ctx context.Context, pid int) error {
	// A child gets another parent at once, whereas a process has its pid until it is reaped.
	isParent := os.Getppid() == pid
	hasExited := func() bool {
		if isParent {
			return os.Getppid() != pid
		}
		return errors.Is(syscall.Kill(pid, 0), syscall.ESRCH)
	}
	for !hasExited() {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pollInterval):
		}
	}
	return nil
}
