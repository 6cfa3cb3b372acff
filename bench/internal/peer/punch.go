package peer

import (
	"context"
	"io"

	"github.com/punchthrough-net/punchthrough/bench/internal/measure"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
)

// Punch is the SDK as a dedicated server and its clients, with every default.
type Punch struct{}

// Listen implements [Transport].
func (Punch) Listen(host string) (string, func() Conn) {
	listener := measure.Must(Open(punch.NoServer).Listen(context.Background(), punch.ListenOptions{PublicHost: host}))
	return listener.Address(), func() Conn { return PunchConn{measure.Must(listener.Accept(context.Background()))} }
}

// Dial implements [Transport].
func (Punch) Dial(address string) Conn {
	return PunchConn{measure.Must(Open(punch.NoServer).Dial(context.Background(), address))}
}

// Open returns an endpoint for serverURL, with port mapping disabled.
func Open(serverURL string) *punch.Endpoint {
	return measure.Must(punch.Open(serverURL, punch.Config{NoPortMapping: true}))
}

// A PunchConn is the SDK's connection as a [Conn]. Each write is one message.
type PunchConn struct{ *punch.Conn }

func (c PunchConn) Write(data []byte) (int, error) {
	return len(data), c.Conn.Send(context.Background(), data, punch.Reliable)
}

// Send implements [Conn].
func (c PunchConn) Send(message []byte) error { return c.TrySend(message, punch.Unreliable) }

// Deliver implements [Conn].
func (c PunchConn) Deliver(stream io.Writer, message func([]byte)) {
	go func() {
		for {
			if m := measure.Must(c.Receive(context.Background())); m.Channel.IsReliable() {
				measure.Must(stream.Write(m.Data))
			} else {
				message(m.Data)
			}
		}
	}()
}
