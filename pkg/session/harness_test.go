package session_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/testing/testnet"
	"github.com/punchthrough-net/punchthrough/pkg/natsim"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

// propagationDelay is long enough for a change to reach everyone, and links to be made.
const propagationDelay = 600 * time.Millisecond

type world struct{ *testnet.World }

func runScenario(t *testing.T, seed uint64, scenario func(t *testing.T, w world)) {
	t.Helper()
	testnet.Run(t, seed, func(w *testnet.World) {
		w.StartServer()
		scenario(w.T, world{w})
	})
}

func mustGet[T any](value T, err error) T {
	mustSucceed(err)
	return value
}

func mustSucceed(err error) {
	if err != nil {
		panic(err)
	}
}

func expectError(t *testing.T, err, kind error, words ...string) {
	t.Helper()
	if !errors.Is(err, kind) {
		t.Fatalf("got %v; expected %v", err, kind)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Errorf("%q does not say %q", err, word)
		}
	}
}

// sleepContext sleeps, but not past the end of the test, when fake time stops.
func sleepContext(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// A player is a machine with a client, in at most one session.
type player struct {
	*session.Session
	t        *testing.T
	machine  *natsim.Host
	client   *session.Client
	identity punch.Identity
}

func (w world) newPlayer(kinds ...natsim.Kind) *player {
	return w.newPlayerOn(w.Home(kinds...), punch.NewIdentity())
}

func (w world) newPlayerOn(machine *natsim.Host, identity punch.Identity) *player {
	p := &player{t: w.T, machine: machine, identity: identity}
	p.client = mustGet(session.Open(w.URL, punch.Config{Network: machine, Identity: identity, Game: "test", Version: "1"}))
	w.T.Cleanup(func() { p.client.Close() })
	return p
}

func (p *player) mustHost(options session.Options) *player {
	p.t.Helper()
	return p.setSession(p.client.Host(p.t.Context(), options))
}

func (p *player) mustJoin(code string, options session.Options) *player {
	p.t.Helper()
	return p.setSession(p.client.Join(p.t.Context(), code, options))
}

func (p *player) setSession(s *session.Session, err error) *player {
	p.t.Helper()
	p.Session = s
	if err != nil {
		p.t.Fatal(err)
	}
	return p
}

func (p *player) tryJoin(code string, options session.Options) (err error) {
	p.Session, err = p.client.Join(p.t.Context(), code, options)
	return err
}

// blockTraffic drops all of the player's packets until restore is called. To everyone else that is a crash.
func (p *player) blockTraffic() (restore func()) {
	in, out := p.machine.Site().FirewallInbound(), p.machine.Site().FirewallOutbound()
	p.machine.Site().BlockUDP(true)
	return func() {
		in()
		out()
		p.machine.Site().BlockUDP(false)
	}
}

// newGroup returns a host and the players who have joined it, each behind a NAT of another kind, with no events left to read.
func (w world) newGroup(size int, options session.Options) []*player {
	w.T.Helper()
	players := make([]*player, size)
	for i := range players {
		players[i] = w.newPlayer(natsim.Kind((i + 3) % 7))
		if i == 0 {
			players[i].mustHost(options)
		} else {
			players[i].mustJoin(players[0].Code(), session.Options{PlayerName: fmt.Sprint("player ", i), Password: options.Password})
		}
	}
	time.Sleep(10 * time.Second)
	for _, p := range players {
		p.drainEvents()
	}
	return players
}

// drainEvents returns the events so far.
func (p *player) drainEvents() (events []session.Event) {
	for event := p.Poll(); event != nil; event = p.Poll() {
		if message, ok := event.(session.Message); ok {
			message.Data = append([]byte(nil), message.Data...)
			event = message
		}
		events = append(events, event)
	}
	return events
}

func filterEvents[E session.Event](events []session.Event) (found []E) {
	for _, event := range events {
		if e, ok := event.(E); ok {
			found = append(found, e)
		}
	}
	return found
}

// waitForEvent skips to the player's next event of one type.
func waitForEvent[E session.Event](p *player) E {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(p.t.Context(), time.Minute)
	defer cancel()
	for {
		event, err := p.Next(ctx)
		if e, ok := event.(E); ok {
			return e
		} else if err != nil {
			p.t.Fatalf("member %d had no %T: %v", p.Me(), e, err)
		}
	}
}

// readMessages lists the messages since the last call, as "sender:text".
func (p *player) readMessages() string {
	var messages []string
	for _, message := range filterEvents[session.Message](p.drainEvents()) {
		messages = append(messages, fmt.Sprintf("%d:%s", message.From, message.Data))
	}
	return strings.Join(messages, " ")
}

func (p *player) getMember(id session.MemberID) session.Member {
	member, _ := p.Member(id)
	return member
}

var redAndBlue = []session.Team{{Name: "red", Size: 2}, {Name: "blue", Size: 2}}
