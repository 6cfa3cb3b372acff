package socket

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/windows"
)

// addressPollInterval bounds how long a change goes unnoticed if no notification reports it.
const addressPollInterval = 30 * time.Second

// nextAddressChange holds a channel that is closed and replaced at each notification.
var nextAddressChange atomic.Pointer[chan struct{}]

// subscribeToAddressChanges registers for the lifetime of the process, since a callback cannot be freed.
var subscribeToAddressChanges = sync.OnceFunc(func() {
	nextAddressChange.Store(new(make(chan struct{})))
	callback := windows.NewCallback(func(_, _, _ uintptr) uintptr {
		close(*nextAddressChange.Swap(new(make(chan struct{}))))
		return 0
	})
	// After a failure, polling remains.
	_ = windows.NotifyUnicastIpAddressChange(windows.AF_UNSPEC, callback, nil, false, new(windows.Handle))
	_ = windows.NotifyIpInterfaceChange(windows.AF_UNSPEC, callback, nil, false, new(windows.Handle))
})

// Watch does not use package netchange, which lists all adapters every second on Windows.
func (system) Watch(ctx context.Context, changed func()) {
	const coalescingDelay = 250 * time.Millisecond // one change causes a burst of notifications
	subscribeToAddressChanges()
	notification := *nextAddressChange.Load()
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(addressPollInterval):
		case <-notification:
			time.Sleep(coalescingDelay)
		}
		notification = *nextAddressChange.Load()
		changed()
	}
}
