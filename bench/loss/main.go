//go:build linux

// Loss measures how long reliable messages take over a lossy path, and their
// bytes, beside ENet, kcp-go and quic-go. It needs cc and ENet's headers.
// docs/performance.md gives the method.
//
//	go run ./loss
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/punchthrough-net/punchthrough/bench/internal/measure"
	"github.com/punchthrough-net/punchthrough/bench/internal/peer"
)

var (
	size   = flag.Int("size", 100, "bytes in a message")
	hertz  = flag.Int("hz", 60, "messages a second")
	length = flag.Duration("time", time.Minute, "length of each flow")
	flows  = flag.Int("flows", 3, "flows of each contender in each case")
	seed   = flag.Uint64("seed", 1, "seed of the losses")
)

// warmUp is how long a flow runs before it counts, since ENet starts by
// assuming a round trip of 500 ms.
const warmUp = 5 * time.Second

var names = [...]string{"punch", "ENet", "kcp-go", "quic-go"}

// A contender connects a sender to a receiver, at the address that via gives for the receiver's.
type contender func(via func(address string) string) (io.Writer, io.Reader)

// A result is that of one contender's flows in one case.
type result struct {
	mu     sync.Mutex
	delays []time.Duration
	bytes  int64
}

func main() { measure.Main(runBenchmark) }

func runBenchmark() {
	if *size < 8 || *size > 1200 || *hertz < 1 || *flows < 1 || *length < time.Second {
		log.Fatal("-size must be 8 to 1200, -hz and -flows positive, and -time at least 1s")
	}
	contenders := [len(names)]contender{newContender(peer.Punch{}), buildENet(), connectKCP, newContender(peer.QUIC{})}
	paths := []conditions{
		{50 * time.Millisecond, 0.02}, {50 * time.Millisecond, 0.10},
		{100 * time.Millisecond, 0.02}, {100 * time.Millisecond, 0.10},
	}
	time.AfterFunc(*length+time.Minute, func() { measure.Check(errors.New("a flow has stalled")) })

	results := make([][len(names)]result, len(paths))
	var running sync.WaitGroup
	for i, c := range paths {
		for j, connect := range contenders {
			for flow := range uint64(*flows) {
				running.Go(func() { results[i][j].runFlow(connect, &path{conditions: c, seed: *seed, flow: flow}) })
			}
		}
	}
	running.Wait()

	details := measure.NewDetails(fmt.Sprintf("Reliable %d-byte messages at %d Hz; %d of them for each figure", *size, *hertz, len(results[0][0].delays)),
		append([]string{"CASE", "MEASURE"}, names[:]...)...)
	for i, c := range paths {
		reportCase(details, fmt.Sprintf("%v round trip, %.0f%% loss", c.roundTrip, 100*c.loss), &results[i])
	}
	details.Print()
}

func reportCase(details *measure.Details, conditions string, results *[len(names)]result) {
	var p99, bytes [len(names)]float64
	for i := range results {
		r := &results[i]
		p99[i], bytes[i] = measure.Milliseconds(measure.Quantile(r.delays, 0.99)), float64(r.bytes)/float64(len(r.delays))
	}
	details.Add("%s\tp99 delay, ms\t%.0f\t%.0f\t%.0f\t%.0f", conditions, p99[0], p99[1], p99[2], p99[3])
	details.Add("%s\tbytes a message\t%.0f\t%.0f\t%.0f\t%.0f", conditions, bytes[0], bytes[1], bytes[2], bytes[3])
	row := func(what string, figures [len(names)]float64, peer int, target measure.Target) {
		measure.Report(measure.Row{What: "Reliable message: " + what, Case: conditions, Ours: figures[0], Peer: names[peer], Theirs: figures[peer], Target: target.Times()})
	}
	row("p99 delay, ms", p99, 1, measure.AtMost(0.5))
	row("p99 delay, ms", p99, 2, measure.Under(1))
	row("p99 delay, ms", p99, 3, measure.Under(1))
	row("bytes", bytes, 1, measure.AtMost(2))
}

// runFlow runs one flow and adds its measurements to r.
func (r *result) runFlow(connect contender, p *path) {
	sender, receiver := connect(p.startForwarding)
	p.lossy.Store(true)
	skipped, counted := int(warmUp.Seconds())**hertz, int(length.Seconds()*float64(*hertz))
	var before atomic.Int64
	// A game does not wait for its transport, so a message is stamped before Write can block.
	queue := make(chan []byte, skipped+counted)
	go func() {
		defer close(queue)
		time.Sleep(rand.N(time.Second)) // so that the flows' ticks do not coincide
		for range measure.Ticks(*hertz, skipped) {
			queue <- measure.Stamp(make([]byte, *size))
		}
		before.Store(p.bytes.Load())
		for range measure.Ticks(*hertz, counted) {
			queue <- measure.Stamp(make([]byte, *size))
		}
	}()
	go func() {
		for message := range queue {
			measure.Must(sender.Write(message))
		}
	}()
	var delays []time.Duration
	for message := make([]byte, *size); len(delays) < skipped+counted; {
		measure.Must(io.ReadFull(receiver, message))
		delays = append(delays, measure.Age(message))
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.delays, r.bytes = append(r.delays, delays[skipped:]...), r.bytes+p.bytes.Load()-before.Load()
}
