package session_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/testing/testenv"
	"github.com/punchthrough-net/punchthrough/pkg/natsim"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

// TestDeliveryModel runs random mixes of session calls, link conditions and
// faults, and checks the delivery rules of docs/sessions.md against the whole
// history. MODEL_SEEDS sets how many seeds run. A failure prints its history.
func TestDeliveryModel(t *testing.T) {
	seedCount, err := strconv.ParseUint(os.Getenv("MODEL_SEEDS"), 10, 64)
	if err != nil {
		seedCount = testenv.SizeForRace[uint64](60, 6)
	}
	for seed := range seedCount {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			runScenario(t, seed, func(_ *testing.T, w world) { newModel(w, seed%3 != 0).runActions() })
		})
	}
}

const (
	modelStepCount  = 80
	modelMaxPlayers = 6
)

var (
	modelTeams    = []session.Team{{Name: "red"}, {Name: "blue"}}
	modelChannels = []punch.Channel{punch.Reliable, punch.Reliable, punch.Reliable.Numbered(255), punch.ReliableUnordered}
)

// A model drives one random scenario.
type model struct {
	*history
	world      world
	random     *rand.Rand
	withFaults bool
	code       string
	// heals end the faults in progress.
	heals []func()
}

func newModel(w world, withFaults bool) *model {
	m := &model{world: w, random: w.Random(), withFaults: withFaults}
	m.history = newHistory(w.T, session.Options{
		MaxPlayers: modelMaxPlayers, Teams: modelTeams, LateJoins: true, Mesh: m.oneIn(4), HostChoice: pickOne(m.random, session.ByNetwork, session.BySeniority),
		OnHostLoss: pickOne(m.random, session.Migrate, session.Migrate, session.Migrate, session.Migrate, session.Wait, session.End),
		SeatHold:   pickOne(m.random, 10*time.Second, 30*time.Second, 2*time.Minute),
	})
	return m
}

func pickOne[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// oneIn returns true once in n calls.
func (m *model) oneIn(n int) bool { return m.random.IntN(n) == 0 }

func (m *model) pickDuration(limit time.Duration) time.Duration {
	return time.Duration(m.random.Int64N(int64(limit)))
}

func (m *model) runActions() {
	m.world.SetConditions(natsim.Conditions{Delay: 25 * time.Millisecond, Jitter: pickOne(m.random, 0, 10*time.Millisecond)})
	founder := m.addActor(punch.NewIdentity())
	founder.runSession(mustGet(founder.client.Host(m.t.Context(), founder.withName(m.options))))
	m.code = founder.Code()
	for range 2 + m.random.IntN(3) {
		m.joinActor(punch.NewIdentity())
	}
	time.Sleep(m.pickDuration(3 * time.Second))
	for range modelStepCount {
		// Half of the steps follow the last at once, so that operations overlap.
		if m.oneIn(2) {
			time.Sleep(m.pickDuration(pickOne(m.random, 100*time.Millisecond, time.Second, 2*time.Second)))
		}
		m.runStep(m.performRandomAction)
		if m.withFaults && m.options.SeatHold > time.Minute && m.oneIn(5*modelStepCount) {
			m.overflowQueues()
		}
	}
	for _, restore := range m.heals {
		m.runStep(restore)
	}
	for _, a := range m.actors {
		a.machine.Site().SetConditions(natsim.Conditions{})
	}
	time.Sleep(40 * time.Second)
	m.runStep(m.checkRules)
	for _, a := range m.actors {
		a.blockTraffic() // which spares the simulation an orderly exit
	}
}

// runStep runs action while nothing else does.
func (m *model) runStep(action func()) {
	synctest.Wait()
	m.mu.Lock()
	defer m.mu.Unlock()
	action()
}

func (m *model) addActor(identity punch.Identity) *actor {
	p := m.world.newPlayerOn(m.world.Home(pickOne(m.random, natsim.Public, natsim.Leaky, natsim.PortRestricted)), identity)
	if m.oneIn(2) {
		p.machine.Site().SetConditions(natsim.Conditions{
			BitsPerSecond: pickOne(m.random, 2_000_000, 6_000_000, 20_000_000),
			Delay:         pickOne(m.random, 0, 40*time.Millisecond), Loss: pickOne(m.random, 0, 0, 0.01, 0.03),
		})
	}
	return m.newActor(p)
}

func (m *model) joinActor(identity punch.Identity) {
	a := m.addActor(identity)
	a.runSession(a.client.StartJoin(m.code, a.withName(session.Options{})))
}

func (m *model) listActive() []*actor {
	return slices.DeleteFunc(slices.Clone(m.actors), func(a *actor) bool { return !a.isActive() })
}

// overflowQueues partitions one member, and sends more than is retained for it.
func (m *model) overflowQueues() {
	var sender *actor
	m.runStep(func() {
		if active := m.listActive(); len(active) > 0 {
			sender = pickOne(m.random, active...)
			m.partition(pickOne(m.random, active...), 70*time.Second+time.Duration(m.random.IntN(10))*time.Second)
		}
	})
	for range 12 {
		time.Sleep(5 * time.Second)
		m.runStep(func() {
			if sender != nil && sender.isActive() {
				sender.sendMessage(toAll, nil, "", pickOne(m.random, modelChannels...), session.MaxReliable)
			}
		})
	}
}

func (m *model) performRandomAction() {
	active := m.listActive()
	if len(active) == 0 {
		return
	}
	a, other := pickOne(m.random, active...), pickOne(m.random, active...)
	if index := slices.IndexFunc(active, func(a *actor) bool { return a.IsHost() }); index >= 0 && m.oneIn(2) {
		a = active[index]
	}
	switch roll := m.random.IntN(100); {
	case roll < 45:
		m.sendRandomMessage(a, other)
	case roll < 55:
		a.publishState(m.pickSize(session.MaxState))
	case roll < 61:
		m.joinActor(punch.NewIdentity())
	case roll < 68:
		m.changeLobby(a)
	case roll < 76:
		a.sendProbe()
	case roll < 92:
		if m.oneIn(2) {
			m.sendRandomMessage(a, other)
		}
		m.performPlannedOperation(a, other, len(active))
	case m.withFaults:
		m.injectFault(a, len(active))
	}
}

func (m *model) pickSize(limit int) int {
	switch roll := m.random.IntN(100); {
	case roll < 80:
		return m.random.IntN(200)
	case roll < 96:
		return m.random.IntN(60_000)
	case roll < 99:
		return m.random.IntN(limit)
	default:
		return limit
	}
}

func (m *model) sendRandomMessage(a, other *actor) {
	route := pickOne(m.random, toHost, toHost, toAll, toAll, toAll, toMember, toTeam)
	a.sendMessage(route, other, pickOne(m.random, modelTeams...).Name, pickOne(m.random, modelChannels...), m.pickSize(session.MaxReliable))
}

// changeLobby makes a call that the rules may refuse, and that orders no message.
func (m *model) changeLobby(a *actor) {
	switch m.random.IntN(8) {
	case 0, 1, 2:
		a.teamChangedAt = time.Now()
		_ = a.SetTeam(pickOne(m.random, modelTeams...).Name)
	case 3:
		_, _ = a.SetReady(m.oneIn(2)), a.SetLoaded()
	case 4:
		_, _ = a.SetScore(m.random.Int64N(9)), a.ReportOutcome("draw")
	case 5:
		_, _, _ = a.SetName(fmt.Sprint(m.random.IntN(9))), a.SetPublic(m.oneIn(2)), a.LockTeams(false)
	default:
		_, _ = a.SetProperty("map", fmt.Sprint(m.random.IntN(9))), a.SetPlayerProperty("hat", fmt.Sprint(m.random.IntN(9)))
	}
}

func (m *model) performPlannedOperation(a, other *actor, activeCount int) {
	switch roll := m.random.IntN(100); {
	case roll < 25:
		a.callStart()
	case roll < 40:
		a.callBackToLobby()
	case roll < 65:
		a.callHandOver(other)
	case roll < 72:
		a.callKick(other, m.oneIn(2))
	case roll < 74:
		a.callEnd()
	case activeCount > 2 && (m.options.OnHostLoss == session.Migrate || !a.IsHost() || m.oneIn(8)):
		a.callLeave()
	}
}

func (m *model) injectFault(a *actor, activeCount int) {
	switch roll := m.random.IntN(100); {
	case roll < 30 && activeCount > 2:
		a.simulateCrash()
		if m.oneIn(2) || m.options.OnHostLoss == session.Wait {
			m.joinActor(a.identity)
		}
	case roll < 70:
		m.partition(a, m.pickDuration(pickOne(m.random, time.Second, 5*time.Second, 50*time.Second)))
	case roll < 90:
		m.startFault(a, "server partition", m.pickDuration(10*time.Second), m.world.Partition(a.machine.Site(), m.world.Machine.Site()))
	default:
		m.world.StopServer()
		m.world.StartServer()
		m.startFault(nil, "server restart", time.Millisecond, func() {})
	}
}

func (m *model) partition(a *actor, duration time.Duration) {
	if a.isPartitioned {
		return
	}
	a.isPartitioned = true
	restore := a.blockTraffic()
	m.startFault(a, "partition", duration, func() {
		a.isPartitioned = false
		if !a.hasCrashed {
			restore()
		}
	})
}

// startFault records a fault of a, or of the server if a is nil, and calls heal after duration.
func (m *model) startFault(a *actor, name string, duration time.Duration, restore func()) {
	f := m.recordFault(a, name)
	end := func() {
		if f.end.IsZero() {
			f.end = time.Now()
			m.tracef(a, "%s ends", name)
			restore()
		}
	}
	m.heals = append(m.heals, end)
	timer := time.AfterFunc(duration, func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		end()
	})
	m.t.Cleanup(func() { timer.Stop() })
}
