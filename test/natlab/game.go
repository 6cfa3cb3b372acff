//go:build linux

package natlab

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"time"
)

const (
	// Tick is the time between a game's packets.
	Tick = 10 * time.Millisecond
	// initialTick is the interval until the first echo. It is shorter, to measure that time precisely.
	initialTick = 2 * time.Millisecond
	// maxGamePacket exceeds the size of every game packet.
	maxGamePacket = 2048
)

// GameAddr is where a game's server listens, and where its client expects one.
var GameAddr = netip.MustParseAddrPort("127.0.0.1:5920")

// An Echo is a game server that returns every packet to its sender.
type Echo struct {
	mu      sync.Mutex
	players map[netip.AddrPort]bool
}

// Echo serves on local until the test ends.
func (n *Node) Echo(local netip.AddrPort) *Echo {
	n.t.Helper()
	conn := n.ListenUDP(local)
	e := &Echo{players: map[netip.AddrPort]bool{}}
	go func() {
		packet := make([]byte, maxGamePacket)
		for {
			size, from, err := conn.ReadFromUDPAddrPort(packet)
			if err != nil {
				return
			}
			e.mu.Lock()
			e.players[from] = true
			e.mu.Unlock()
			_, _ = conn.WriteToUDPAddrPort(packet[:size], from) // The client notices a loss.
		}
	}()
	return e
}

// Players returns the number of distinct source addresses that the server has seen.
func (e *Echo) Players() int {
	e.mu.Lock()
	defer e.mu.Unlock()
	return len(e.players)
}

// A Game is a game client. It sends a numbered packet every [Tick] and checks the echoes. An altered
// or duplicated echo fails the test.
type Game struct {
	t       testing.TB
	started time.Time

	monitor
	size                int
	packets             []gamePacket // by number
	firstEcho, lastEcho time.Time
	longestGap          time.Duration
	corrupt, duplicated int
}

type gamePacket struct {
	size   int
	echoed bool
	sentAt time.Time
	rtt    time.Duration
}

// Game plays against server, with packets of 100 bytes, until the test ends.
func (n *Node) Game(server netip.AddrPort) *Game {
	n.t.Helper()
	conn := n.ListenUDP(netip.AddrPort{})
	g := &Game{t: n.t, started: time.Now(), size: 100}
	var running sync.WaitGroup
	running.Go(func() { g.sendPackets(conn, server) })
	running.Go(func() { g.receiveEchoes(conn) })
	n.t.Cleanup(func() {
		conn.Close()
		running.Wait()
		if g.corrupt+g.duplicated > 0 {
			g.t.Errorf("of %d game packets, %d came back altered and %d twice", len(g.packets), g.corrupt, g.duplicated)
		}
	})
	return g
}

// buildPayload returns a packet of size bytes: number, then pseudorandom bytes seeded by it.
func buildPayload(number, size int) []byte {
	var seed [32]byte
	binary.BigEndian.PutUint32(seed[:], uint32(number))
	packet := make([]byte, size)
	_, _ = rand.NewChaCha8(seed).Read(packet) // It never fails.
	copy(packet, seed[:4])
	return packet
}

func (g *Game) sendPackets(conn *net.UDPConn, server netip.AddrPort) {
	ticker := time.NewTicker(initialTick)
	defer ticker.Stop()
	for beforeFirstEcho := true; g.t.Context().Err() == nil; <-ticker.C {
		g.mu.Lock()
		packet := buildPayload(len(g.packets), g.size)
		g.packets = append(g.packets, gamePacket{size: g.size, sentAt: time.Now()})
		if beforeFirstEcho && !g.firstEcho.IsZero() {
			beforeFirstEcho = false
			ticker.Reset(Tick)
		}
		g.mu.Unlock()
		_, _ = conn.WriteToUDPAddrPort(packet, server) // A failure shows as a gap.
	}
}

func (g *Game) receiveEchoes(conn *net.UDPConn) {
	packet := make([]byte, maxGamePacket)
	for {
		size, err := conn.Read(packet)
		if err != nil {
			return
		}
		now := time.Now()
		g.updateState(func() { g.checkEcho(packet[:size], now) })
	}
}

func (g *Game) checkEcho(echo []byte, now time.Time) {
	number := len(g.packets)
	if len(echo) >= 4 {
		number = int(binary.BigEndian.Uint32(echo))
	}
	switch {
	case number >= len(g.packets) || !bytes.Equal(echo, buildPayload(number, g.packets[number].size)):
		g.corrupt++
	case g.packets[number].echoed:
		g.duplicated++
	default:
		g.packets[number].echoed, g.packets[number].rtt = true, now.Sub(g.packets[number].sentAt)
		if g.firstEcho.IsZero() {
			g.firstEcho, g.lastEcho = now, now
		}
		g.longestGap, g.lastEcho = max(g.longestGap, now.Sub(g.lastEcho)), now
	}
}

// SetSize sets the length of the packets sent from now on.
func (g *Game) SetSize(size int) { g.updateState(func() { g.size = size }) }

func (g *Game) awaitFirstEcho(limit time.Duration) bool {
	return g.waitUntil(limit, func() bool { return !g.firstEcho.IsZero() })
}

// FirstEcho waits for the first echo, and returns the time from the game's start to it.
func (g *Game) FirstEcho() time.Duration {
	g.t.Helper()
	if !g.awaitFirstEcho(WaitTimeout) {
		g.t.Fatalf("no echo within %v", WaitTimeout)
	}
	return g.firstEcho.Sub(g.started)
}

// Play waits for the echoes of count packets sent from now on, and returns their total size.
func (g *Game) Play(count int) (volume int) {
	g.t.Helper()
	var first, echoed int
	g.updateState(func() { first = len(g.packets) })
	if !g.waitUntil(WaitTimeout, func() bool {
		echoed, volume = 0, 0
		for _, packet := range g.packets[first:] {
			if packet.echoed {
				echoed++
				volume += packet.size
			}
		}
		return echoed >= count
	}) {
		g.t.Fatalf("the game stalled: %d of %d echoes within %v", echoed, count, WaitTimeout)
	}
	return volume
}

// Gap returns the longest interval between two echoes, from just before disturb until three seconds of
// play after it. Without a disturbance it is about [Tick].
func (g *Game) Gap(disturb func()) (longest time.Duration) {
	g.t.Helper()
	g.Play(1)
	g.updateState(func() { g.longestGap = 0 })
	disturb()
	g.Play(int(3 * time.Second / Tick))
	g.updateState(func() { longest = g.longestGap })
	return longest
}

// Lost returns the number of packets sent during disturb, and how many of them have no echo after
// another second of play.
func (g *Game) Lost(disturb func()) (lost, sent int) {
	g.t.Helper()
	var first int
	g.updateState(func() { first = len(g.packets) })
	disturb()
	g.updateState(func() { sent = len(g.packets) - first })
	g.Play(int(time.Second / Tick))
	g.updateState(func() {
		for _, packet := range g.packets[first:][:sent] {
			if !packet.echoed {
				lost++
			}
		}
	})
	return lost, sent
}

// MedianRTT waits for the echoes of count packets sent from now on, and returns their median round-trip time.
func (g *Game) MedianRTT(count int) time.Duration {
	g.t.Helper()
	var first int
	g.updateState(func() { first = len(g.packets) })
	g.Play(count)
	var rtts []time.Duration
	g.updateState(func() {
		for _, packet := range g.packets[first:] {
			if packet.echoed {
				rtts = append(rtts, packet.rtt)
			}
		}
	})
	slices.Sort(rtts)
	return rtts[len(rtts)/2]
}

// A PacketRecord describes one packet that a [Game] sent.
type PacketRecord struct {
	SentAt time.Time
	// RTT is 0 if no echo has arrived.
	RTT time.Duration
}

// Packets returns a record of every packet so far, in sending order. It never fails the test, so it can
// measure a game that has stalled.
func (g *Game) Packets() []PacketRecord {
	g.mu.Lock()
	defer g.mu.Unlock()
	records := make([]PacketRecord, len(g.packets))
	for i, packet := range g.packets {
		records[i] = PacketRecord{packet.sentAt, packet.rtt}
	}
	return records
}

// StartTime returns the time from which [Game.FirstEcho] counts.
func (g *Game) StartTime() time.Time { return g.started }
