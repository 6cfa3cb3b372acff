package relay

import (
	"net/netip"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pion/stun/v4"

	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/pkg/natsim"
)

func TestBinding(t *testing.T) {
	runSimulation(t, Config{}, func(w *testEnv) {
		host := w.newPublicHost()
		for relay, ip := range map[netip.AddrPort]netip.Addr{w.relayAddress(): host.Addr(), w.relayAddress6(): host.Addr6()} {
			for _, client := range []*testClient{w.dialUDPFrom(host, relay), w.dialTCPFrom(host, relay)} {
				response := client.expectCode(codeSuccess, stun.MethodBinding)
				assertEqual(w, "mapped", decodeAddress(response, stun.AttrXORMappedAddress), netip.AddrPortFrom(ip, client.conn.LocalAddr().Port()))
				assertEqual(w, "fingerprint", stun.Fingerprint.Check(client.expectCode(codeSuccess, stun.MethodBinding, stun.Fingerprint)), nil)
				client.expectCode(stun.CodeUnknownAttribute, stun.MethodBinding, rawAttribute(stun.AttrChangeRequest, 0, 0, 0, 6))
			}
		}
	})
}

func TestBindingOnly(t *testing.T) {
	runSimulation(t, Config{}, func(w *testEnv) {
		second := netip.AddrPortFrom(w.machine.Addr(), port+1)
		conn := must(w.machine.ListenUDP(second))
		w.goServe(func() error { return w.server.ServeSTUN(conn) })
		check := func(client *testClient) {
			client.expectCode(codeSuccess, stun.MethodBinding)
			client.expectCode(codeNoResponse, stun.MethodAllocate, overUDP)
		}
		check(w.dialUDPFrom(w.newPublicHost(), second))
		w.config.Secret = ""
		w.restartRelay()
		check(w.dialUDP())
	})
}

func TestResponsesToUnvalidatedAddressesAreShort(t *testing.T) {
	runSimulation(t, Config{}, func(w *testEnv) {
		client := w.dialUDP()
		assertEqual(w, "Binding", len(client.expectCode(codeSuccess, stun.MethodBinding).Raw), 32)
		assertEqual(w, "unknown method", len(client.expectCode(stun.CodeBadRequest, stun.MethodConnect).Raw), 28)
		challenge, _ := client.roundTrip(client.buildRequest(stun.MethodAllocate, overUDP))
		assertEqual(w, "challenge", len(challenge.Raw), 52)
	})
}

func TestSpoofedFloodIsRateLimitedWithoutBlockingVictim(t *testing.T) {
	runSimulation(t, Config{MaxPerIP: DefaultMaxPerIP}, func(w *testEnv) {
		victim, attacker := w.newPublicHost(), w.newPublicHost()
		playing := w.dialUDPFrom(victim, w.relayAddress()).asPlayer("a").mustAllocate()
		time.Sleep(time.Second)
		request := stun.MustBuild(stun.TransactionID, stun.BindingRequest).Raw
		const floods, each = 10, 1000
		for range floods {
			for range each {
				w.internet.Inject(natsim.Datagram{Host: attacker, From: netip.AddrPortFrom(victim.Addr(), 9), To: w.relayAddress(), Data: request})
			}
			time.Sleep(200 * time.Microsecond)
		}
		w.dialUDPFrom(victim, w.relayAddress()).writePacket(request)
		playing.expectCode(codeSuccess, stun.MethodRefresh)
		w.dialTCPFrom(victim, w.relayAddress()).mustAllocate()
		w.dialUDP().mustAllocate()
		w.expectMetric("answers", w.server.metrics.bindings, 4*DefaultMaxPerIP)
		w.expectDropped(dropRateLimited, floods*each+1-4*DefaultMaxPerIP)
	})
}

func TestTwoHundredPlayersBehindOneAddress(t *testing.T) {
	runSimulation(t, Config{MaxPerIP: DefaultMaxPerIP}, func(w *testEnv) {
		campus := w.internet.Site(natsim.NAT{Kind: natsim.Random})
		start := time.Now()
		for i := range 200 {
			player := w.dialUDPFrom(campus.Host(), w.relayAddress()).asPlayer(strconv.Itoa(i))
			for range 10 {
				player.expectCode(codeSuccess, stun.MethodBinding)
			}
			player.mustAllocate()
			for peer := range uint16(7) {
				player.bindChannel(firstChannel+peer, newPlayerAddress())
			}
		}
		assertEqual(w, "all within two seconds", time.Since(start) < 2*time.Second, true)
	})
}

func TestAllocationIsKeyedByTransportAndAddress(t *testing.T) {
	runSimulation(t, Config{}, func(w *testEnv) {
		host := w.newPublicHost()
		stream := w.dialTCPFrom(host, w.relayAddress()).asPlayer("a").mustAllocate()
		twin := w.newClient(must(host.ListenUDP(stream.conn.LocalAddr())), w.relayAddress()).asPlayer("a")
		twin.writePacket(buildSendIndication(stream.relayed, "not mine"))
		w.expectDropped(dropNoAllocation, 1)
		twin.mustAllocate()

		stream.conn.Close()
		time.Sleep(time.Second)
		w.expectMetric("allocations", w.server.metrics.allocations, 1)
		twin.expectCode(codeSuccess, stun.MethodRefresh)
	})
}

func TestStreamSplitAnywhere(t *testing.T) {
	runSimulation(t, Config{}, func(w *testEnv) {
		conn := must(w.newPublicHost().DialTCP(w.Context(), w.relayAddress()))
		a, b := w.newClient(socket.NewStream(conn), w.relayAddress()).mustAllocate(), w.dialUDP().mustAllocate()
		a.bindChannel(firstChannel, b.relayed)
		b.bindChannel(firstChannel, a.relayed)
		short := payloads[:len(payloads)-1]
		var stream []byte
		for _, payload := range short {
			stream = must(wire.AppendStreamFrame(stream, buildChannelData(firstChannel, payload)))
		}
		for cut := range stream {
			must(conn.Write(stream[:cut]))
			time.Sleep(time.Millisecond)
			must(conn.Write(stream[cut:]))
			for _, payload := range short {
				b.expectPacket(buildChannelData(firstChannel, payload))
			}
		}
	})
}

// An echoHandler echoes link packets, and reports the streams that close.
type echoHandler struct{ closedStreams chan socket.Conn }

func (echoHandler) Receive(conn socket.Conn, packets []socket.Packet) { conn.Write(packets) }
func (g echoHandler) OnStreamClosed(conn socket.Conn)                 { g.closedStreams <- conn }

func TestPacketHandlerSharesPort(t *testing.T) {
	runSimulation(t, Config{}, func(w *testEnv) {
		handler := echoHandler{make(chan socket.Conn, 8)}
		w.handler = handler
		w.restartRelay()
		heartbeat := []byte("\xC0beat")
		udp, stream := w.dialUDP(), w.dialTCP()
		for range 10 {
			for _, client := range []*testClient{udp, stream} {
				client.writePacket(heartbeat)
				client.expectPacket(heartbeat)
			}
			time.Sleep(30 * time.Second)
		}
		assertEqual(w, "streams gone", len(handler.closedStreams), 0)
		time.Sleep(streamIdleTimeout)
		assertEqual(w, "closed after the idle timeout", stream.isClosed(), true)
		assertEqual(w, "streams gone", len(handler.closedStreams), 1)
	})
}

func TestStreamsAreBounded(t *testing.T) {
	runSimulation(t, Config{MaxPerIP: 2}, func(w *testEnv) {
		host := w.newPublicHost()
		holder, idle := w.dialTCPFrom(host, w.relayAddress()).mustAllocate(), w.dialTCPFrom(host, w.relayAddress())
		assertEqual(w, "the third is closed", w.dialTCPFrom(host, w.relayAddress()).isClosed(), true)
		w.dialTCP().expectCode(codeSuccess, stun.MethodBinding)

		time.Sleep(firstPacketTimeout)
		assertEqual(w, "the idle stream is closed", idle.isClosed(), true)
		w.dialTCPFrom(host, w.relayAddress()).expectCode(codeSuccess, stun.MethodBinding)
		time.Sleep(allocationLifetime - time.Minute)
		holder.expectCode(codeSuccess, stun.MethodRefresh)

		for len(w.server.streamSlots) < maxStreams {
			w.server.streamSlots <- struct{}{}
		}
		assertEqual(w, "closed when full", w.dialTCP().isClosed(), true)
	})
}

func TestStreamsWithoutCredentialsCannotOutspendTheBudget(t *testing.T) {
	runSimulation(t, Config{MaxPerIP: DefaultMaxPerIP, Quota: openBudget(t, 1e6)}, func(w *testEnv) {
		heavyUser, budget := w.newPublicHost(), w.server.table.accountant.quota
		client := w.dialTCPFrom(heavyUser, w.relayAddress())
		client.expectCode(codeSuccess, stun.MethodBinding)
		balance := budget.Balance(time.Now())
		assertEqual(w, "charged", balance.Allowance-balance.Left, streamCost+responseCost)

		allowedCount := 0
		for range 10_000 {
			if w.server.chargeStreamQuota(time.Now(), heavyUser.Addr(), streamCost) {
				allowedCount++
			}
		}
		assertEqual(w, "allowed the budget plus the over-budget burst", allowedCount > 2048 && allowedCount < 2048+250, true)
		assertEqual(w, "the next stream is closed", w.dialTCPFrom(heavyUser, w.relayAddress()).isClosed(), true)
		w.dialTCP().expectCode(codeSuccess, stun.MethodBinding)
	})
}

func TestClosingOneSocketEndsOnlyItsAllocations(t *testing.T) {
	runSimulation(t, Config{}, func(w *testEnv) {
		second := netip.AddrPortFrom(w.machine.Addr(), 443)
		conn := must(w.machine.ListenUDP(second))
		w.goServe(func() error { return w.server.ServeUDP(conn, nil) })
		a, b := w.dialUDP().mustAllocate(), w.dialUDPFrom(w.newPublicHost(), second).mustAllocate()
		a.createPermission(b.relayed)
		b.createPermission(a.relayed)
		a.writePacket(buildSendIndication(b.relayed, "across"))
		b.expectIndication(a.relayed, "across")

		conn.Close()
		synctest.Wait()
		w.expectMetric("allocations", w.server.metrics.allocations, 1)
	})
}

func TestClosingOneListenerReturnsNoError(t *testing.T) {
	runSimulation(t, Config{}, func(w *testEnv) {
		listener := must(w.machine.ListenTCP(netip.AddrPortFrom(w.machine.Addr(), 443)))
		time.AfterFunc(time.Second, func() { listener.Close() })
		assertEqual(w, "the error", w.server.ServeStreams(listener, nil), nil)
		w.dialTCP().mustAllocate()
	})
}

func TestInvalidPacketsAreCountedAndIgnored(t *testing.T) {
	runSimulation(t, Config{}, func(w *testEnv) {
		client := w.dialUDP().mustAllocate()
		binding := stun.MustBuild(stun.TransactionID, stun.BindingRequest, stun.Fingerprint).Raw
		invalid := [][]byte{
			{}, {0}, {0x40}, buildChannelData(firstChannel, "cut")[:5], []byte("\xC0no guest"),
			binding[:len(binding)-1],
			slices.Concat(binding, []byte("tail")),
			slices.Concat(binding[:len(binding)-1], []byte{^binding[len(binding)-1]}),
			stun.MustBuild(stun.TransactionID, sendIndication, peerAddress(client.relayed)).Raw,
		}
		for _, packet := range invalid {
			client.writePacket(packet)
		}
		client.writePacket(stun.MustBuild(stun.TransactionID, stun.BindingSuccess).Raw) // answering could start a loop
		client.expectNoPacket()
		w.expectDropped(dropMalformed, len(invalid))
		w.expectDropped(dropUnsupported, 1)
	})
}

func TestBadConfig(t *testing.T) {
	for _, config := range []Config{{MaxPerIP: -1}, {MaxAllocations: -1}, {Secret: secret, PublicIP: netip.IPv4Unspecified()}} {
		if _, err := New(config); err == nil {
			t.Errorf("accepted %+v", config)
		}
	}
}
