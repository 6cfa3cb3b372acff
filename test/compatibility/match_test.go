//go:build linux

package compatibility

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

// startGame starts the program in testdata/game, which hosts unless flags has -code.
func (v version) startGame(t *testing.T, url string, flags ...string) *process {
	t.Helper()
	return v.startProcess(t, "game", append([]string{"-server", url}, flags...)...)
}

// waitForCode waits until a game has entered its session, and returns the code.
func (p *process) waitForCode() string {
	p.t.Helper()
	return p.waitForOutput(`^entered code=(\S+) `)
}

// A player is a game process in a match.
type player struct {
	*process
	name, team  string
	reportCount int
}

// sequences has the sequence numbers of messages in order of arrival, by stream.
// A stream's name is PHASE/SENDER/ROUTE/KIND.
type sequences map[string][]int

// A report is a game's response to the command "report".
type report struct {
	// Sent is the number of messages sent, by stream.
	Sent map[string]int
	// State is the replicated state, which only the host has.
	State    sequences
	Standbys []string
}

func (p *player) requestReport() (r report) {
	p.t.Helper()
	p.reportCount++
	prefix := fmt.Sprint("report ", p.reportCount)
	p.writeLine(prefix)
	if err := json.Unmarshal([]byte(p.waitForOutput(prefix+` (.*)\n`)), &r); err != nil {
		p.t.Fatal(err)
	}
	return r
}

// readHostName returns the name in the game's latest HostChanged.
func (p *player) readHostName() string {
	_, latest, _ := strings.CutLast(p.readOutput(), "\nhost ")
	name, _, _ := strings.Cut(latest, "\n")
	return name
}

// readMessages returns the messages that the game has printed.
func (p *player) readMessages() sequences {
	received := sequences{}
	for line := range strings.Lines(p.readOutput()) {
		if fields := strings.Fields(line); len(fields) == 3 && fields[0] == "message" && strings.HasSuffix(line, "\n") {
			received[fields[1]] = append(received[fields[1]], must(strconv.Atoi(fields[2])))
		}
	}
	return received
}

// A match is one session of game processes, and the messages that each must receive.
type match struct {
	t         *testing.T
	url, code string
	// flags are given to every player.
	flags   []string
	players []*player
	host    *player
	// expected is the number of messages sent, by recipient and stream. The
	// recipient nil is the replicated state.
	expected map[*player]map[string]int
}

func newMatch(t *testing.T, url string, flags ...string) *match {
	return &match{t: t, url: url, flags: flags, expected: map[*player]map[string]int{nil: {}}}
}

// addPlayer starts a player of version v, who hosts if it is the first, and
// waits until every player has seen every other on its team. The player with the
// highest score is the preferred host.
func (m *match) addPlayer(v version, team string, score int) *player {
	m.t.Helper()
	p := &player{name: fmt.Sprint(v, len(m.expected)), team: team}
	p.process = v.startGame(m.t, m.url, append([]string{"-code", m.code, "-player", p.name, "-score", strconv.Itoa(score)}, m.flags...)...)
	m.code = p.waitForCode()
	m.players = append(m.players, p)
	m.expected[p] = map[string]int{}
	if m.host == nil {
		m.host = p
	}
	if team != "" {
		p.writeLine("team " + team)
	}
	for _, member := range m.players {
		m.waitForAll("member " + member.name + " team=" + member.team)
	}
	return p
}

// removePlayer stops expecting anything of p.
func (m *match) removePlayer(p *player) {
	m.players = slices.DeleteFunc(m.players, func(other *player) bool { return other == p })
}

// waitForAll waits until every player has printed text.
func (m *match) waitForAll(text string) {
	m.t.Helper()
	for _, p := range m.players {
		p.waitForOutput(regexp.QuoteMeta(text))
	}
}

// waitForHost waits until the latest HostChanged of every player names host.
func (m *match) waitForHost(host *player) {
	m.t.Helper()
	m.host = host
	waitUntil(m.t, pollInterval, func() error {
		for _, p := range m.players {
			if name := p.readHostName(); name != host.name {
				return fmt.Errorf("the host of %s is %s; expected %s", p.name, name, host.name)
			}
		}
		return nil
	})
}

// waitForSuccessor waits until every player has the same one of them as its host, and returns that player.
func (m *match) waitForSuccessor() *player {
	m.t.Helper()
	index := -1
	waitUntil(m.t, pollInterval, func() error {
		name := m.players[0].readHostName()
		index = slices.IndexFunc(m.players, func(p *player) bool { return p.name == name })
		if index < 0 {
			return fmt.Errorf("the host is still %s", name)
		}
		return nil
	})
	m.waitForHost(m.players[index])
	return m.host
}

// waitForStandby waits until standby is the first in line to host.
func (m *match) waitForStandby(standby *player) {
	m.t.Helper()
	waitUntil(m.t, pollInterval, func() error {
		if standbys := m.host.requestReport().Standbys; slices.Index(standbys, standby.name) != 0 {
			return fmt.Errorf("the standbys are %v; expected %s first", standbys, standby.name)
		}
		return nil
	})
}

// exchangeMessages has every player send on every route and kind of channel,
// and waits for delivery. It repeats the burst while an unreliable stream has
// delivered nothing, since a loaded machine drops such messages.
func (m *match) exchangeMessages(phase string) {
	m.t.Helper()
	var nextBurst time.Time
	waitUntil(m.t, 100*time.Millisecond, func() error {
		if time.Now().After(nextBurst) {
			for _, p := range m.players {
				p.writeLine("burst " + phase)
			}
			m.recordSent(phase, m.players)
			nextBurst = time.Now().Add(2 * time.Second)
		}
		return m.checkDelivery()
	})
}

// sendDuring has senders send reliable messages to the host and to all from
// before action until after it, and then waits for their delivery.
func (m *match) sendDuring(phase string, senders []*player, action func()) {
	m.t.Helper()
	for _, p := range senders {
		p.writeLine("background " + phase)
	}
	for _, p := range senders {
		m.host.waitForOutput("message " + phase + "/" + p.name + "/all/")
	}
	action()
	for _, p := range senders {
		p.writeLine("background")
	}
	m.recordSent(phase, senders)
	waitUntil(m.t, 100*time.Millisecond, m.checkDelivery)
}

// recordSent adds what senders have sent in phase to m.expected.
func (m *match) recordSent(phase string, senders []*player) {
	m.t.Helper()
	for _, sender := range senders {
		for stream, count := range sender.requestReport().Sent {
			parts := strings.Split(stream, "/")
			route := parts[2]
			switch {
			case parts[0] != phase:
			case route == "host" && isReliable(stream):
				m.expected[nil][stream] = count
			case route == "host":
				m.expected[m.host][stream] = count
			default:
				for _, p := range m.players {
					if p != sender && (route == "all" || route == "team:"+p.team || route == "member:"+p.name) {
						m.expected[p][stream] = count
					}
				}
			}
		}
	}
}

// checkDelivery compares the replicated state, and what each player has received,
// with m.expected. It covers all phases, so a late duplicate is found too.
func (m *match) checkDelivery() error {
	m.t.Helper()
	errs := []error{compareStreams("the state", m.host.requestReport().State, m.expected[nil])}
	for _, p := range m.players {
		if p.hasExited() {
			m.t.Fatalf("%s ended with %v", p.name, p.command.ProcessState)
		}
		errs = append(errs, compareStreams(p.name, p.readMessages(), m.expected[p]))
	}
	return errors.Join(errs...)
}

func isReliable(stream string) bool {
	return strings.HasSuffix(stream, "/reliable") || strings.HasSuffix(stream, "/unordered")
}

// compareStreams returns an error unless received has exactly the streams in
// sentCounts, each with the guarantees of its kind of channel.
func compareStreams(recipient string, received sequences, sentCounts map[string]int) error {
	for stream := range received {
		if sentCounts[stream] == 0 {
			return fmt.Errorf("%s has messages of %s, which was not sent to it", recipient, stream)
		}
	}
	for _, stream := range slices.Sorted(maps.Keys(sentCounts)) {
		numbers := received[stream]
		distinct := slices.Compact(slices.Sorted(slices.Values(numbers)))
		isOrdered := strings.HasSuffix(stream, "/reliable") || strings.HasSuffix(stream, "/sequenced")
		isMissing := len(numbers) == 0 || isReliable(stream) && len(numbers) != sentCounts[stream]
		if isMissing || len(distinct) != len(numbers) || isOrdered && !slices.IsSorted(numbers) {
			return fmt.Errorf("%s has messages %v of %s, of which %d were sent", recipient, numbers, stream, sentCounts[stream])
		}
	}
	return nil
}
