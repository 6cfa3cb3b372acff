//go:build linux

package natlab

import "time"

// SetExtraDelay adds delay to each direction between the sites a and b. Other routes keep [Delay].
func (l *Lab) SetExtraDelay(a, b *Site, delay time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.extraDelays[[2]*Site{a, b}], l.extraDelays[[2]*Site{b, a}] = delay, delay
}

// enqueuePacket puts packet in the core's delay queue, after the extra delay of the route from from to to.
func (l *Lab) enqueuePacket(from, to *Site, packet ipPacket) {
	enqueue := func() {
		select {
		case l.inFlight <- delayedPacket{packet, to, time.Now().Add(Delay)}:
		default:
		}
	}
	l.mu.Lock()
	extraDelay := l.extraDelays[[2]*Site{from, to}]
	l.mu.Unlock()
	if extraDelay == 0 {
		enqueue()
	} else {
		time.AfterFunc(extraDelay, enqueue)
	}
}
