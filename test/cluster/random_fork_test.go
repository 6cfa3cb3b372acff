package cluster

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/testing/testenv"
	"github.com/punchthrough-net/punchthrough/pkg/natsim"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

// A countingMember sends 1, 2, 3 … to the host and to all members, and checks the sequences that it
// receives.
type countingMember struct {
	*session.Session
	t    *testing.T
	home *natsim.Site
	// sent has when each number left.
	sent   []time.Time
	epoch  uint64
	hosted bool
	// state has the last number that the host applied from each member, and received the last broadcast. A
	// member is absent from either after MessagesLost has reported a gap.
	state, received map[session.MemberID]int
}

type countingMembers []*countingMember

func (all countingMembers) playFor(d time.Duration, isSending bool) {
	const frame = 250 * time.Millisecond
	for range d / frame {
		time.Sleep(frame)
		for _, c := range all {
			for event := c.Poll(); event != nil; event = c.Poll() {
				c.handleEvent(event, all)
			}
			if number := mustSucceed(json.Marshal(len(c.sent) + 1)); isSending && c.SendToHost(number, punch.Reliable) == nil {
				c.sent = append(c.sent, time.Now())
				panicOnError(c.SendToAll(number, punch.Reliable.Numbered(1)))
			}
			_ = c.PublishState(mustSucceed(json.Marshal(c.state))) // only the host can
		}
	}
}

func (c *countingMember) handleEvent(event session.Event, all countingMembers) {
	switch e := event.(type) {
	case session.HostChanged:
		if e.Epoch <= c.epoch {
			c.t.Errorf("member %d had epoch %d after %d", c.Me(), e.Epoch, c.epoch)
		}
		c.epoch, c.hosted, c.state = e.Epoch, c.hosted || e.Host == c.Me(), map[session.MemberID]int{}
		if e.State != nil {
			panicOnError(json.Unmarshal(e.State, &c.state))
		}
	case session.MessagesLost:
		delete(c.state, e.From)
		clear(c.received)
	case session.Message:
		var number int
		panicOnError(json.Unmarshal(e.Data, &number))
		counts, sender := c.state, all[slices.IndexFunc(all, func(c *countingMember) bool { return c.Me() == e.From })]
		if !e.ToHost {
			counts = c.received
		}
		last, known := counts[e.From]
		counts[e.From] = number
		if !known || number == last+1 {
			return
		}
		// A host's own last messages may be lost with it, and so may a message that has been in flight for 10 s.
		if e.ToHost || number <= last || !sender.hosted && time.Since(sender.sent[number-2]) < 10*time.Second {
			c.t.Errorf("member %d got %d from member %d after %d; to the host: %v", c.Me(), number, e.From, last, e.ToHost)
		}
	}
}

func (all countingMembers) activeMembers() countingMembers {
	return slices.DeleteFunc(slices.Clone(all), func(c *countingMember) bool { return c.Err() != nil })
}

func TestRandomForks(t *testing.T) {
	for seed := range testenv.SizeForRace[uint64](20, 3) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			runWithSeed(t, seed, func(t *testing.T, s *testCluster) { runRandomFork(t, s, rand.New(rand.NewPCG(seed, 0)), seed%2 == 0) })
		})
	}
}

// runRandomFork partitions a session's node from the store, so that each member that loses that node
// restores a copy. It changes the copies at random, and then heals all partitions.
func runRandomFork(t *testing.T, s *testCluster, random *rand.Rand, hostOwns bool) {
	var all countingMembers
	for i := range 6 {
		home := s.Home()
		c := &countingMember{t: t, home: home.Site(), state: map[session.MemberID]int{}, received: map[session.MemberID]int{}}
		if client := openAtNode(s.nodes[0], punch.Config{Network: home}, session.Open); i == 0 {
			c.Session = mustSucceed(client.Host(t.Context(), session.Options{SeatHold: 5 * time.Minute, HostOwns: hostOwns}))
		} else {
			c.Session = mustSucceed(client.Join(t.Context(), all[0].Code(), session.Options{}))
		}
		all = append(all, c)
	}
	all.playFor(3*time.Second, true)

	s.memory.Disconnect(s.nodes[0].id)
	heals := []func(){func() { s.memory.Reconnect(s.nodes[0].id) }}
	for range 12 {
		present := all.activeMembers()
		one, other := present[random.IntN(len(present))], present[random.IntN(len(present))]
		switch action := random.IntN(10); {
		case action < 3:
			heals = append(heals, s.Partition(one.home, s.nodes[0].machine.Site()))
		case action < 6:
			for _, c := range present {
				_ = c.HandOver(one.Me()) // each copy's host can
			}
		case action == 6 && len(present) > 4:
			one.Leave()
		case action == 7 && len(present) > 4:
			for _, c := range present {
				_ = c.Kick(one.Me(), "")
			}
		case action == 8:
			one.home.BlockUDP(true)
			all.playFor(time.Duration(random.IntN(5000))*time.Millisecond, true)
			one.home.BlockUDP(false)
		default:
			_ = other.SetReady(random.IntN(2) == 0)
		}
		all.playFor(time.Duration(random.IntN(3000))*time.Millisecond, true)
	}
	for _, heal := range heals {
		heal()
	}
	all.playFor(30*time.Second, true)
	all.playFor(3*time.Second, false)

	present := all.activeMembers()
	hosts := slices.DeleteFunc(slices.Clone(present), func(c *countingMember) bool { return !c.IsHost() })
	if len(hosts) != 1 {
		t.Fatalf("%d of %d members host", len(hosts), len(present))
	}
	for _, c := range present {
		if applied := hosts[0].state[c.Me()]; applied != len(c.sent) {
			t.Errorf("member %d sent %d, and the host has %d", c.Me(), len(c.sent), applied)
		}
		for _, other := range present {
			if other != c && other.received[c.Me()] != len(c.sent) {
				t.Errorf("member %d sent %d, and member %d received %d", c.Me(), len(c.sent), other.Me(), other.received[c.Me()])
			}
		}
	}
}
