//go:build !windows

package socket

import (
	"context"
	"time"

	"github.com/pion/transport/v5/netchange"
)

// rewatchDelay is the pause before a failed watch starts over. On Android 11 and later every watch
// fails, so it is the polling interval there.
const rewatchDelay = 5 * time.Second

func (system) Watch(ctx context.Context, changed func()) {
	for {
		watchInterfaces(ctx, changed)
		// Listing interfaces can fail just as one vanishes, hiding that change.
		select {
		case <-ctx.Done():
			return
		case <-time.After(rewatchDelay):
			changed()
		}
	}
}

// watchInterfaces calls changed for each interface change, until ctx ends or detection fails.
func watchInterfaces(ctx context.Context, changed func()) {
	detector, err := netchange.NewDetector()
	if err != nil {
		return
	}
	defer detector.Close()
	// The first check returns at once with what is there already.
	for first := true; ; first = false {
		if _, err := detector.Check(ctx); err != nil {
			return
		}
		if !first {
			changed()
		}
	}
}
