//go:build linux

package main

import (
	"bytes"
	"math/rand/v2"
	"net"
	"net/netip"
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	"github.com/punchthrough-net/punchthrough/bench/internal/measure"
)

const loopback = "127.0.0.1"

var loopbackAddress = regexp.MustCompile(regexp.QuoteMeta(loopback) + `:\d+`)

type conditions struct {
	roundTrip time.Duration
	loss      float64 // each way
}

// A path forwards datagrams between one client and a server. Paths with the same seed and flow drop
// the datagrams with the same indexes.
type path struct {
	conditions
	seed, flow uint64
	// lossy is set after the handshake.
	lossy atomic.Bool
	// bytes is the UDP payload that both ends have sent, lost or not.
	bytes atomic.Int64
}

// startForwarding forwards to the host and port in address, and returns address with those replaced by
// the path's own.
func (p *path) startForwarding(address string) string {
	listen := func() *net.UDPConn {
		return measure.Must(net.ListenUDP("udp", &net.UDPAddr{IP: net.ParseIP(loopback)}))
	}
	front, back, target := listen(), listen(), loopbackAddress.FindString(address)
	var client, server atomic.Value
	server.Store(netip.MustParseAddrPort(target))
	go p.forwardDatagrams(front, back, &client, &server, 0)
	go p.forwardDatagrams(back, front, &server, &client, 1)
	return strings.Replace(address, target, front.LocalAddr().String(), 1)
}

func (p *path) forwardDatagrams(in, out *net.UDPConn, source, destination *atomic.Value, direction uint64) {
	type delayedDatagram struct {
		datagram []byte
		due      time.Time
	}
	queue := make(chan delayedDatagram, 4096)
	go func() {
		for f := range queue {
			time.Sleep(time.Until(f.due))
			measure.Must(out.WriteToUDPAddrPort(f.datagram, destination.Load().(netip.AddrPort)))
		}
	}()
	random := rand.New(rand.NewPCG(p.seed, 2*p.flow+direction))
	for buffer := make([]byte, 2048); ; {
		size, from, err := in.ReadFromUDPAddrPort(buffer)
		measure.Check(err)
		source.Store(from)
		p.bytes.Add(int64(size))
		if !p.lossy.Load() || random.Float64() >= p.loss {
			queue <- delayedDatagram{bytes.Clone(buffer[:size]), time.Now().Add(p.roundTrip / 2)}
		}
	}
}
