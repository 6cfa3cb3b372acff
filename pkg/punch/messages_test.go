package punch_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/internal/server/rendezvous"
	"github.com/punchthrough-net/punchthrough/internal/testing/testenv"
	"github.com/punchthrough-net/punchthrough/pkg/natsim"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
)

// makeNumberedMessage returns message n of channel, with size bytes that depend on all three arguments.
func makeNumberedMessage(channel punch.Channel, n, size int) []byte {
	message := binary.BigEndian.AppendUint32(make([]byte, 0, size), uint32(n))
	message = binary.BigEndian.AppendUint32(message, uint32(size))
	for i := len(message); i < size; i++ {
		message = append(message, byte(i*31+i>>8+n+int(channel)))
	}
	return message
}

// receiveAll checks each message until the connection ends, and counts those of each channel.
func receiveAll(t *testing.T, conn *punch.Conn) (map[punch.Channel]int, error) {
	counts, latest, seen := map[punch.Channel]int{}, map[punch.Channel]int{}, map[[2]int]bool{}
	for {
		message, err := conn.Receive(t.Context())
		if err != nil {
			return counts, err
		}
		channel, n := message.Channel, int(binary.BigEndian.Uint32(message.Data))
		switch kind := channel.Numbered(0); {
		case !bytes.Equal(message.Data, makeNumberedMessage(channel, n, int(binary.BigEndian.Uint32(message.Data[4:])))):
			t.Errorf("%v: message %d is damaged", channel, n)
		case seen[[2]int{int(channel), n}]:
			t.Errorf("%v: message %d came twice", channel, n)
		case kind == punch.Reliable && n != counts[channel], kind == punch.Sequenced && n < latest[channel]:
			t.Errorf("%v: message %d came after %d", channel, n, latest[channel])
		}
		counts[channel]++
		latest[channel], seen[[2]int{int(channel), n}] = n, true
	}
}

func TestReliableMessagesArriveOnceWholeAndInOrder(t *testing.T) {
	channels := []punch.Channel{punch.Reliable, punch.Reliable.Numbered(255), punch.ReliableUnordered, punch.Sequenced, punch.Unreliable}
	for seed := range testenv.SizeForRace[uint64](40, 6) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			runWithServer(t, seed, func(t *testing.T, w world) {
				random := w.Random()
				kind := func() natsim.NAT { return natsim.NAT{Kind: natsim.Kind(random.IntN(7))} }
				machines := []*natsim.Host{w.Site(kind()).Host(), w.Site(kind()).Host()}
				sender, receiver := w.connectPair(w.startListener(machines[0], punch.Config{}), w.openEndpoint(machines[1], punch.Config{}))
				if random.IntN(2) == 0 {
					sender, receiver = receiver, sender
				}
				w.SetConditions(natsim.Conditions{
					Delay: time.Duration(5+random.IntN(60)) * time.Millisecond, Jitter: time.Duration(random.IntN(30)) * time.Millisecond,
					Loss: random.Float64() * 0.15, Duplicate: random.Float64() * 0.1, Reorder: random.Float64() * 0.1,
				})

				const each = 60
				var senders sync.WaitGroup
				for _, channel := range channels {
					random := rand.New(rand.NewPCG(random.Uint64(), 0))
					senders.Go(func() {
						for n := range each {
							size := 8 + random.IntN(1<<random.IntN(13))
							if channel.IsReliable() && random.IntN(30) == 0 {
								size = 8 + random.IntN(200_000)
							}
							if err := sender.Send(t.Context(), makeNumberedMessage(channel, n, size), channel); err != nil {
								t.Error(err)
							}
							time.Sleep(time.Duration(random.IntN(600)) * time.Millisecond)
						}
					})
				}
				senders.Go(func() {
					for range 4 {
						time.Sleep(time.Duration(random.IntN(4000)) * time.Millisecond)
						switch machine := machines[random.IntN(2)]; random.IntN(5) {
						case 0:
							w.Partition(machines[0].Site(), machines[1].Site())
						case 1:
							machine.MoveTo(w.Site(kind()))
						case 2:
							machine.Site().ForgetMappings()
						case 3:
							machine.Site().BlockUDP(true)
						case 4:
							w.StopServer()
							w.StartServer()
						}
					}
				})
				go func() {
					senders.Wait()
					sender.CloseWithReason("that is all")
				}()

				counts, err := receiveAll(t, receiver)
				if closed, _ := errors.AsType[*punch.ClosedError](err); closed == nil || *closed != (punch.ClosedError{ByPeer: true, Reason: "that is all"}) {
					t.Errorf("the connection ended with %v", err)
				}
				for _, channel := range channels {
					if counts[channel] == 0 || channel.IsReliable() && counts[channel] != each {
						t.Errorf("%v: %d of %d messages", channel, counts[channel], each)
					}
				}
				senders.Wait()
			})
		})
	}
}

func TestMaxSizeMessagesArriveOnEveryPath(t *testing.T) {
	for name, prepare := range map[string]func(*natsim.Site) punch.Config{
		"direct": func(*natsim.Site) punch.Config { return punch.Config{} },
		"relay":  func(*natsim.Site) punch.Config { return punch.Config{RelayOnly: true} },
		"stream": func(site *natsim.Site) punch.Config { site.BlockUDP(true); return punch.Config{} },
	} {
		t.Run(name, func(t *testing.T) {
			runWithServer(t, 1, func(t *testing.T, w world) {
				w.SetConditions(natsim.Conditions{Delay: 25 * time.Millisecond, MTU: 1280, BitsPerSecond: 20e6})
				machine := w.Home(natsim.Leaky)
				host, joiner := w.connectPair(w.startListener(w.Home(natsim.Leaky), punch.Config{}), w.openEndpoint(machine, prepare(machine.Site())))
				// Sent at once, while the only path is the server's, which cannot carry it all.
				for channel, limit := range map[punch.Channel]int{punch.Reliable: punch.MaxReliable, punch.Unreliable: punch.MaxUnreliable} {
					expectError(t, joiner.TrySend(make([]byte, limit+1), channel), punch.ErrTooLarge, fmt.Sprint(limit))
					if err := joiner.TrySend(makeNumberedMessage(channel, 0, limit), channel); err != nil {
						t.Fatal(err)
					}
				}
				started := time.Now()
				joiner.Close()
				if counts, _ := receiveAll(t, host); counts[punch.Reliable] != 1 || counts[punch.Unreliable] != 1 || time.Since(started) > 3*time.Second {
					t.Errorf("%v after %v", counts, time.Since(started))
				}
			})
		})
	}
}

func TestStalledReceiverLosesNoReliableMessage(t *testing.T) {
	runWithServer(t, 1, func(t *testing.T, w world) {
		host, joiner := w.connectPair(w.startListener(w.Home(natsim.Leaky), punch.Config{}), w.openEndpoint(w.Home(natsim.Leaky), punch.Config{}))
		sent := 0
		for range 4000 { // 40 s
			for joiner.TrySend(makeNumberedMessage(punch.Reliable, sent, 10_000), punch.Reliable) == nil {
				sent++
			}
			time.Sleep(10 * time.Millisecond)
		}
		expectError(t, joiner.TrySend(make([]byte, 10_000), punch.Reliable), punch.ErrBusy)
		if sent*10_000 > 8<<20 || joiner.Path() != punch.Direct {
			t.Errorf("%d messages were taken; %+v", sent, joiner.Stats())
		}
		go func() {
			if err := joiner.Send(t.Context(), makeNumberedMessage(punch.Reliable, sent, 10_000), punch.Reliable); err != nil {
				t.Error(err)
			}
			joiner.Close()
		}()
		if counts, _ := receiveAll(t, host); counts[punch.Reliable] != sent+1 {
			t.Errorf("%d of %d messages", counts[punch.Reliable], sent+1)
		}
	})
}

func TestShutdownReportsUndeliveredMessages(t *testing.T) {
	runWithServer(t, 1, func(t *testing.T, w world) {
		listener := w.startListener(w.Home(), punch.Config{})
		for _, cut := range []bool{false, true} {
			machine := w.Home(natsim.Leaky)
			endpoint := w.openEndpoint(machine, punch.Config{})
			host, joiner := w.connectPair(listener, endpoint)
			if cut {
				machine.Site().FirewallOutbound()
			}
			if err := joiner.TrySend(makeNumberedMessage(punch.Reliable, 0, 100_000), punch.Reliable); err != nil {
				t.Fatal(err)
			}
			if err := endpoint.Close(); (err != nil) != cut || machine.OpenSockets() != 0 {
				t.Errorf("cut %v: Close gave %v and left %d sockets", cut, err, machine.OpenSockets())
			}
			if counts, _ := receiveAll(t, host); (counts[punch.Reliable] == 0) != cut {
				t.Errorf("cut %v: the host got %v", cut, counts)
			}
			expectError(t, joiner.TrySend(nil, punch.Reliable), punch.ErrClosed)
		}
	})
}

func TestBurstIsCoalescedWithoutDelay(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1)) // on a second core the loop could keep up with the burst
	runWithServer(t, 1, func(t *testing.T, w world) {
		machine := w.Home()
		host, joiner := w.connectPair(w.startListener(w.Home(), punch.Config{}), w.openEndpoint(machine, punch.Config{}))
		time.Sleep(500 * time.Millisecond)
		packets, started := 0, time.Now()
		stop := w.Tap(func(d natsim.Datagram) {
			if d.Host == machine {
				packets++
			}
		})
		for range 20 {
			_ = joiner.TrySend(make([]byte, 30), punch.Unreliable)
		}
		for range 20 {
			must(host.Receive(t.Context()))
		}
		stop()
		if packets > 2 || time.Since(started) != 25*time.Millisecond {
			t.Errorf("%d packets in %v", packets, time.Since(started))
		}
	})
}

func TestStatsDescribeThePath(t *testing.T) {
	runWithServer(t, 1, func(t *testing.T, w world) {
		g := w.startGame(w.Home(), w.Home())
		w.SetConditions(natsim.Conditions{Delay: 40 * time.Millisecond, Loss: 0.1})
		loss := 0.0
		for range 30 {
			time.Sleep(time.Second)
			loss += g.joiner.Stats().Loss / 30
		}
		stats := g.joiner.Stats()
		if (stats.RTT-80*time.Millisecond).Abs() > 10*time.Millisecond || loss < 0.07 || loss > 0.13 ||
			stats.BytesSent < 3000*100 || stats.BytesSent > 3000*200 || stats.BytesReceived > stats.BytesSent {
			t.Errorf("mean loss %.2f, %+v", loss, stats)
		}
	})
}

func heapInUse() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestBadPacketsAreCountedAndRetainNoMemory(t *testing.T) {
	runWithServer(t, 1, func(t *testing.T, w world) {
		host, joiner, thirdParty := w.Home(), w.Home(), w.Home()
		var genuine []natsim.Datagram
		stop := w.Tap(func(d natsim.Datagram) { genuine = append(genuine, d) })
		endpoint := w.openEndpoint(host, punch.Config{})
		g := w.joinGame(must(endpoint.Host(t.Context())), joiner, punch.Config{}, 100)
		time.Sleep(time.Second)
		stop()

		random := w.Random()
		flood := func(count int) {
			for i := range count {
				d := genuine[random.IntN(len(genuine))]
				d.Data = bytes.Clone(d.Data)
				switch i % 5 {
				case 0: // replayed as it is
				case 1:
					d.Data = d.Data[:random.IntN(len(d.Data))]
				case 2:
					d.Data[random.IntN(len(d.Data))] ^= 1 << random.IntN(8)
				case 3:
					d.Data = append(d.Data, make([]byte, 1300)...)
				case 4:
					for j := range d.Data {
						d.Data[j] = byte(random.Uint32())
					}
				}
				if random.IntN(2) == 0 {
					d.Host, d.From = thirdParty, netip.AddrPortFrom(thirdParty.Addr(), uint16(1024+random.IntN(60000)))
				}
				w.Inject(d)
				if i%20 == 0 {
					time.Sleep(time.Millisecond)
				}
			}
			time.Sleep(15 * time.Second)
		}
		flood(25_000) // every buffer in the simulator's pool grows to hold an oversized packet
		before := heapInUse()
		flood(50_000)
		if grown := heapInUse() - before; grown > 256<<10 {
			t.Errorf("the heap grew by %d bytes", grown)
		}
		g.expectGap(0, noGap)
		if paths, _ := g.pathHistory(); len(paths) != 2 {
			t.Errorf("the path changed: %v", paths)
		}
		if dropped := endpoint.Dropped(); min(dropped.Malformed, dropped.Forged, dropped.Replayed, dropped.Stray) < 50 {
			t.Errorf("the host dropped %+v", dropped)
		}
		for _, reason := range []string{"malformed", "forged", "replayed", "unknown_link"} {
			if w.Metric("rendezvous_dropped_packets_total", reason) == 0 {
				t.Errorf("the server counted no %s packet", reason)
			}
		}
		if clients, handshakes := w.Metric("rendezvous_clients"), w.Metric("rendezvous_handshakes"); clients != 2 || handshakes != 0 {
			t.Errorf("the server holds %v clients and %v handshakes", clients, handshakes)
		}
	})
}

// connectOnLoopback returns both ends of a connection over real sockets, once it is on path.
func connectOnLoopback(t testing.TB, path punch.Path) (host, joiner *punch.Conn) {
	server := must(rendezvous.Listen(rendezvous.Config{Network: socket.System, Listen: netip.MustParseAddrPort("127.0.0.1:0")}))
	go func() { _ = server.Serve() }()
	t.Cleanup(func() { server.Close() })
	open := func() *punch.Endpoint {
		endpoint := must(punch.Open(server.URL().String(), punch.Config{RelayOnly: path == punch.Relay}))
		t.Cleanup(func() { endpoint.Close() })
		return endpoint
	}
	listener := must(open().Host(t.Context()))
	joiner = must(open().Dial(t.Context(), listener.Code()))
	host = must(listener.Accept(t.Context()))
	for _, conn := range []*punch.Conn{host, joiner} {
		for status := range conn.Changes() {
			if status.Path == path {
				break
			}
		}
	}
	return host, joiner
}

func roundTrip(ctx context.Context, conn *punch.Conn, message []byte, channel punch.Channel) {
	if err := conn.Send(ctx, message, channel); err != nil {
		panic(err)
	}
	must(conn.Receive(ctx))
}

// The count includes both endpoints, their sockets and, when relayed, the server.
func TestSendingAndReceivingAllocateNothing(t *testing.T) {
	testenv.SkipUnderRace(t)
	for _, path := range []punch.Path{punch.Direct, punch.Relay} {
		host, joiner := connectOnLoopback(t, path)
		go echoMessages(t.Context(), host)
		for _, channel := range []punch.Channel{punch.Unreliable, punch.Sequenced, punch.ReliableUnordered, punch.Reliable} {
			for _, size := range []int{100, 4000} {
				message := make([]byte, size)
				for range 50 {
					roundTrip(t.Context(), joiner, message, channel)
				}
				// A heartbeat may fall among them, and the average is rounded down.
				if allocations := testing.AllocsPerRun(100, func() { roundTrip(t.Context(), joiner, message, channel) }); allocations != 0 {
					t.Errorf("%v, %v, %d bytes: %v allocations a round trip", path, channel, size, allocations)
				}
			}
		}
	}
}

func BenchmarkRoundTrip(b *testing.B) {
	for _, path := range []punch.Path{punch.Direct, punch.Relay} {
		for _, size := range []int{100, 1200, 100_000} {
			b.Run(fmt.Sprintf("%v/%d", path, size), func(b *testing.B) {
				host, joiner := connectOnLoopback(b, path)
				go echoMessages(b.Context(), host)
				message := make([]byte, size)
				b.ReportAllocs()
				for b.Loop() {
					roundTrip(b.Context(), joiner, message, punch.Reliable)
				}
			})
		}
	}
}
