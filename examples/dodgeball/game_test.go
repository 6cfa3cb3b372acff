//go:build !js

package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	"unicode"

	"github.com/gdamore/tcell/v3"
	"github.com/gdamore/tcell/v3/vt"

	"github.com/punchthrough-net/punchthrough/internal/testing/testnet"
	"github.com/punchthrough-net/punchthrough/pkg/natsim"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

// A testPlayer is a running game, and what it has shown so far.
type testPlayer struct {
	session *session.Session
	machine *natsim.Host
	stop    func()
	done    chan struct{}

	mu    sync.Mutex
	lines []string
	world World
	// rewind is the most ticks by which the world has gone back.
	rewind uint32
	err    error
}

func startPlayer(w *testnet.World, nat natsim.Kind, o session.Options, rounds uint, player func(*game)) *testPlayer {
	w.T.Helper()
	s := &testPlayer{machine: w.Home(nat), done: make(chan struct{})}
	o.Endpoint.Network = s.machine
	var err error
	s.session, err = session.QuickMatch(w.T.Context(), w.URL, o)
	if err != nil {
		w.T.Fatal(err)
	}
	ctx, stop := context.WithCancel(w.T.Context())
	s.stop = stop
	g := &game{session: s.session, rounds: rounds, announce: func(line string) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.lines = append(s.lines, line)
	}}
	go func() {
		defer close(s.done)
		defer s.session.Close()
		s.err = g.runLoop(ctx, player, s.recordWorld)
	}()
	w.T.Cleanup(func() {
		<-s.done
		if w.T.Failed() {
			w.T.Logf("%q said %q", o.PlayerName, s.lines)
		}
	})
	return s
}

func startBot(w *testnet.World, i int, name string, rounds uint) *testPlayer {
	w.T.Helper()
	b := &bot{random: rand.New(rand.NewPCG(w.Random().Uint64(), uint64(i)))}
	kinds := natsim.Kinds()
	return startPlayer(w, kinds[len(kinds)-1-i%len(kinds)], sessionOptions(name, true), rounds, b.playTick)
}

func startBots(w *testnet.World, count int, rounds uint) (players []*testPlayer) {
	w.T.Helper()
	w.StartServer()
	for i := range count {
		players = append(players, startBot(w, i, fmt.Sprint("bot ", i), rounds))
	}
	return players
}

func (s *testPlayer) recordWorld(g *game) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if g.World.Round == s.world.Round && g.World.Tick < s.world.Tick {
		s.rewind = max(s.rewind, s.world.Tick-g.World.Tick)
	}
	s.world = g.World
}

func (s *testPlayer) lastWorld() World {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.world
}

// simulateCrash disconnects the machine before the game can leave the session.
func (s *testPlayer) simulateCrash() {
	site := s.machine.Site()
	site.FirewallInbound()
	site.FirewallOutbound()
	site.BlockUDP(true)
	s.stop()
}

// waitForResults waits for the game to end, and returns the winners that it announced.
func (s *testPlayer) waitForResults(t *testing.T) []string {
	t.Helper()
	select {
	case <-s.done:
	case <-time.After(2 * time.Minute):
		t.Fatal("the game did not end")
	}
	if s.err != nil {
		t.Fatal(s.err)
	}
	return slices.DeleteFunc(slices.Clone(s.lines), func(line string) bool { return !strings.HasSuffix(line, " wins") })
}

// waitUntil advances fake time until holds returns true.
func waitUntil(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(time.Second / second) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting for %s", what)
		}
	}
}

func expectAgreement(t *testing.T, players []*testPlayer, rounds int) {
	t.Helper()
	expected := players[0].waitForResults(t)
	for _, s := range players {
		if got := s.waitForResults(t); len(got) != rounds || !slices.Equal(got, expected) {
			t.Errorf("one player saw %q and another %q; expected the same %d winners", expected, got, rounds)
		}
	}
}

func TestBotsPlayRoundAfterRound(t *testing.T) {
	testnet.Run(t, 1, func(w *testnet.World) { expectAgreement(w.T, startBots(w, 4, 2), 2) })
}

func TestRoundIncludesEveryBotWhenPersonIsReady(t *testing.T) {
	testnet.Run(t, 4, func(w *testnet.World) {
		w.StartServer()
		person := startPlayer(w, natsim.PortRestricted, sessionOptions("person", false), 1, func(*game) {})
		if err := person.session.SetTeam(red.String()); err != nil {
			w.T.Fatal(err)
		}
		for i := range maxPlayers - 1 {
			startBot(w, i, fmt.Sprint("bot ", i), 1)
		}
		waitUntil(w.T, "full teams", func() bool { return countTeamSizes(person.session.Members())[nobody] == 0 })
		time.Sleep(2 * time.Second) // exceeds botReadyDelay
		if err := person.session.SetReady(true); err != nil {
			w.T.Fatal(err)
		}
		waitUntil(w.T, "the round", func() bool { return person.lastWorld().Round == 1 })
		if roster := person.session.Info().Roster; len(roster) != maxPlayers {
			w.T.Errorf("the roster has %d players; expected %d", len(roster), maxPlayers)
		}
	})
}

func TestMatchContinuesAfterHostLoss(t *testing.T) {
	for name, c := range map[string]struct {
		players, losses int
		lose            func(*testPlayer)
	}{
		"the host is killed":                  {4, 1, (*testPlayer).simulateCrash},
		"the host and its successor are":      {4, 2, (*testPlayer).simulateCrash},
		"the same in a full session":          {8, 2, (*testPlayer).simulateCrash},
		"the host and its successor walk off": {8, 2, func(s *testPlayer) { s.stop() }},
	} {
		t.Run(name, func(t *testing.T) {
			testnet.Run(t, 2, func(w *testnet.World) {
				players, tick := startBots(w, c.players, 1), uint32(countdown)
				for range c.losses {
					var host int
					waitUntil(w.T, "a host to play on", func() bool {
						host = slices.IndexFunc(players, func(s *testPlayer) bool { return s.session.IsHost() })
						return host >= 0 && players[host].lastWorld().Tick >= tick+second/2
					})
					world := players[host].lastWorld()
					tick = world.Tick
					if !world.inPlay() {
						w.T.Fatal("the match ended before the host did")
					}
					c.lose(players[host])
					players = slices.Delete(players, host, host+1)
				}
				expectAgreement(w.T, players, 1)
				for _, s := range players {
					if s.rewind > second/4 {
						w.T.Errorf("play went back by %d ticks", s.rewind)
					}
				}
			})
		})
	}
}

func TestTrimPageURLAcceptsPastedText(t *testing.T) {
	for text, expected := range map[string]string{
		"https://example.com/play/#K7QD-4MZX":             "K7QD-4MZX",
		"#1 match: <HTTP://127.0.0.1:80/#k7qd-4mzx>. Go!": "k7qd-4mzx",
		"k7qd 4mzx":                      "k7qd 4mzx",
		"#general punch://host/key/code": "#general punch://host/key/code",
	} {
		if got := trimPageURL(text); got != expected {
			t.Errorf("trimPageURL(%q) = %q; expected %q", text, got, expected)
		}
	}
}

func newScreen(t testing.TB) tcell.Screen {
	screen, err := tcell.NewTerminfoScreenFromTty(vt.NewMockTerm(vt.MockOptSize{X: 80, Y: 24}), tcell.OptTerm("xterm-256color"))
	if err != nil {
		t.Fatal(err)
	}
	if err := screen.Init(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(screen.Fini)
	return screen
}

func pressKey(screen tcell.Screen, key tcell.Key, text string) {
	screen.EventQ() <- tcell.NewEventKey(key, text, tcell.ModNone)
}

func rowsOf(screen tcell.Screen) (rows []string) {
	width, height := screen.Size()
	for y := range height {
		var row strings.Builder
		for x := 0; x < width; {
			text, _, columns := screen.Get(x, y)
			row.WriteString(text)
			x += columns
		}
		rows = append(rows, strings.TrimRight(row.String(), " "))
	}
	return rows
}

func TestPlayerLabelsAreDistinctForLargeIDs(t *testing.T) {
	w, screen := newRoundInPlay(maxPlayers), newScreen(t)
	for i := range w.Players {
		w.Players[i].ID = session.MemberID(2 + 80_000*i)
	}
	(&terminal{screen: screen}).drawRound(w, w.Players[0].ID)
	shown := strings.Join(rowsOf(screen), "\n")
	for _, mark := range "@2345678" {
		if count := strings.Count(shown, string(mark)); count != 1 {
			t.Fatalf("%d players are shown as %c:\n%s", count, mark, shown)
		}
	}
}

func TestTerminalPlaysAndSanitizesNames(t *testing.T) {
	testnet.Run(t, 3, func(w *testnet.World) {
		t := w.T
		w.StartServer()
		screen := newScreen(t)
		ui := &terminal{screen: screen}
		person := startPlayer(w, natsim.PortRestricted, sessionOptions("Zoë 🎯 <b>%s</b>", false), 1, ui.playTick)
		ui.quit = person.stop
		players := []*testPlayer{person}
		for i, name := range []string{"\x1b[2J\x1b]0;x\a\u009b1m", "a\nred wins\r\u202e", strings.Repeat("界", 21)} {
			players = append(players, startBot(w, i+2, name, 1))
		}
		// Between ticks, when no frame is half drawn.
		shows := func(text string) func() bool {
			return func() bool {
				synctest.Wait()
				return strings.Contains(strings.Join(rowsOf(screen), "\n"), text)
			}
		}
		pressKey(screen, tcell.KeyRune, "B")
		waitUntil(t, "the chosen side", shows(" @  blue  waiting   HOST                Zoë 🎯 <b>%s</b>"))
		waitUntil(t, "a path and a ping", shows("direct       5"))
		for _, name := range []string{"ms  �[2J�]0;x��1m\n", "ms  a�red wins�\n", "ms  界界界"} {
			waitUntil(t, name, shows(name))
		}
		pressKey(screen, tcell.KeyRune, " ")
		waitUntil(t, "play", func() bool { return person.lastWorld().Tick > countdown })

		me := func() Player { world := person.lastWorld(); return *world.standingPlayer(person.session.Me()) }
		start := me().At
		pressKey(screen, tcell.KeyLeft, "")
		pressKey(screen, tcell.KeyRune, " ")
		waitUntil(t, "a step and a throw", func() bool { return me().At.X == start.X-1 && me().Flying })

		expectAgreement(t, players, 1)
		for _, line := range person.lines {
			if strings.ContainsFunc(line, func(r rune) bool { return !unicode.IsGraphic(r) }) {
				t.Errorf("printed %q", line)
			}
		}
	})
}
