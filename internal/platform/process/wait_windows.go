package process

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/sys/windows"
)

// cancelCheckMilliseconds bounds how long a wait outlasts its context.
const cancelCheckMilliseconds = 100

// WaitForExit returns nil once the process with pid has exited, or ctx's error.
func WaitForExit(ctx context.Context, pid int) error {
	handle, err := windows.OpenProcess(windows.SYNCHRONIZE, false, uint32(pid))
	if errors.Is(err, windows.ERROR_INVALID_PARAMETER) {
		return nil // there is no such process
	}
	if err != nil {
		return fmt.Errorf("open process %d: %w", pid, err)
	}
	defer windows.CloseHandle(handle)
	for ctx.Err() == nil {
		result, err := windows.WaitForSingleObject(handle, cancelCheckMilliseconds)
		if result != uint32(windows.WAIT_TIMEOUT) {
			return err
		}
	}
	return ctx.Err()
}
