//go:build linux

package compatibility

import (
	"encoding/json"
	"fmt"
	"testing"
	"time"
)

// maxPlannedDuration bounds Start, HandOver and Close. They take milliseconds,
// unless a player waits for a message that its peer's version never sends.
const maxPlannedDuration = 2500 * time.Millisecond

// requirePrompt fails t if action takes longer than maxPlannedDuration.
func requirePrompt(t *testing.T, name string, action func()) {
	t.Helper()
	start := time.Now()
	action()
	elapsed := time.Since(start)
	t.Logf("%s took %v", name, elapsed)
	if elapsed > maxPlannedDuration {
		t.Errorf("%s took longer than %v", name, maxPlannedDuration)
	}
}

func TestSessionWorksBetweenVersions(t *testing.T) {
	requireBuilds(t)
	for _, serverVersion := range []version{current, released} {
		for _, pair := range versionPairs {
			for _, mesh := range []bool{false, true} {
				t.Run(fmt.Sprintf("server=%s,creator=%s,mesh=%t", serverVersion, pair[0], mesh), func(t *testing.T) {
					t.Parallel()
					m := newMatch(t, serverVersion.startServer(t).url, fmt.Sprint("-mesh=", mesh))
					playMatch(t, m, pair[0], pair[1])
				})
			}
		}
	}
}

// playMatch takes players of versions a and b through every change of host. Each
// change is between versions. A game exits if it gets MessagesLost.
func playMatch(t *testing.T, m *match, a, b version) {
	a1, b1 := m.addPlayer(a, "red", 50), m.addPlayer(b, "red", 40)
	a2, b2 := m.addPlayer(a, "blue", 30), m.addPlayer(b, "blue", 20)
	m.exchangeMessages("lobby")

	m.sendDuring("start", []*player{b1, a2, b2}, func() {
		requirePrompt(t, "Start", func() {
			a1.writeLine("start")
			m.waitForAll("started round=1 players=4")
		})
	})
	a1.writeLine("lobby")
	m.waitForAll("\nlobby\n")

	b1.writeLine("score 60")
	m.waitForAll("member " + b1.name + " team=red score=60")
	m.waitForStandby(b1)
	m.sendDuring("start-with-handover", []*player{a2, b2}, func() {
		requirePrompt(t, "Start with a handover", func() {
			a1.writeLine("start")
			m.waitForAll("started round=2 players=4")
		})
		m.waitForHost(b1)
	})

	a3, b3 := addLateJoiner(m, a), addLateJoiner(m, b)
	m.exchangeMessages("late-join")

	m.sendDuring("handover", []*player{a2, b2, a3, b3}, func() {
		requirePrompt(t, "HandOver", func() {
			b1.writeLine("handover " + a1.name)
			m.waitForHost(a1)
		})
	})

	m.waitForStandby(b1)
	m.sendDuring("leave", []*player{a2, b2, a3, b3}, func() {
		requirePrompt(t, "the host's Close", func() {
			closePlayer(m, a1)
			// A released host leaves the session to whichever standby acknowledges its snapshot first.
			if successor := m.waitForSuccessor(); successor != b1 && a == released {
				successor.writeLine("handover " + b1.name)
			}
			m.waitForHost(b1)
		})
	})

	for _, p := range []*player{a3, b3} {
		requirePrompt(t, "a member's Close", func() { closePlayer(m, p) })
	}
	a4 := addLateJoiner(m, a)

	// No Close follows the kill: the released Close waits for the dead host's acknowledgement.
	m.waitForStandby(a2)
	m.sendDuring("kill", []*player{b2, a4}, func() {
		b1.kill()
		m.removePlayer(b1)
		m.waitForHost(a2)
	})
	m.exchangeMessages("after-kill")
}

// addLateJoiner adds a player of version v, and requires that it gets the host's whole state.
func addLateJoiner(m *match, v version) *player {
	m.t.Helper()
	p := m.addPlayer(v, "", 0)
	var snapshot sequences
	if err := json.Unmarshal([]byte(p.waitForOutput(`^snapshot (.*)\n`)), &snapshot); err != nil {
		m.t.Fatal(err)
	}
	if err := compareStreams("the snapshot of "+p.name, snapshot, m.expected[nil]); err != nil {
		m.t.Fatal(err)
	}
	return p
}

// closePlayer has p close its session, and waits until the others have seen it leave.
func closePlayer(m *match, p *player) {
	m.t.Helper()
	p.writeLine("close")
	p.waitForExit(0)
	m.removePlayer(p)
	m.waitForAll("left " + p.name + " voluntarily=true")
}

// requirePassword requires that players of both versions are admitted with
// password, and refused with wrongPassword or none.
func requirePassword(m *match, password, wrongPassword string) {
	m.t.Helper()
	for _, v := range []version{released, current} {
		for _, attempt := range []string{wrongPassword, ""} {
			v.startGame(m.t, m.url, "-code", m.code, "-password", attempt).waitForOutput(`^error ErrWrongPassword`)
		}
		m.flags = []string{"-password", password}
		addLateJoiner(m, v)
	}
}

// playRound plays a round to its end, and returns its signed result.
func playRound(m *match, round int) string {
	m.t.Helper()
	started := fmt.Sprintf("started round=%d ", round)
	m.host.writeLine("start")
	m.waitForAll(started)
	for _, p := range m.players {
		p.writeLine("outcome red-wins")
	}
	signed := m.host.waitForOutput(`(?s)` + started + `.*?^decided (\w+)\n`)
	m.host.writeLine("lobby")
	m.host.waitForOutput(`(?s)` + started + `.*^lobby\n`)
	return signed
}

func TestSessionSurvivesServerUpgrade(t *testing.T) {
	requireBuilds(t)
	for _, pair := range [][2]version{{released, released}, {released, current}, {current, released}} {
		t.Run(fmt.Sprintf("host=%s,member=%s", pair[0], pair[1]), func(t *testing.T) {
			t.Parallel()
			s := released.startServer(t)
			m := newMatch(t, s.url, "-password", "sesame")
			host := m.addPlayer(pair[0], "red", 50)
			m.addPlayer(pair[1], "blue", 40)
			m.exchangeMessages("before")
			releasedResult := playRound(m, 1)
			_, tunnelCode := pair[0].hostTunnel(t, s.url, "--password", "sesame")

			s.restartAs(current)
			host.writeLine("map dust")
			m.waitForAll("settings map=dust")
			currentResult := playRound(m, 2)
			current.startGame(t, s.url, "-verify", releasedResult).waitForOutput(`^verified outcome=red-wins players=2$`)
			released.startGame(t, s.url, "-verify", currentResult).waitForOutput(`^verified outcome=red-wins players=2$`)
			requirePassword(m, "sesame", "guess")
			m.exchangeMessages("after")
			requireEchoes(pair[1].joinTunnel(t, tunnelCode, "--server", s.url, "--password", "sesame"))

			// Members of both versions restore the session from the current server's tickets too.
			host.writeLine("password changed")
			host.writeLine("map inferno")
			m.waitForAll("settings map=inferno")
			s.restartAs(current)
			host.writeLine("map mirage")
			m.waitForAll("settings map=mirage")
			requirePassword(m, "changed", "sesame")
		})
	}
}

// The game exits if a call fails or is rejected.
func TestPermissionsWorkBetweenVersions(t *testing.T) {
	requireBuilds(t)
	for _, versions := range [][3]version{{current, current, released}, {current, released, current}, {released, current, current}} {
		server, creatorVersion, guestVersion := versions[0], versions[1], versions[2]
		t.Run(fmt.Sprintf("server=%s,creator=%s,guest=%s", server, creatorVersion, guestVersion), func(t *testing.T) {
			t.Parallel()
			m := newMatch(t, server.startServer(t).url)
			creator, guest := m.addPlayer(creatorVersion, "red", 50), m.addPlayer(guestVersion, "blue", 40)
			m.waitForStandby(guest)
			creator.writeLine("handover " + guest.name)
			m.waitForHost(guest)
			setPassword := func(p *player, marker string) {
				p.writeLine("password " + marker)
				p.writeLine("map " + marker)
				m.waitForAll("settings map=" + marker)
			}
			if server == current && creatorVersion == current {
				setPassword(creator, "by-owner")
				closePlayer(m, creator)
			}
			setPassword(guest, "by-host")
		})
	}
}
