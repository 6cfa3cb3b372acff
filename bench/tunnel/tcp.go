//go:build linux

package main

import (
	"flag"
	"fmt"
	"io"
	"net"
	"net/netip"
	"time"

	"github.com/punchthrough-net/punchthrough/bench/internal/lab"
	"github.com/punchthrough-net/punchthrough/bench/internal/measure"
	"github.com/punchthrough-net/punchthrough/test/natlab"
)

var (
	tcpDuration       = flag.Duration("tcp-time", 20*time.Second, "how long each TCP case runs")
	transferMegabytes = flag.Int("transfer", 1000, "the size of the transfer across a path cut and a change of network, in `megabytes`")
)

const (
	bottleneckRate, bottleneckBuffer = 20e6, 100 * time.Millisecond
	messageSize, messageHertz        = 100, 60
)

// A tcpCase is one measurement of a TCP game, in which the server sends and the client receives.
type tcpCase struct {
	what    string
	loss    float64
	measure func(client, server net.Conn) float64
	target  measure.Target
}

// A tcpTrial is a case on one route, and its result.
type tcpTrial struct {
	tcpCase
	isTunnelled bool
	result      float64
}

// compareTCP compares the tunnel with the kernel's CUBIC. It needs root, as test/natlab does.
func compareTCP() {
	for _, c := range []tcpCase{
		{"goodput, Mbit/s", 0, measureGoodput, measure.AtLeast(0.9).Times()},
		{"goodput, Mbit/s", 0.01, measureGoodput, measure.AtLeast(2).Times()},
		{"small messages, p99, ms", 0.02, measureDelay, measure.AtMost(0.5).Times()},
	} {
		trials := []*tcpTrial{{tcpCase: c, isTunnelled: true}, {tcpCase: c}}
		lab.Each(trials, len(trials), (*tcpTrial).runInLab)
		measure.Report(measure.Row{
			What: "Tunnel, TCP: " + c.what, Case: fmt.Sprintf("%.0f%% loss", 100*c.loss),
			Ours: trials[0].result, Peer: "kernel CUBIC", Theirs: trials[1].result, Target: c.target,
		})
	}
}

func (t *tcpTrial) runInLab(l *natlab.Lab) {
	host, joiner := l.Site(natlab.Public).Machine(), l.Site(natlab.Public).Machine()
	host.Site.Throttle(bottleneckRate, bottleneckBuffer)
	address := netip.AddrPortFrom(host.IPv4, natlab.GameAddr.Port())
	if t.isTunnelled {
		l.Server().StartTunnel(host, joiner, natlab.Direct)
		address = natlab.GameAddr
	}
	client, server := natlab.ConnectTCP(joiner, host, address)
	measure.Check(client.SetReadDeadline(time.Now().Add(*tcpDuration + natlab.WaitTimeout)))
	l.SetLoss(t.loss, 1)
	t.result = t.measure(client, server)
}

// measureGoodput returns the Mbit/s of an endless download over tcpDuration, slow start included.
func measureGoodput(client, server net.Conn) float64 {
	start, receivedCount := time.Now(), 0
	go func() {
		for chunk := make([]byte, 64<<10); ; {
			if _, err := server.Write(chunk); err != nil {
				return
			}
		}
	}()
	for buffer := make([]byte, 64<<10); time.Since(start) < *tcpDuration; {
		receivedCount += measure.Must(client.Read(buffer))
	}
	return float64(receivedCount) * 8 / 1e6 / time.Since(start).Seconds()
}

// measureDelay returns the 99th percentile of the one-way delay of small messages, in milliseconds.
func measureDelay(client, server net.Conn) float64 {
	count := int(tcpDuration.Seconds() * messageHertz)
	go func() {
		for range measure.Ticks(messageHertz, count) {
			measure.Must(server.Write(measure.Stamp(make([]byte, messageSize))))
		}
	}()
	var delays []time.Duration
	for message := make([]byte, messageSize); len(delays) < count; {
		measure.Must(io.ReadFull(client, message))
		delays = append(delays, measure.Age(message))
	}
	return measure.Milliseconds(measure.Quantile(delays, 0.99))
}

// measureTransfer reports the memory of a large transfer. The benchmark fails unless that arrives intact.
func measureTransfer() {
	lab.Each([]int{*transferMegabytes}, 1, func(megabytes int, l *natlab.Lab) {
		tunnel := l.Server().StartTunnel(l.Site(natlab.PortRestricted).Machine(), l.Site(natlab.PortRestricted).Machine(), natlab.Direct)
		tunnel.TransferAcrossFaults(megabytes * 1e6)
		measure.Report(measure.Row{
			What: "Tunnel, TCP: peak memory, MiB", Case: fmt.Sprintf("%d MB intact across a cut and a move", megabytes),
			Ours: float64(tunnel.PeakMemory()) / (1 << 20), Target: measure.Under(64),
		})
	})
}
