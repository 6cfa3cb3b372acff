//go:build !js

package lan

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/ratelimit"
	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/server/serverkey"
	"github.com/punchthrough-net/punchthrough/internal/server/signaling"
)

const (
	// These limits let one machine run all players of a full session, and a few dozen of them search
	// simultaneously.
	maxPerIP              = 512
	queryRate, queryBurst = 50, 250

	// flushTimeout bounds how long Close waits for the last messages to be acknowledged.
	flushTimeout, flushPollInterval = time.Second, 10 * time.Millisecond
	readBatchSize                   = 32
)

// A Host is a signaling server for one session. It accepts packets only from its own subnets.
type Host struct {
	signaling  *signaling.Server
	root       [32]byte
	conn       socket.Conn
	subnets    subnets
	queryLimit *ratelimit.PerAddress
	// subjects has the code and game for which the host responds to discovery queries.
	subjects atomic.Pointer[[]any]

	stop    context.CancelFunc
	workers sync.WaitGroup
}

// Listen starts a host on network. It is not discoverable before [Host.Announce]. The caller must close
// it.
func Listen(network socket.Network) (*Host, error) {
	subnets, err := listSubnets(network)
	if err != nil {
		return nil, fmt.Errorf("host on the LAN: %w", err)
	}
	conn, err := listenOnFreePort(network)
	if err != nil {
		return nil, fmt.Errorf("host on the LAN: none of UDP ports %d to %d is free (%w); a machine can host %d sessions",
			firstPort, lastPort, err, lastPort-firstPort+1)
	}
	var seed serverkey.Seed
	rand.Read(seed[:])
	ctx, stop := context.WithCancel(context.Background())
	h := &Host{
		signaling: signaling.New(signaling.Config{Keys: seed.Keys(), UDP: conn, MaxPerIP: maxPerIP, MaxSessions: 1}),
		root:      seed.Root(), conn: conn, subnets: subnets, queryLimit: ratelimit.NewPerAddress(queryRate, queryBurst), stop: stop,
	}
	h.subjects.Store(new([]any))
	h.workers.Go(h.readPackets)
	h.workers.Go(func() { h.signaling.RunTimers(ctx) })
	return h, nil
}

func listenOnFreePort(network socket.Network) (socket.Conn, error) {
	for port := uint16(firstPort); ; port++ {
		if conn, err := network.ListenUDP(wildcardAddr(port)); err == nil || port == lastPort {
			return conn, err
		}
	}
}

// URL returns the server URL for the host's own endpoint. It avoids loopback, since joiners are given the
// address from which that endpoint connects.
func (h *Host) URL() string {
	return formatURL(netip.AddrPortFrom(h.subnets[0].Addr(), h.conn.LocalAddr().Port()), h.root)
}

// Announce makes the host respond to discovery queries for code or game.
func (h *Host) Announce(code string, game wire.Game) {
	parsed, _ := wire.ParseCode(code) // this host's signaling server issued it
	h.subjects.Store(&[]any{parsed, game})
}

func (h *Host) readPackets() {
	batch := socket.NewBatch(readBatchSize, wire.MaxDatagram+1)
	var linkPackets []socket.Packet
	for {
		n, err := h.conn.Read(batch)
		if err != nil {
			return
		}
		linkPackets = linkPackets[:0]
		for _, packet := range batch[:n] {
			query, err := wire.ParseDiscoveryPacket(packet.Data)
			switch {
			case !h.subnets.containsAddr(packet.Remote.Addr()):
			case err != nil:
				linkPackets = append(linkPackets, packet)
			case query.Type == wire.TypeDiscoveryQuery && h.queryLimit.Allow(time.Now(), packet.Remote.Addr()):
				h.respondToQuery(query, packet.Remote)
			}
		}
		h.signaling.Receive(h.conn, linkPackets)
	}
}

func (h *Host) respondToQuery(query wire.DiscoveryPacket, to netip.AddrPort) {
	for _, subject := range *h.subjects.Load() {
		if query == query.WithSubject(subject) {
			response := wire.DiscoveryPacket{Type: wire.TypeDiscoveryResponse, Link: query.Link, Root: h.root}.WithSubject(subject)
			_ = h.conn.Write([]socket.Packet{{Data: response.Append(nil), Remote: to}}) // the client repeats its query
		}
	}
}

// Close stops the host once its clients have acknowledged their last messages, or after one second.
func (h *Host) Close() {
	h.subjects.Store(new([]any))
	for deadline := time.Now().Add(flushTimeout); !h.signaling.IsFlushed() && time.Now().Before(deadline); {
		time.Sleep(flushPollInterval)
	}
	h.stop()
	h.conn.Close()
	h.workers.Wait()
}
