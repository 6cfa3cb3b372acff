// Package punchnet gives [punch] connections the interfaces of package net, so
// that code written for TCP or UDP runs between players behind NATs.
//
//	net.Conn        [Conn]        a stream of bytes to one peer
//	net.Listener    [Listener]    the streams of those who join by a code
//	net.PacketConn  [PacketConn]  datagrams to and from any number of peers
//
// A peer's address is its key, and so stays the same whatever its path does.
//
// Each type takes over the connections given to it: it does all their receiving,
// and closes them. The endpoint stays the caller's, and closing that is what
// waits for written data to be delivered.
//
// Errors other than [io.EOF] are of type [*net.OpError]. They match
// [os.ErrDeadlineExceeded], [net.ErrClosed] or one of package punch.
package punchnet

import (
	"errors"
	"net"

	"github.com/punchthrough-net/punchthrough/pkg/punch"
)

const network = "punch"

// An Addr is an endpoint's key as a [net.Addr].
type Addr punch.Key

// Network returns "punch".
func (Addr) Network() string { return network }

// String gives the key as text.
func (a Addr) String() string { return punch.Key(a).String() }

// opError wraps err in a [*net.OpError] for op. It returns nil if err is nil.
func opError(op string, local, remote net.Addr, err error) error {
	if err == nil {
		return nil
	}
	if errors.Is(err, punch.ErrClosed) && closedByPeer(err) == nil {
		err = net.ErrClosed
	}
	return &net.OpError{Op: op, Net: network, Source: local, Addr: remote, Err: err}
}

// closedByPeer returns the [*punch.ClosedError] in err if the peer closed the connection, and otherwise
// nil.
func closedByPeer(err error) *punch.ClosedError {
	if closed, ok := errors.AsType[*punch.ClosedError](err); ok && closed.ByPeer {
		return closed
	}
	return nil
}
