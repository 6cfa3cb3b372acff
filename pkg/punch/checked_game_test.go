package punch_test

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/testing/testenv"
	"github.com/punchthrough-net/punchthrough/pkg/natsim"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
)

// runSeeded runs scenario for seedCount seeds, or a quarter of them under the race detector. The
// server has not started. index counts from 0, for a scenario that enumerates its variants.
func runSeeded(t *testing.T, seedCount int, scenario func(w world, index int, random *rand.Rand)) {
	t.Helper()
	for index := range testenv.SizeForRace(seedCount, (seedCount+3)/4) {
		t.Run(fmt.Sprint("seed ", index), func(t *testing.T) {
			runWithoutServer(t, uint64(index), func(_ *testing.T, w world) { scenario(w, index, w.Random()) })
		})
	}
}

func pickRandom[T any](random *rand.Rand, values ...T) T { return values[random.IntN(len(values))] }

// A checkedGame is a game whose joiner sends a reliable and an unreliable message every
// checkedGameInterval. A reliable echo that is missing, repeated or out of order fails the test.
type checkedGame struct {
	*game
	sentCount, reliableEchoCount, unreliableEchoCount atomic.Uint32
}

const checkedGameInterval = 100 * time.Millisecond

func (w world) startCheckedGame(host, joiner *punch.Conn) *checkedGame {
	ctx := w.T.Context()
	g := &checkedGame{game: &game{t: w.T, host: host, joiner: joiner, started: time.Now()}}
	go echoMessages(ctx, host)
	go func() {
		for ; ctx.Err() == nil; sleepUnlessDone(ctx, checkedGameInterval) {
			message := binary.BigEndian.AppendUint32(nil, g.sentCount.Add(1))
			if joiner.Send(ctx, message, punch.Reliable) != nil || joiner.Send(ctx, message, punch.Unreliable) != nil {
				return
			}
		}
	}()
	go func() {
		for message, err := joiner.Receive(ctx); err == nil; message, err = joiner.Receive(ctx) {
			if message.Channel != punch.Reliable {
				g.unreliableEchoCount.Add(1)
				continue
			}
			if actual, expected := binary.BigEndian.Uint32(message.Data), g.reliableEchoCount.Add(1); actual != expected {
				w.T.Errorf("reliable echo %d, expected %d", actual, expected)
			}
		}
	}()
	return g
}

// expectDelivery plays for 3 s. It requires the echo of every earlier reliable message, and of the
// unreliable messages of that period.
func (g *checkedGame) expectDelivery() {
	g.t.Helper()
	const duration = 3 * time.Second
	sentCount, unreliableCount := g.sentCount.Load(), g.unreliableEchoCount.Load()
	time.Sleep(duration)
	if actual := g.reliableEchoCount.Load(); actual < sentCount {
		g.t.Errorf("%d reliable echoes, expected at least %d", actual, sentCount)
	}
	if actual, expected := g.unreliableEchoCount.Load()-unreliableCount, uint32(duration/checkedGameInterval)-1; actual < expected {
		g.t.Errorf("%d unreliable echoes in %v, expected at least %d", actual, duration, expected)
	}
}

// connectCheckedGame opens an endpoint on each machine with the default configuration, and starts a game.
func (w world) connectCheckedGame(hostMachine, joinerMachine *natsim.Host) *checkedGame {
	w.T.Helper()
	return w.startCheckedGame(w.connectPair(w.startListener(hostMachine, punch.Config{}), w.openEndpoint(joinerMachine, punch.Config{})))
}

// connectInRole is connectCheckedGame with subject as the host if isHost is true, and else as the joiner.
func (w world) connectInRole(subject, other *natsim.Host, isHost bool) *checkedGame {
	w.T.Helper()
	if isHost {
		return w.connectCheckedGame(subject, other)
	}
	return w.connectCheckedGame(other, subject)
}
