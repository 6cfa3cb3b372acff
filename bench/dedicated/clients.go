//go:build linux

package main

import (
	"context"
	"net"
	"os"
	"sync/atomic"
	"time"

	"github.com/punchthrough-net/punchthrough/bench/internal/measure"
	"github.com/punchthrough-net/punchthrough/bench/internal/peer"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

// A clientGroup is one server's clients. Each has its own socket and a goroutine that reads it.
type clientGroup struct {
	bare    []net.Conn
	updates atomic.Int64
	conns   []*punch.Conn
	members []*session.Session
}

func connectClients(kind, address string) *clientGroup {
	c := new(clientGroup)
	for range *clients {
		if kind == sdk && *lobby {
			c.members = append(c.members, measure.Must(session.Join(context.Background(), os.Getenv(serverVariable), address, session.Options{})))
			continue
		}
		if kind == sdk {
			c.conns = append(c.conns, measure.Must(peer.Open(punch.NoServer).Dial(context.Background(), address)))
			continue
		}
		conn := measure.Must(net.Dial("udp", address))
		measure.Must(conn.Write(nil))
		if len(c.bare)%100 == 0 {
			time.Sleep(10 * time.Millisecond) // this first packet is never resent, so it must not overflow the server's buffer
		}
		c.bare = append(c.bare, conn)
		go func() {
			for buffer := make([]byte, 1500); ; c.updates.Add(1) {
				measure.Must(conn.Read(buffer))
			}
		}()
	}
	return c
}

// sendInputs sends each client's input once a tick, if input is true. The sends are spread over the
// tick, as those of unsynchronized clients are.
func (c *clientGroup) sendInputs(ticks int, input bool) {
	message, started := make([]byte, inputSize), time.Now()
	for n := 0; input && n < ticks**clients; n++ {
		time.Sleep(time.Until(started.Add(time.Duration(n) * tickInterval() / time.Duration(*clients))))
		switch i := n % *clients; {
		case c.conns != nil:
			c.conns[i].Endpoint().Batch(func() { measure.Check(c.conns[i].TrySend(message, punch.Sequenced)) })
		case c.members != nil:
			c.members[i].Batch(func() { measure.Check(c.members[i].SendToHost(message, punch.Sequenced)) })
		default:
			measure.Must(c.bare[i].Write(message))
		}
	}
}

// countUpdates returns the number of updates received since the last call.
func (c *clientGroup) countUpdates() int64 {
	return c.updates.Swap(0) + drainMessages(c.conns) + countMessages(c.members...)
}
