package natsim

import (
	"bytes"
	"net/netip"
	"slices"
)

// A Datagram is a UDP packet as it leaves a host, before any NAT.
type Datagram struct {
	Host     *Host
	From, To netip.AddrPort
	TTL      uint8 // zero is the default, 64
	Data     []byte
}

// Tap calls observe for every UDP packet that a host sends, until stop is called. Calls are serialized
// and in order, on a goroutine that is writing to a socket. observe may retain the Datagram and use
// the Internet, but must not block.
func (n *Internet) Tap(observe func(Datagram)) (stop func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.taps.observers = append(n.taps.observers, &observe)
	return func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		// Clone the slice, since reportToTaps may be reading it.
		n.taps.observers = slices.DeleteFunc(slices.Clone(n.taps.observers), func(o *func(Datagram)) bool { return o == &observe })
	}
}

// Inject sends d from d.Host, to replay or spoof a packet. The host need not have a socket at d.From,
// or that address. Taps do not observe d.
func (n *Internet) Inject(d Datagram) {
	if d.Host == nil || d.Host.net != n {
		panic("natsim: Datagram.Host is nil or belongs to another Internet")
	}
	d.From, d.To = unmapAddrPort(d.From), unmapAddrPort(d.To)
	n.mu.Lock()
	defer n.mu.Unlock()
	n.sendDatagram(d)
}

type taps struct {
	observers []*func(Datagram)
	pending   []Datagram
	reporting bool
}

func (t *taps) queueDatagram(d Datagram) {
	if len(t.observers) > 0 {
		d.Data = bytes.Clone(d.Data)
		t.pending = append(t.pending, d)
	}
}

// reportToTaps calls the observers for each pending datagram, with n.mu released. If a call is already
// in progress, as when an observer writes, that call reports the new datagrams.
func (n *Internet) reportToTaps() {
	t := &n.taps
	if t.reporting {
		return
	}
	t.reporting = true
	defer func() { t.reporting = false }()
	for len(t.pending) > 0 {
		d, observers := t.pending[0], t.observers
		t.pending = t.pending[1:]
		n.runUnlocked(func() {
			for _, observe := range observers {
				(*observe)(d)
			}
		})
	}
}

func (n *Internet) runUnlocked(f func()) {
	n.mu.Unlock()
	defer n.mu.Lock()
	f()
}
