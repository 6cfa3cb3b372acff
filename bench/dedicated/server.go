//go:build linux

package main

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"net"
	"net/netip"
	"os"
	"runtime/pprof"
	"sync/atomic"
	"time"

	"github.com/punchthrough-net/punchthrough/bench/internal/measure"
	"github.com/punchthrough-net/punchthrough/bench/internal/peer"
	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
)

// ackDrainTime is how long a turn continues after its last update, so that it includes the cost of the
// acknowledgements.
const ackDrainTime = 150 * time.Millisecond

// A server gives each client its own update, and counts their inputs.
type server interface {
	listenAddress() string
	// waitForClients returns when all clients have connected.
	waitForClients()
	sendUpdate(t turn, update []byte)
	// countInputs returns the number of inputs since the last call.
	countInputs() int64
}

// runServer takes turns from standard input until that ends.
func runServer(kind string) {
	s := map[string]func() server{plain: newPlainServer, batched: newBatchedServer, sdk: newSDKServer}[kind]()
	turns, outcomes := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	measure.Check(outcomes.Encode(s.listenAddress()))
	s.waitForClients()
	if kind == sdk && *profile != "" {
		measure.Check(pprof.StartCPUProfile(measure.Must(os.Create(*profile))))
		defer pprof.StopCPUProfile()
	}
	for t := (turn{}); turns.Decode(&t) == nil; {
		update, before := make([]byte, max(t.Size, 4)), measure.CPUTime(measure.Self)
		var inputs int64
		for range measure.Ticks(*hertz, t.Ticks) {
			inputs += s.countInputs()
			s.sendUpdate(t, update)
		}
		time.Sleep(ackDrainTime)
		inputs += s.countInputs()
		measure.Check(outcomes.Encode(outcome{measure.CPUTime(measure.Self) - before, inputs}))
	}
}

func setClientIndex(update []byte, client int) []byte {
	binary.BigEndian.PutUint32(update, uint32(client))
	return update
}

// A clientTable is a bare UDP server's clients. It has no encryption, sequence numbers or timeouts.
type clientTable struct {
	port       uint16
	known      map[netip.AddrPort]bool
	clients    []netip.AddrPort
	full       chan struct{}
	inputCount atomic.Int64
}

func newClientTable(port uint16) *clientTable {
	return &clientTable{port: port, known: map[netip.AddrPort]bool{}, full: make(chan struct{})}
}

func (r *clientTable) recordPacket(from netip.AddrPort) {
	if r.known[from] {
		r.inputCount.Add(1)
	} else if len(r.clients) < *clients {
		r.known[from], r.clients = true, append(r.clients, from)
		if len(r.clients) == *clients {
			close(r.full)
		}
	}
}

func (r *clientTable) listenAddress() string { return fmt.Sprint("127.0.0.1:", r.port) }
func (r *clientTable) waitForClients()       { <-r.full }
func (r *clientTable) countInputs() int64    { return r.inputCount.Swap(0) }

// A plainServer makes one call of package net for each datagram, coming or going.
type plainServer struct {
	*clientTable
	conn *net.UDPConn
}

func newPlainServer() server {
	conn := measure.Must(net.ListenUDP("udp", nil))
	measure.Check(conn.SetReadBuffer(4 << 20))
	s := plainServer{newClientTable(uint16(conn.LocalAddr().(*net.UDPAddr).Port)), conn}
	go func() {
		for buffer := make([]byte, 1500); ; {
			_, from, err := conn.ReadFromUDPAddrPort(buffer)
			measure.Check(err)
			s.recordPacket(from)
		}
	}()
	return s
}

func (s plainServer) sendUpdate(_ turn, update []byte) {
	for i, client := range s.clients {
		measure.Must(s.conn.WriteToUDPAddrPort(setClientIndex(update, i), client))
	}
}

// A batchedServer uses the SDK's own sendmmsg and recvmmsg, and nothing else of it.
type batchedServer struct {
	*clientTable
	conn   socket.Conn
	outbox *socket.BatchWriter
}

func newBatchedServer() server {
	conn := measure.Must(socket.System.ListenUDP(netip.AddrPortFrom(netip.IPv6Unspecified(), 0)))
	s := batchedServer{newClientTable(conn.LocalAddr().Port()), conn, new(socket.BatchWriter)}
	go func() {
		for batch := socket.NewBatch(32, 1500); ; {
			for _, packet := range batch[:measure.Must(conn.Read(batch))] {
				s.recordPacket(packet.Remote)
			}
		}
	}()
	return s
}

func (s batchedServer) sendUpdate(_ turn, update []byte) {
	for i, client := range s.clients {
		s.outbox.Add(s.conn, client, nil, setClientIndex(update, i))
	}
	s.outbox.Flush()
}

// An sdkServer is a dedicated server with default limits, except for the per-address one.
type sdkServer struct {
	endpoint *punch.Endpoint
	listener *punch.Listener
	conns    []*punch.Conn
}

func newSDKServer() server {
	if *lobby {
		return newSessionHost()
	}
	endpoint := peer.Open(punch.NoServer)
	return &sdkServer{endpoint: endpoint, listener: measure.Must(endpoint.Listen(context.Background(), punch.ListenOptions{PublicHost: "127.0.0.1", MaxPerIP: -1}))}
}

func (s *sdkServer) listenAddress() string { return s.listener.Address() }

func (s *sdkServer) waitForClients() {
	for range *clients {
		s.conns = append(s.conns, measure.Must(s.listener.Accept(context.Background())))
	}
}

func (s *sdkServer) sendUpdate(t turn, update []byte) {
	send := func() {
		for i, conn := range s.conns {
			measure.Check(conn.TrySend(setClientIndex(update, i), punch.Sequenced))
		}
	}
	if t.Unbatched {
		send()
	} else {
		s.endpoint.Batch(send)
	}
}

func (s *sdkServer) countInputs() int64 { return drainMessages(s.conns) }

func drainMessages(conns []*punch.Conn) (count int64) {
	for _, conn := range conns {
		for _, ok := conn.Poll(); ok; _, ok = conn.Poll() {
			count++
		}
	}
	return count
}
