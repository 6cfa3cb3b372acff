//go:build linux

package main

import (
	"context"
	"os"
	"time"

	"github.com/punchthrough-net/punchthrough/bench/internal/measure"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

// serverVariable passes the rendezvous server's URL to the host's process.
const serverVariable = "BENCH_SERVER"

// A sessionHost is a headless host, which is not replaced however busy the machine is.
type sessionHost struct{ *session.Session }

func newSessionHost() server {
	options := session.Options{MaxPlayers: *clients, Headless: true, OnHostLoss: session.End, HostTimeout: time.Minute}
	return sessionHost{measure.Must(session.Host(context.Background(), os.Getenv(serverVariable), options))}
}

func (s sessionHost) listenAddress() string { return s.Code() }

func (s sessionHost) waitForClients() {
	for len(s.Members()) <= *clients {
		measure.Must(s.Next(context.Background()))
	}
}

func (s sessionHost) sendUpdate(t turn, update []byte) {
	send := func() { measure.Check(s.SendToAll(update, punch.Sequenced)) }
	if t.Unbatched {
		send()
	} else {
		s.Batch(send)
	}
}

func (s sessionHost) countInputs() int64 { return countMessages(s.Session) }

func countMessages(sessions ...*session.Session) (count int64) {
	for _, s := range sessions {
		for event := s.Poll(); event != nil; event = s.Poll() {
			if _, ok := event.(session.Message); ok {
				count++
			}
		}
	}
	return count
}
