package relay

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/pion/stun/v4"

	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/internal/server/quota"
	"github.com/punchthrough-net/punchthrough/pkg/natsim"
)

var transports = map[string]func(*testEnv) *testClient{
	"udp4": (*testEnv).dialUDP,
	"tcp4": (*testEnv).dialTCP,
	"udp6": func(w *testEnv) *testClient { return w.dialUDPFrom(w.newPublicHost(), w.relayAddress6()) },
	"tcp6": func(w *testEnv) *testClient { return w.dialTCPFrom(w.newPublicHost(), w.relayAddress6()) },
}

// payloads have every padding, and the least and greatest length.
var payloads = []string{"", "a", "ab", "abc", "abcd", "abcde", strings.Repeat("x", maxPayload)}

func TestForwardingBetweenPlayersOnAnyTransports(t *testing.T) {
	for first, dialA := range transports {
		for second, dialB := range transports {
			t.Run(first+" to "+second, func(t *testing.T) {
				runSimulation(t, Config{PlayersOnly: true}, func(w *testEnv) {
					a, b := dialA(w).asPlayer("a").mustAllocate(), dialB(w).asPlayer("b").mustAllocate(overIPv6)
					assertEqual(w, "virtual addresses", playerRange.Contains(a.relayed.Addr()) && playerRange.Contains(b.relayed.Addr()), true)
					a.bindChannel(firstChannel, b.relayed)
					b.bindChannel(lastChannel, a.relayed)
					size := 0
					for _, payload := range payloads {
						a.writePacket(buildChannelData(firstChannel, payload))
						b.expectPacket(buildChannelData(lastChannel, payload))
						b.writePacket(buildSendIndication(a.relayed, payload))
						a.expectPacket(buildChannelData(firstChannel, payload))
						size += 2 * len(payload)
					}
					w.expectMetric("bytes", w.server.metrics.forwardedBytes, size)
					assertEqual(w, "sockets", w.machine.OpenSockets(), 2+strings.Count(first+second, "tcp"))
				})
			})
		}
	}
}

func TestClientReachesPlainPeer(t *testing.T) {
	for name, dial := range transports {
		t.Run(name, func(t *testing.T) {
			runSimulation(t, Config{AllowPeers: simulatedRanges}, func(w *testEnv) {
				host := w.newPublicHost()
				for _, c := range []struct {
					client *testClient
					peerIP netip.Addr
				}{{dial(w).mustAllocate(), host.Addr()}, {dial(w).mustAllocate(overIPv6), host.Addr6()}} {
					peer, address := w.newExternalPeer(host, c.peerIP)
					c.client.createPermission(address)
					for _, payload := range payloads {
						c.client.writePacket(buildSendIndication(address, payload))
						packet := peer.readPacket()
						assertEqual(w, "source", packet.Remote, c.client.relayed)
						assertEqual(w, "payload", string(packet.Data), payload)
						peer.writeTo(packet.Remote, packet.Data)
						c.client.expectIndication(address, payload)
					}
					c.client.bindChannel(0x4001, address)
					c.client.writePacket(append(buildChannelData(0x4001, "ping!"), 0, 0, 0))
					peer.expectPacket([]byte("ping!"))
					peer.writeTo(c.client.relayed, []byte("pong"))
					c.client.expectPacket(buildChannelData(0x4001, "pong"))
				}
			})
		})
	}
}

func TestOversizedPayloadsAreDroppedNotTruncated(t *testing.T) {
	runSimulation(t, Config{AllowPeers: simulatedRanges}, func(w *testEnv) {
		host, client := w.newPublicHost(), w.dialUDP().mustAllocate()
		peer, address := w.newExternalPeer(host, host.Addr())
		client.bindChannel(firstChannel, address)
		for _, size := range []int{maxPayload + 1, 9000} {
			payload := strings.Repeat("x", size)
			client.writePacket(buildChannelData(firstChannel, payload))
			client.writePacket(buildSendIndication(address, payload))
			peer.writeTo(client.relayed, []byte(payload))
		}
		peer.expectNoPacket()
		client.expectNoPacket()
		w.expectDropped(dropTooLarge, 4)
		w.expectDropped(dropMalformed, 2)
	})
}

func TestRelayToRelayNeverLeavesTheProcess(t *testing.T) {
	publicIP := netip.MustParseAddr("203.0.113.99") // which leads nowhere
	runSimulation(t, Config{PublicIP: publicIP}, func(w *testEnv) {
		w.internet.Tap(func(d natsim.Datagram) {
			if d.Host == w.machine && d.From.Port() != port {
				w.Errorf("sent from %v to %v", d.From, d.To)
			}
		})
		a, b := w.dialUDP().mustAllocate(), w.dialUDP().mustAllocate()
		assertEqual(w, "relayed address", a.relayed.Addr(), publicIP)
		a.createPermission(b.relayed)
		a.writePacket(buildSendIndication(b.relayed, "too early"))
		b.expectNoPacket()
		b.createPermission(a.relayed)
		a.writePacket(buildSendIndication(b.relayed, "hello"))
		b.expectIndication(a.relayed, "hello")
	})
}

func TestDataNeedsALivePermission(t *testing.T) {
	runSimulation(t, Config{AllowPeers: simulatedRanges}, func(w *testEnv) {
		host, client := w.newPublicHost(), w.dialUDP().mustAllocate()
		peer, address := w.newExternalPeer(host, host.Addr())
		expectBlocked := func(packet []byte) {
			w.Helper()
			client.writePacket(packet)
			peer.expectNoPacket()
			peer.writeTo(client.relayed, []byte("in"))
			client.expectNoPacket()
		}
		expectBlocked(buildSendIndication(address, "out"))

		client.bindChannel(firstChannel, address)
		time.Sleep(permissionLifetime + time.Second) // the channel outlives it
		expectBlocked(buildChannelData(firstChannel, "out"))
		w.expectDropped(dropNoPermission, 4)

		client.expectCode(codeSuccess, stun.MethodRefresh)
		time.Sleep(channelLifetime - permissionLifetime)
		client.createPermission(address)
		client.writePacket(buildChannelData(firstChannel, "out"))
		w.expectDropped(dropNoChannel, 1)
		peer.writeTo(client.relayed, []byte("in"))
		client.expectIndication(address, "in")
	})
}

// Credentials, both kinds of nonce and all three lifetimes run out on the way.
func TestRefreshedGameOutlastsEveryExpiry(t *testing.T) {
	runSimulation(t, Config{}, func(w *testEnv) {
		a, b := w.dialUDP().asPlayer("a").mustAllocate(), w.dialTCP().asPlayer("b").mustAllocate()
		for range 3 * 15 {
			a.expectCode(codeSuccess, stun.MethodRefresh)
			b.expectCode(codeSuccess, stun.MethodRefresh)
			a.bindChannel(firstChannel, b.relayed)
			b.bindChannel(firstChannel, a.relayed)
			time.Sleep(4 * time.Minute)
			a.writePacket(buildChannelData(firstChannel, "still here"))
			b.expectPacket(buildChannelData(firstChannel, "still here"))
		}
		w.expectMetric("stale nonces", w.server.metrics.requests.WithLabelValues("438"), 2*2)
	})
}

func TestResponseSourceIsRequestDestination(t *testing.T) {
	var conn recordingConn
	r := newIdleReader(t, &conn)
	packet := socket.Packet{
		Data:   stun.MustBuild(stun.TransactionID, stun.BindingRequest).Raw,
		Remote: netip.MustParseAddrPort("192.0.2.1:5"),
		Local:  netip.MustParseAddr("192.0.2.200"),
	}
	r.handleBatch([]socket.Packet{packet})
	assertEqual(t, "source", conn.last.Local, packet.Local)
}

// A recordingConn is a Conn that counts what is written.
type recordingConn struct {
	socket.Conn
	writes, packets int
	last            socket.Packet
}

func (c *recordingConn) Write(batch []socket.Packet) error {
	c.writes, c.packets, c.last = c.writes+1, c.packets+len(batch), batch[len(batch)-1]
	return nil
}

// newIdleReader returns a reader of conn to which the test passes batches directly.
func newIdleReader(t testing.TB, conn socket.Conn) *reader {
	server := must(New(Config{MaxPerIP: 1 << 20, MaxRate: 1 << 40, Quota: openBudget(t, 1<<50)}))
	t.Cleanup(func() { server.Close() })
	return server.newReader(newClientTransport(conn), conn, nil, nil)
}

func openBudget(t testing.TB, monthly int64) *quota.Tracker {
	b := must(quota.Open(quota.Config{Monthly: monthly, Shares: true}))
	t.Cleanup(func() { b.Close() })
	return b
}

// addPair gives r two players, of which only the first has bound a channel, and
// returns their allocations.
func addPair(t testing.TB, r *reader, serial uint16) (a, b *allocation) {
	pair := make([]*allocation, 2)
	for i := range pair {
		n := 2*serial + uint16(i)
		pair[i] = &allocation{
			transport: r.transport,
			client:    clientAddress{remote: netip.AddrPortFrom(netip.MustParseAddr("192.0.2.1"), n)},
			user:      user{player: true},
			relayed:   newPlayerAddress(),
			handle:    newHandle(uint64(n), true),
		}
		assertEqual(t, "insert", r.server.table.insertAllocation(pair[i], reservation{}), nil)
	}
	a, b = pair[0], pair[1]
	a.permissions.set(b.relayed.Addr(), scopeAllocations)
	b.permissions.set(a.relayed.Addr(), scopeAllocations)
	a.peers.set(firstChannel, b.relayed)
	a.channels.set(b.relayed, firstChannel)
	return a, b
}

func TestBatchIsOneWriteAndAllocatesNothing(t *testing.T) {
	var conn recordingConn
	r := newIdleReader(t, &conn)
	var batch []socket.Packet
	for i := range uint16(16) {
		a, b := addPair(t, r, i)
		batch = append(batch,
			a.client.newPacket(buildChannelData(firstChannel, "becomes a Data indication")),
			b.client.newPacket(buildSendIndication(a.relayed, "becomes ChannelData")),
			a.client.newPacket(stun.MustBuild(stun.TransactionID, stun.BindingRequest, stun.Fingerprint).Raw),
			b.client.newPacket([]byte("\x00junk")))
	}
	r.handleBatch(batch)
	assertEqual(t, "writes", conn.writes, 1)
	assertEqual(t, "packets", conn.packets, 3*16)
	assertEqual(t, "allocations", testing.AllocsPerRun(100, func() { r.handleBatch(batch) }), 0)
}

func BenchmarkForward(b *testing.B) {
	r := newIdleReader(b, &recordingConn{})
	var packets []socket.Packet
	for i := range uint16(8 * udpBatchSize) {
		from, to := addPair(b, r, i)
		to.channels.set(from.relayed, firstChannel)
		packets = append(packets, from.client.newPacket(buildChannelData(firstChannel, strings.Repeat("x", 100))))
	}
	for i := 0; b.Loop(); i++ {
		r.handleBatch(packets[i%8*udpBatchSize:][:udpBatchSize])
	}
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*udpBatchSize), "ns/packet")
}
