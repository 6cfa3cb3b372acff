package session_test

import (
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/pkg/natsim"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/punchtest"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

// newTestPlayer opens a client with config on a new machine of w. A zero config.Identity gets a new one.
func newTestPlayer(t *testing.T, w *punchtest.World, config punch.Config) *player {
	if config.Identity == (punch.Identity{}) {
		config.Identity = punch.NewIdentity()
	}
	machine := w.Home(natsim.PortRestricted)
	return &player{t: t, machine: machine, identity: config.Identity, client: w.Client(machine, config)}
}

// newTestGroup returns playerCount linked members of a session with options, the host first, with no unread events.
func newTestGroup(t *testing.T, w *punchtest.World, playerCount int, options session.Options) []*player {
	t.Helper()
	options.HostChoice = session.BySeniority
	players := []*player{newTestPlayer(t, w, punch.Config{}).mustHost(options)}
	for len(players) < playerCount {
		players = append(players, newTestPlayer(t, w, punch.Config{}).mustJoin(players[0].Code(), options))
	}
	time.Sleep(5 * time.Second)
	for _, p := range players {
		p.drainEvents()
	}
	return players
}
