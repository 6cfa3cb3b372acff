package punch_test

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/testing/testnet"
	"github.com/punchthrough-net/punchthrough/pkg/natsim"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
)

const (
	// adaptationTime is how long after a condition starts the measurement begins.
	adaptationTime = 10 * time.Second
	// recoveryTimeout is how long after a condition ends the path may still be indirect.
	recoveryTimeout = 15 * time.Second
	// echoTimeout is how long after a measurement an echo still counts.
	echoTimeout = 2 * time.Second
	// defaultSendInterval is that of a game at 100 Hz.
	defaultSendInterval = 10 * time.Millisecond
)

// A degradation is a network condition, and what a game must get under it.
type degradation struct {
	name        string
	messageSize int
	// sendInterval is defaultSendInterval if it is 0.
	sendInterval time.Duration
	// apply starts the condition for traffic from one player's site to the other's.
	apply func(w world, from, to *natsim.Site) (restore func())
	// minDelivered is the fraction of unreliable messages that must be echoed. All reliable ones must be.
	minDelivered float64
	// maxMedianRTT is not checked if it is 0.
	maxMedianRTT time.Duration
	// If path is Direct, neither side may ever leave it.
	path   punch.Path
	reason punch.ReasonCode
}

// impairRoute returns a degradation's apply function that gives the direct path the conditions c.
func impairRoute(c natsim.Conditions) func(world, *natsim.Site, *natsim.Site) func() {
	c.Delay += testnet.RTT / 2
	return func(w world, from, to *natsim.Site) func() { return w.SetRouteConditions(from, to, c) }
}

// impairUplink returns a degradation's apply function that gives the sender's access link the conditions c.
func impairUplink(c natsim.Conditions) func(world, *natsim.Site, *natsim.Site) func() {
	return func(_ world, from, _ *natsim.Site) func() { return from.SetUplinkConditions(c) }
}

// impairDownlink is impairUplink for the receiver's access link.
func impairDownlink(c natsim.Conditions) func(world, *natsim.Site, *natsim.Site) func() {
	return func(_ world, _, to *natsim.Site) func() { return to.SetDownlinkConditions(c) }
}

var degradations = []degradation{
	{
		name: "20% loss on the direct path", messageSize: 100, apply: impairRoute(natsim.Conditions{Loss: 0.2}),
		minDelivered: 0.99, maxMedianRTT: 110 * time.Millisecond, path: punch.Relay, reason: punch.ReasonDirectLossy,
	},
	{
		name: "slow direct path", messageSize: 100, apply: impairRoute(natsim.Conditions{Delay: 125 * time.Millisecond}),
		minDelivered: 1, maxMedianRTT: 110 * time.Millisecond, path: punch.Relay, reason: punch.ReasonDirectSlow,
	},
	{
		name: "UDP policed on the uplink", messageSize: 400, apply: impairUplink(natsim.Conditions{PolicedBytesPerSecond: 16_000}),
		minDelivered: 0.95, maxMedianRTT: 110 * time.Millisecond, path: punch.Relay, reason: punch.ReasonUDPDegraded,
	},
	{
		name: "UDP policed on the downlink", messageSize: 400, apply: impairDownlink(natsim.Conditions{PolicedBytesPerSecond: 16_000}),
		minDelivered: 0.95, maxMedianRTT: 110 * time.Millisecond, path: punch.Relay, reason: punch.ReasonUDPDegraded,
	},
	{
		name: "1% loss on the uplink", messageSize: 100, apply: impairUplink(natsim.Conditions{Loss: 0.01}),
		minDelivered: 0.95, path: punch.Direct, reason: punch.ReasonIPv4,
	},
	{
		name: "20% loss on the downlink", messageSize: 100, apply: impairDownlink(natsim.Conditions{Loss: 0.2}),
		minDelivered: 0.55, path: punch.Direct, reason: punch.ReasonIPv4,
	},
	{
		name: "direct RTT near the relay's", messageSize: 100, apply: impairRoute(natsim.Conditions{Delay: 30 * time.Millisecond}),
		minDelivered: 1, maxMedianRTT: 111 * time.Millisecond, path: punch.Direct, reason: punch.ReasonIPv4,
	},
	{
		name: "20% loss on the direct path at 20 Hz", messageSize: 100, sendInterval: 50 * time.Millisecond, apply: impairRoute(natsim.Conditions{Loss: 0.2}),
		minDelivered: 0.99, maxMedianRTT: 110 * time.Millisecond, path: punch.Relay, reason: punch.ReasonDirectLossy,
	},
}

// Each degradation starts and ends in mid-game, in either direction and in both.
func TestGameAdaptsToDegradedPath(t *testing.T) {
	var seed uint64
	for _, d := range degradations {
		for _, direction := range []string{"from host", "from joiner", "both"} {
			for channelName, channel := range map[string]punch.Channel{"unreliable": punch.Unreliable, "reliable": punch.Reliable} {
				t.Run(fmt.Sprintf("%s/%s/%s", d.name, direction, channelName), func(t *testing.T) {
					runWithServer(t, seed, func(_ *testing.T, w world) { d.runScenario(w, direction, channel) })
				})
			}
			seed++
		}
	}
}

func (d degradation) runScenario(w world, direction string, channel punch.Channel) {
	host, joiner := w.Home(natsim.PortRestricted), w.Home(natsim.PortRestricted)
	traffic := gameTraffic{channel, d.messageSize, cmp.Or(d.sendInterval, defaultSendInterval)}
	g := w.startMeasuredGame(w.startListener(host, punch.Config{}), w.openEndpoint(joiner, punch.Config{}), traffic)
	g.expectPath(punch.Direct, time.Second)
	time.Sleep(time.Second + time.Duration(w.Random().Int64N(int64(3*time.Second))))
	g.takePathChanges()

	var restores []func()
	if direction != "from joiner" {
		restores = append(restores, d.apply(w, host.Site(), joiner.Site()))
	}
	if direction != "from host" {
		restores = append(restores, d.apply(w, joiner.Site(), host.Site()))
	}
	time.Sleep(adaptationTime)
	if d.path != punch.Direct {
		g.takePathChanges()
	}
	g.expectEchoes(8*time.Second, d.minDelivered, d.maxMedianRTT)
	g.expectStatus(d.path, d.reason)
	g.expectNoPathChange()

	for _, restore := range restores {
		restore()
	}
	g.expectPath(punch.Direct, recoveryTimeout)
	g.takePathChanges()
	time.Sleep(time.Second)
	g.expectEchoes(time.Second, 1, testnet.RTT+time.Millisecond)
	g.expectNoPathChange()
}

// gameTraffic describes the messages of a measuredGame.
type gameTraffic struct {
	channel      punch.Channel
	messageSize  int
	sendInterval time.Duration
}

// A measuredGame sends numbered messages from joiner to host, and records the RTT of each echo.
type measuredGame struct {
	game
	gameTraffic

	recordsMu sync.Mutex
	sentAt    []time.Time
	// rtts is indexed like sentAt. It is 0 for a message that has no echo.
	rtts []time.Duration
	// pathChanges lists the new paths of both sides.
	pathChanges []punch.Path
}

func (w world) startMeasuredGame(listener *punch.Listener, joiner *punch.Endpoint, traffic gameTraffic) *measuredGame {
	w.T.Helper()
	g := &measuredGame{t: w.T, gameTraffic: traffic}
	g.host, g.joiner = w.connectPair(listener, joiner)
	ctx := w.T.Context()
	go echoMessages(ctx, g.host)
	go g.sendMessages(ctx)
	go g.recordEchoes(ctx)
	go g.recordPathChanges(g.host)
	go g.recordPathChanges(g.joiner)
	return g
}

func (g *measuredGame) sendMessages(ctx context.Context) {
	message := make([]byte, g.messageSize)
	for number := uint32(0); ctx.Err() == nil; number++ {
		g.recordsMu.Lock()
		g.sentAt, g.rtts = append(g.sentAt, time.Now()), append(g.rtts, 0)
		g.recordsMu.Unlock()
		binary.BigEndian.PutUint32(message, number)
		if g.joiner.Send(ctx, message, g.channel) != nil {
			return
		}
		sleepUnlessDone(ctx, g.sendInterval)
	}
}

func (g *measuredGame) recordEchoes(ctx context.Context) {
	for echoCount := uint32(0); ; echoCount++ {
		message, err := g.joiner.Receive(ctx)
		if err != nil {
			return
		}
		number := binary.BigEndian.Uint32(message.Data)
		g.recordsMu.Lock()
		if g.rtts[number] != 0 || g.channel == punch.Reliable && number != echoCount {
			g.t.Errorf("echo %d has number %d, which is a duplicate or out of order", echoCount, number)
		}
		g.rtts[number] = time.Since(g.sentAt[number])
		g.recordsMu.Unlock()
	}
}

func (g *measuredGame) recordPathChanges(conn *punch.Conn) {
	previous := punch.NoPath
	for status := range conn.Changes() {
		if status.Path != previous {
			g.recordsMu.Lock()
			g.pathChanges = append(g.pathChanges, status.Path)
			g.recordsMu.Unlock()
		}
		previous = status.Path
	}
}

// takePathChanges returns the path changes of both sides since the last call.
func (g *measuredGame) takePathChanges() []punch.Path {
	synctest.Wait() // for recordPathChanges, after a change at this instant
	g.recordsMu.Lock()
	defer g.recordsMu.Unlock()
	changes := g.pathChanges
	g.pathChanges = nil
	return changes
}

func (g *measuredGame) expectNoPathChange() {
	g.t.Helper()
	if changes := g.takePathChanges(); len(changes) > 0 {
		g.t.Errorf("the paths changed to %v, expected no change", changes)
	}
}

func (g *measuredGame) expectStatus(path punch.Path, reason punch.ReasonCode) {
	g.t.Helper()
	for _, conn := range []*punch.Conn{g.host, g.joiner} {
		if status := conn.Stats().Status; status.Path != path || status.ReasonCode != reason {
			g.t.Errorf("the status is %+v, expected path %v and reason %v", status, path, reason)
		}
	}
}

func (g *measuredGame) sentCount() int {
	g.recordsMu.Lock()
	defer g.recordsMu.Unlock()
	return len(g.sentAt)
}

// expectEchoes plays for duration plus echoTimeout, and checks the echoes of the messages sent within
// duration. The limits are those of a degradation.
func (g *measuredGame) expectEchoes(duration time.Duration, minDelivered float64, maxMedianRTT time.Duration) {
	g.t.Helper()
	first := g.sentCount()
	time.Sleep(duration)
	end := g.sentCount()
	time.Sleep(echoTimeout)
	g.recordsMu.Lock()
	rtts := slices.Sorted(slices.Values(g.rtts[first:end]))
	g.recordsMu.Unlock()
	rtts = slices.DeleteFunc(rtts, func(rtt time.Duration) bool { return rtt == 0 })
	if len(rtts) == 0 {
		g.t.Fatalf("none of %d messages was echoed", end-first)
	}
	if g.channel == punch.Reliable {
		minDelivered = 1
	}
	delivered, median := float64(len(rtts))/float64(end-first), rtts[len(rtts)/2]
	g.t.Logf("%.1f%% delivered, median RTT %v", 100*delivered, median)
	if delivered < minDelivered {
		g.t.Errorf("%.1f%% of messages were echoed, expected at least %.1f%%", 100*delivered, 100*minDelivered)
	}
	if maxMedianRTT > 0 && median > maxMedianRTT {
		g.t.Errorf("the median RTT is %v, expected at most %v", median, maxMedianRTT)
	}
}
