package overload

import (
	"net"
	"time"
)

// busyAcceptInterval is the time between the connections of a busy server that has a whole core. A TLS
// handshake takes up to a millisecond.
const busyAcceptInterval = 4 * time.Millisecond

// PaceListener returns listener with a limit on its rate of connections, which applies while the server is
// near its CPU quota or has no spare capacity. It is for TLS, whose handshakes do not pass through the
// worker's queues. Waiting connections stay in the kernel's backlog.
func (d *Demultiplexer) PaceListener(listener net.Listener) net.Listener {
	return pacedListener{listener, d}
}

// HandshakeDelay returns how long to wait before a TLS or DTLS handshake. It is zero unless the server is
// near its CPU quota or has no spare capacity.
func (d *Demultiplexer) HandshakeDelay() time.Duration {
	if !d.IsCPULimited() && d.HasSpareCapacity(time.Now()) {
		return 0
	}
	return time.Duration(float64(busyAcceptInterval) / d.CoreFraction())
}

type pacedListener struct {
	net.Listener
	load *Demultiplexer
}

func (l pacedListener) Accept() (net.Conn, error) {
	time.Sleep(l.load.HandshakeDelay())
	return l.Listener.Accept()
}
