package punch_test

import (
	"errors"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/testing/testnet"
	"github.com/punchthrough-net/punchthrough/pkg/natsim"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
)

func isDirectReply(d natsim.Datagram) bool {
	header, err := wire.ParseHeader(d.Data)
	return err == nil && header.Type == wire.TypeReply && header.Link.IsPeer()
}

func TestFirstEchoTakesThreeAndAHalfRoundTripsWhenReplyPassesNAT(t *testing.T) {
	forEachNATPair(t, func(_ *testing.T, w world, host, joiner natsim.Kind) {
		limit := 5 * testnet.RTT
		if difficultyOf(host, joiner) == easy && joiner < natsim.Sequential {
			limit = 7 * testnet.RTT / 2
		}
		w.startGame(w.Home(host), w.Home(joiner)).expectFirstEcho(limit + 5*time.Millisecond)
	})
}

// A Reply that reached the joiner's NAT before its hole-punch packet left would cause a mapping
// conflict, which only port prediction repairs.
func TestDirectReplyCausesNoMappingConflictAtAnyDistance(t *testing.T) {
	runSeeded(t, 40, func(w world, _ int, random *rand.Rand) {
		w.StartServer()
		host, joiner := w.Home(natsim.Leaky), w.Home(natsim.Leaky)
		w.SetConditions(natsim.Conditions{Delay: time.Duration(pickRandom(random, 1, 5, 25)) * time.Millisecond})
		for _, machine := range []*natsim.Host{w.Machine, host, joiner} {
			delay := time.Duration(pickRandom(random, 0, 3, 20, 80)) * time.Millisecond
			machine.Site().SetConditions(natsim.Conditions{Delay: delay})
			w.T.Logf("access delay %v", delay)
		}
		g := w.connectCheckedGame(host, joiner)
		g.expectPath(punch.Direct, 10*time.Second)
		time.Sleep(5 * time.Second)
		if count := joiner.OpenSockets(); count != 1 {
			w.T.Errorf("the joiner has %d sockets, expected only its main socket", count)
		}
	})
}

func TestDirectReplyIsSentOnceAndOnlyToAdmittedJoinerWithVisibleAddress(t *testing.T) {
	for name, test := range map[string]struct {
		host, joiner  punch.Config
		expectedCount int32
	}{
		"default":           {expectedCount: 1},
		"relay-only host":   {host: punch.Config{RelayOnly: true}},
		"relay-only joiner": {joiner: punch.Config{RelayOnly: true}},
		"refused":           {host: punch.Config{Admit: func(punch.Key) error { return errors.New("no") }}},
		"admitted":          {host: punch.Config{Admit: func(punch.Key) error { return nil }}, expectedCount: 1},
	} {
		t.Run(name, func(t *testing.T) {
			runWithServer(t, 1, func(t *testing.T, w world) {
				var replyCount atomic.Int32
				w.Tap(func(d natsim.Datagram) {
					if isDirectReply(d) {
						replyCount.Add(1)
					}
				})
				host, joiner := w.Home(), w.Home()
				w.Partition(host.Site(), joiner.Site())
				_, err := w.openEndpoint(joiner, test.joiner).Dial(t.Context(), w.startListener(host, test.host).Code())
				time.Sleep(5 * time.Second)
				if (err != nil) != (name == "refused") || replyCount.Load() != test.expectedCount {
					t.Errorf("%d direct replies, expected %d; Dial returned %v", replyCount.Load(), test.expectedCount, err)
				}
			})
		})
	}
}

func TestCorruptDirectReplyDoesNotFailJoin(t *testing.T) {
	runWithServer(t, 1, func(t *testing.T, w world) {
		host, joiner := w.Home(), w.Home()
		w.Partition(host.Site(), joiner.Site())
		w.Tap(func(d natsim.Datagram) {
			if isDirectReply(d) {
				d.Data[len(d.Data)-1]++
				d.Host = w.Machine
				w.Inject(d)
			}
		})
		endpoint := w.openEndpoint(joiner, punch.Config{})
		w.connectPair(w.startListener(host, punch.Config{}), endpoint)
		if dropped := endpoint.Dropped(); dropped.Forged != 1 {
			t.Errorf("dropped %+v, expected 1 forged packet", dropped)
		}
	})
}
