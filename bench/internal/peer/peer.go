// Package peer gives the SDK and quic-go one interface, each with its best settings for a game.
package peer

import "io"

// A Conn carries one reliable stream and unreliable messages.
type Conn interface {
	// Write sends on the stream at once, and waits only for flow control.
	io.Writer
	// Send sends an unreliable message.
	Send(message []byte) error
	// Deliver passes on all that arrives from now on, in the background.
	Deliver(stream io.Writer, message func([]byte))
}

// A Transport makes connections. It ends the program if it cannot.
type Transport interface {
	// Listen takes a free port of host. Each call of accept waits for one client.
	Listen(host string) (address string, accept func() Conn)
	// Dial connects from a socket of its own.
	Dial(address string) Conn
}
