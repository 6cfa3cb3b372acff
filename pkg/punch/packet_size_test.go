package punch_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/server/rendezvous"
	"github.com/punchthrough-net/punchthrough/internal/testing/testnet"
	"github.com/punchthrough-net/punchthrough/pkg/natsim"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

const (
	smallestMTU       = 576
	fullPacketSize    = 1228
	ipv4AndUDPHeaders = 28
	// mtuDetectionTime is how long unreliable messages may be lost after the MTU has shrunk.
	mtuDetectionTime = 2 * time.Second
)

// A sizedStream sends numbered messages in one direction, and records which have arrived intact.
type sizedStream struct {
	mu        sync.Mutex
	sentAt    []time.Time
	isArrived []bool
}

// startSizedStream sends messages from sender to receiver every interval, with sizes in rotation.
func startSizedStream(t *testing.T, sender, receiver *punch.Conn, channel punch.Channel, interval time.Duration, sizes []int) *sizedStream {
	s, ctx := &sizedStream{}, t.Context()
	buildMessage := func(n int) []byte {
		return append(binary.BigEndian.AppendUint32(nil, uint32(n)), bytes.Repeat([]byte{byte(n)}, sizes[n%len(sizes)]-4)...)
	}
	go func() {
		for n := 0; ctx.Err() == nil; n++ {
			s.mu.Lock()
			s.sentAt, s.isArrived = append(s.sentAt, time.Now()), append(s.isArrived, false)
			s.mu.Unlock()
			_ = sender.TrySend(buildMessage(n), channel) // a failure shows as a missing message
			sleepUnlessDone(ctx, interval)
		}
	}()
	go func() {
		for message, err := receiver.Receive(ctx); err == nil; message, err = receiver.Receive(ctx) {
			n := int(binary.BigEndian.Uint32(message.Data))
			s.mu.Lock()
			if s.isArrived[n] || !bytes.Equal(message.Data, buildMessage(n)) {
				t.Errorf("message %d is duplicated or altered", n)
			}
			s.isArrived[n] = true
			s.mu.Unlock()
		}
	}()
	return s
}

// lastLossTime returns when the last missing message was sent, ignoring the last second's.
func (s *sizedStream) lastLossTime() (sentAt time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for n, at := range s.sentAt {
		if !s.isArrived[n] && time.Since(at) > time.Second {
			sentAt = at
		}
	}
	return sentAt
}

// connectOnRoute returns the ends and machines of a connection that is "direct", "relayed" or "dedicated".
func (w world) connectOnRoute(route string) (conns [2]*punch.Conn, machines [2]*natsim.Host) {
	machines = [2]*natsim.Host{w.Home(natsim.PortRestricted), w.Home(natsim.PortRestricted)}
	if route == "dedicated" {
		machines[0] = w.Home()
		conns[0], conns[1] = w.startDedicated(machines[0], punch.Config{}, punch.ListenOptions{}).connectFrom(machines[1])
	} else {
		conns[0], conns[1] = w.connectPair(w.startListener(machines[0], punch.Config{}), w.openEndpoint(machines[1], punch.Config{RelayOnly: route == "relayed"}))
	}
	time.Sleep(2 * time.Second)
	return conns, machines
}

// betweenSites is the site of an MTU that applies only to the direct path, and not to the server's.
const betweenSites = -1

// limitMTU limits the direction from machines[from] to the other, at the access link of
// machines[site] or betweenSites, until restore is called.
func (w world) limitMTU(machines [2]*natsim.Host, from, site, mtu int) (restore func()) {
	if site == betweenSites {
		return w.SetRouteConditions(machines[from].Site(), machines[1-from].Site(), natsim.Conditions{Delay: testnet.RTT / 2, MTU: mtu})
	}
	if from == site {
		return machines[site].Site().SetUplinkConditions(natsim.Conditions{MTU: mtu})
	}
	return machines[site].Site().SetDownlinkConditions(natsim.Conditions{MTU: mtu})
}

func TestGameSurvivesChangesOfMTU(t *testing.T) {
	for seed := range uint64(18) {
		route := []string{"direct", "relayed", "dedicated"}[seed%3]
		channel := []punch.Channel{punch.Unreliable, punch.Reliable}[seed/3%2]
		t.Run(fmt.Sprintf("%s/seed%d", route, seed), func(t *testing.T) {
			runWithServer(t, seed, func(t *testing.T, w world) { playThroughMTUChange(t, w, route, channel) })
		})
	}
}

// playThroughMTUChange draws an MTU, its directions and site, and the game's traffic. It shrinks the
// MTU mid-game, and later restores it.
func playThroughMTUChange(t *testing.T, w world, route string, channel punch.Channel) {
	random := w.Random()
	mtu, site := max(smallestMTU, 400+random.IntN(700)), random.IntN(2)
	if route == "direct" && random.IntN(2) == 0 {
		site = betweenSites
	}
	limitedSenders := [][]int{{0}, {1}, {0, 1}}[random.IntN(3)]
	sizes := [][]int{{1100}, {100, 700, 100, 1100}, {3000, 50}}[random.IntN(3)]
	interval := time.Duration([]int{10, 20, 50}[random.IntN(3)]) * time.Millisecond
	t.Logf("MTU %d at site %d for senders %v; %v bytes every %v on %v", mtu, site, limitedSenders, sizes, interval, channel)

	conns, machines := w.connectOnRoute(route)
	var streams [2]*sizedStream
	var statuses [2]punch.Status
	for i, conn := range conns {
		streams[i], statuses[i] = startSizedStream(t, conn, conns[1-i], channel, interval, sizes), conn.Stats().Status
	}
	expectLimits := func(limits [2]int) {
		t.Helper()
		for i, conn := range conns {
			// The search has a resolution of 4 bytes.
			if stats := conn.Stats(); stats.MaxPacketSize > limits[i] || stats.MaxPacketSize <= limits[i]-4 || stats.Status != statuses[i] {
				t.Errorf("end %d has %+v; expected a limit of %d and %+v", i, stats, limits[i], statuses[i])
			}
		}
	}
	time.Sleep(time.Second + time.Duration(random.Int64N(int64(time.Second))))

	shrunkAt, limits := time.Now(), [2]int{fullPacketSize, fullPacketSize}
	var restores []func()
	for _, from := range limitedSenders {
		restores = append(restores, w.limitMTU(machines, from, site, mtu))
		limits[from] = mtu - ipv4AndUDPHeaders
		if route == "relayed" {
			limits[from] -= 4 // ChannelData's header
		}
	}
	time.Sleep(5 * time.Second)
	expectLimits(limits)
	for _, restore := range restores {
		restore()
	}
	time.Sleep(5 * time.Second)
	expectLimits([2]int{fullPacketSize, fullPacketSize})

	for i, stream := range streams {
		lostAt := stream.lastLossTime()
		if lostAt.IsZero() {
			continue
		}
		t.Logf("end %d lost messages for %v", i, lostAt.Sub(shrunkAt))
		if channel == punch.Reliable || lostAt.Sub(shrunkAt) > mtuDetectionTime {
			t.Errorf("end %d lost a message that it sent %v after the MTU shrank", i, lostAt.Sub(shrunkAt))
		}
	}
}

func TestDirectPathsLimitIsKnownBeforeALargeMessage(t *testing.T) {
	runWithServer(t, 1, func(t *testing.T, w world) {
		host := w.Home(natsim.PortRestricted)
		host.Site().SetConditions(natsim.Conditions{MTU: 1000})
		g := w.startGame(host, w.Home(natsim.PortRestricted))
		time.Sleep(4 * time.Second)
		for _, conn := range []*punch.Conn{g.host, g.joiner} {
			if limit := conn.Stats().MaxPacketSize; limit != 1000-ipv4AndUDPHeaders {
				t.Errorf("MaxPacketSize is %d at an MTU of 1,000", limit)
			}
		}
	})
}

func TestRelayedJoinOverSmallestMTU(t *testing.T) {
	runWithServer(t, 1, func(_ *testing.T, w world) {
		w.SetConditions(natsim.Conditions{Delay: testnet.RTT / 2, MTU: smallestMTU})
		// This name gives the longest TURN username. Without TCP, everything must fit the MTU.
		config := punch.Config{Game: strings.Repeat("é", 32), RelayOnly: true}
		defer w.Machine.Site().FirewallInbound(natsim.UDP(w.Config.Listen.Port()))()
		g := w.joinGame(w.startListener(w.Home(natsim.Random), config), w.Home(natsim.Random), config, 1100)
		g.expectPath(punch.Relay, time.Second)
		g.expectFirstEcho(mtuDetectionTime)
		g.expectGap(3*time.Second, 20*time.Millisecond)
	})
}

func TestForwardedPathOverSmallestMTU(t *testing.T) {
	runWithoutServer(t, 1, func(t *testing.T, w world) {
		w.Config.Relays = []rendezvous.Relay{{Address: "absent.test:3478", Secret: "secret"}}
		w.StartServer()
		w.SetConditions(natsim.Conditions{Delay: testnet.RTT / 2, MTU: smallestMTU})
		conns, _ := w.connectOnRoute("relayed")
		message := bytes.Repeat([]byte("large"), 2000)
		go echoMessages(t.Context(), conns[0])
		sentAt := time.Now()
		if err := conns[1].TrySend(message, punch.Reliable); err != nil {
			t.Fatal(err)
		}
		echo := must(conns[1].Receive(t.Context()))
		if !bytes.Equal(echo.Data, message) || conns[1].Path() != punch.Rendezvous || time.Since(sentAt) > 2*mtuDetectionTime {
			t.Errorf("an echo of %d bytes after %v, with %+v", len(echo.Data), time.Since(sentAt), conns[1].Stats())
		}
	})
}

func TestLinkToServerOverSmallMTU(t *testing.T) {
	const sessionCount = 10
	properties := map[string]string{"map": strings.Repeat("x", 1500)}
	for seed := range uint64(6) {
		runWithServer(t, seed, func(t *testing.T, w world) {
			mtu := max(smallestMTU, 300+w.Random().IntN(900))
			machine := w.Home(natsim.PortRestricted)
			machine.Site().FirewallOutbound(natsim.UDP(w.Config.Listen.Port())) // no fallback to TCP
			client := must(session.Open(w.URL, punch.Config{Network: machine}))
			defer client.Close()
			time.Sleep(time.Duration(seed%2) * time.Second) // the MTU shrinks before or after the handshake
			if seed%3 != 0 {
				machine.Site().SetUplinkConditions(natsim.Conditions{MTU: mtu})
			}
			if seed%3 != 1 {
				machine.Site().SetDownlinkConditions(natsim.Conditions{MTU: mtu})
			}
			for n := range sessionCount - 1 {
				w.hostListed(punch.Config{}, punch.HostOptions{Name: fmt.Sprint("session ", n), Properties: properties})
			}

			startedAt := time.Now()
			must(client.Host(t.Context(), session.Options{Name: "own", Public: true, Properties: properties}))
			page := must(client.List(t.Context(), session.Query{}))
			if elapsed := time.Since(startedAt); len(page.Sessions) != sessionCount || elapsed > mtuDetectionTime {
				t.Errorf("seed %d, MTU %d: %d sessions listed after %v; expected %d", seed, mtu, len(page.Sessions), elapsed, sessionCount)
			}
			other := must(session.Open(w.URL, punch.Config{Network: w.Home()}))
			defer other.Close()
			code := must(other.Host(t.Context(), session.Options{Properties: properties})).Code()
			if joined := must(client.Join(t.Context(), code, session.Options{})); joined.Info().Properties["map"] != properties["map"] {
				t.Errorf("seed %d, MTU %d: the lobby's state is %+v", seed, mtu, joined.Info())
			}
		})
	}
}
