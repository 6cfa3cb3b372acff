//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/punchthrough-net/punchthrough/bench/internal/measure"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

// A pair is a sender and a receiver in this process.
type pair struct {
	path  func() punch.Path
	send  func([]byte, punch.Channel) error
	batch func(queue func())
	drain func(size int) (delivered int)
}

func connectionPair(url string) pair {
	ctx := context.Background()
	listener := measure.Must(measure.Must(punch.Open(url, punch.Config{})).Host(ctx))
	sender := measure.Must(measure.Must(punch.Open(url, punch.Config{})).Dial(ctx, listener.Code()))
	receiver := measure.Must(listener.Accept(ctx))
	return pair{sender.Path, sender.TrySend, sender.Endpoint().Batch, func(size int) (delivered int) {
		for message, ok := receiver.Poll(); ok; message, ok = receiver.Poll() {
			if len(message.Data) == size {
				delivered++
			}
		}
		return delivered
	}}
}

// sessionPair has the host send, since it takes only so much a second from a member.
func sessionPair(url string) pair {
	ctx := context.Background()
	sender := measure.Must(session.Host(ctx, url, session.Options{}))
	receiver := measure.Must(session.Join(ctx, url, sender.Code(), session.Options{}))
	path := func() punch.Path {
		stats, _ := sender.Stats(receiver.Me())
		return stats.Path
	}
	return pair{path, sender.SendToAll, sender.Batch, func(size int) (delivered int) {
		for event := receiver.Poll(); event != nil; event = receiver.Poll() {
			if message, ok := event.(session.Message); ok && len(message.Data) == size {
				delivered++
			}
		}
		return delivered
	}}
}

// runPlayer answers each line of its input, which is a workload, with the CPU time
// that it took and the messages delivered. c/player.c does the same.
func runPlayer(url string, inSession, inBatches bool) {
	connect := connectionPair
	if inSession {
		connect = sessionPair
	}
	p := connect(url)
	for p.path() != punch.Direct {
		time.Sleep(time.Millisecond)
	}
	if !inBatches {
		p.batch = func(queue func()) { queue() }
	}
	message := make([]byte, punch.MaxReliable)
	for {
		var w workload
		if _, err := fmt.Scan(&w.frames, &w.burst, &w.size, &w.channel, &w.pauseUS); err != nil {
			return
		}
		before, delivered := measure.CPUTime(measure.Self), 0
		burst := func() {
			for range w.burst {
				if err := p.send(message[:w.size], w.channel); err != nil && !errors.Is(err, punch.ErrBusy) {
					log.Fatal(err)
				}
			}
		}
		for range w.frames {
			p.batch(burst)
			time.Sleep(time.Duration(w.pauseUS) * time.Microsecond)
			delivered += p.drain(w.size)
		}
		fmt.Println((measure.CPUTime(measure.Self) - before).Nanoseconds(), delivered)
	}
}
