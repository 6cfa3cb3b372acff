package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

const (
	tickInterval = 50 * time.Millisecond
	// snapshotPadding makes a snapshot span many packets.
	snapshotPadding = 20_000
)

var (
	channels = map[string]punch.Channel{
		"reliable":   punch.Reliable,
		"unordered":  punch.ReliableUnordered.Numbered(1),
		"unreliable": punch.Unreliable,
		"sequenced":  punch.Sequenced.Numbered(2),
	}
	// messagePaddings give one message that fits a packet and one that does not.
	messagePaddings = []int{0, 3000}
)

// A player is the game's state. One goroutine owns it.
//
// A stream is the messages that share a name of the form PHASE/SENDER/ROUTE/KIND.
// A message is that name, a sequence number that counts from 1, and padding.
type player struct {
	session *session.Session
	// names keeps the name of every member, including those who have left.
	names map[session.MemberID]string
	// sentCounts is the number of messages sent, by stream.
	sentCounts map[string]int
	// backgroundPhase, unless empty, is the phase in which each tick sends messages.
	backgroundPhase string

	isHost bool
	// state is the replicated state: the sequence numbers of the reliable
	// messages that the hosts have read from SendToHost, by stream.
	state map[string][]int
	dirty bool
}

func newPlayer(s *session.Session) *player {
	return &player{session: s, names: map[session.MemberID]string{}, sentCounts: map[string]int{}}
}

// run handles events and commands until the command "close".
func (p *player) run(commands <-chan string) {
	me, _ := p.session.Member(p.session.Me())
	fmt.Printf("entered code=%s key=%s\n", p.session.Code(), me.Key)
	ticks := time.Tick(tickInterval)
	for {
		for event := p.session.Poll(); event != nil; event = p.session.Poll() {
			p.handleEvent(event)
		}
		select {
		case <-p.session.Readable():
		case <-ticks:
			p.publishState()
			p.sendBackgroundMessages()
		case line := <-commands:
			if line == "close" {
				p.publishState()
				exitOnError(p.session.Close())
				return
			}
			command, argument, _ := strings.Cut(line, " ")
			exitOnError(p.runCommand(command, argument))
		}
	}
}

func (p *player) handleEvent(event session.Event) {
	switch e := event.(type) {
	case session.Message:
		p.handleMessage(e)
	case session.MemberJoined:
		p.names[e.Member.ID] = e.Member.Name
		printMember(e.Member)
	case session.MemberChanged:
		printMember(e.Member)
	case session.MemberLeft:
		fmt.Printf("left %s voluntarily=%t\n", e.Member.Name, errors.Is(e.Err, session.ErrLeft))
	case session.HostChanged:
		p.isHost = e.Host == p.session.Me()
		p.state = decodeState(e.State)
		p.dirty = true
		fmt.Printf("host %s\n", p.names[e.Host])
	case session.Snapshot:
		fmt.Printf("snapshot %s\n", must(json.Marshal(decodeState(e.State))))
	case session.SettingsChanged:
		fmt.Printf("settings map=%s\n", p.session.Info().Properties["map"])
	case session.Started:
		fmt.Printf("started round=%d players=%d\n", e.Round, len(e.Roster))
	case session.BackInLobby:
		fmt.Println("lobby")
	case session.Decided:
		fmt.Printf("decided %x\n", e.Result.Signed)
	case session.MessagesLost:
		exitOnError(fmt.Errorf("MessagesLost from %s", p.names[e.From]))
	case session.Rejected:
		exitOnError(fmt.Errorf("Rejected: %w", e.Err))
	case session.Ended:
		exitOnError(fmt.Errorf("Ended: %w", e.Err))
	}
}

func printMember(member session.Member) {
	fmt.Printf("member %s team=%s score=%d\n", member.Name, member.Team, member.Score)
}

// handleMessage checks a message against its stream name. It adds a reliable
// message for the host to the state, and prints any other.
func (p *player) handleMessage(message session.Message) {
	var stream string
	var sequence, padding int
	must(fmt.Sscan(string(message.Data), &stream, &sequence, &padding))
	parts := strings.Split(stream, "/")
	sender, route, kind := parts[1], parts[2], parts[3]
	isIntact := bytes.Equal(message.Data, encodeMessage(stream, sequence, padding))
	if !isIntact || sender != p.names[message.From] || message.ToHost != (route == "host") || message.Channel != channels[kind] {
		exitOnError(fmt.Errorf("message %d of %s has intact=%t From=%s ToHost=%t Channel=%v",
			sequence, stream, isIntact, p.names[message.From], message.ToHost, message.Channel))
	}
	if message.ToHost && message.Channel.IsReliable() {
		p.state[stream] = append(p.state[stream], sequence)
		p.dirty = true
		return
	}
	fmt.Printf("message %s %d\n", stream, sequence)
}

func (p *player) runCommand(command, argument string) error {
	s := p.session
	switch command {
	case "burst":
		p.sendBurst(argument)
	case "background":
		p.backgroundPhase = argument
	case "report":
		p.publishState()
		var standbys []string
		for _, id := range s.Info().Heirs {
			standbys = append(standbys, p.names[id])
		}
		report := map[string]any{"Sent": p.sentCounts, "State": p.state, "Standbys": standbys}
		fmt.Printf("report %s %s\n", argument, must(json.Marshal(report)))
	case "team":
		return s.SetTeam(argument)
	case "score":
		return s.SetScore(must(strconv.ParseInt(argument, 10, 64)))
	case "map":
		return s.SetProperty("map", argument)
	case "password":
		return s.SetPassword(argument)
	case "start":
		return s.Start()
	case "lobby":
		return s.BackToLobby()
	case "outcome":
		return s.ReportOutcome(argument)
	case "handover":
		members := s.Members()
		index := slices.IndexFunc(members, func(m session.Member) bool { return m.Name == argument })
		return s.HandOver(members[index].ID)
	default:
		return fmt.Errorf("unknown command %q", command)
	}
	return nil
}

// sendBurst sends messages of each size on every route and kind of channel.
func (p *player) sendBurst(phase string) {
	s := p.session
	routes := map[string]sendFunc{"host": s.SendToHost, "all": s.SendToAll}
	for _, team := range s.Info().Teams {
		routes["team:"+team.Name] = func(data []byte, c punch.Channel) error { return s.SendToTeam(team.Name, data, c) }
	}
	for _, member := range s.Members() {
		if member.ID != s.Me() {
			routes["member:"+member.Name] = func(data []byte, c punch.Channel) error { return s.SendTo(member.ID, data, c) }
		}
	}
	for route, send := range routes {
		for kind := range channels {
			for _, padding := range messagePaddings {
				p.sendMessage(send, phase, route, kind, padding)
			}
		}
	}
}

func (p *player) sendBackgroundMessages() {
	if p.backgroundPhase != "" {
		p.sendMessage(p.session.SendToHost, p.backgroundPhase, "host", "reliable", 0)
		p.sendMessage(p.session.SendToAll, p.backgroundPhase, "all", "reliable", 0)
	}
}

type sendFunc func(data []byte, channel punch.Channel) error

func (p *player) sendMessage(send sendFunc, phase, route, kind string, padding int) {
	stream := strings.Join([]string{phase, p.names[p.session.Me()], route, kind}, "/")
	p.sentCounts[stream]++
	exitOnError(send(encodeMessage(stream, p.sentCounts[stream], padding), channels[kind]))
}

func encodeMessage(stream string, sequence, padding int) []byte {
	return fmt.Appendf(nil, "%s %d %d %s", stream, sequence, padding, strings.Repeat("x", padding))
}

// publishState publishes the state if this player is the host and the state has changed.
func (p *player) publishState() {
	if !p.isHost || !p.dirty {
		return
	}
	p.dirty = false
	snapshot := append(must(json.Marshal(p.state)), strings.Repeat(" ", snapshotPadding)...)
	// ErrNotHost means that a HostChanged event is waiting to be read.
	if err := p.session.PublishState(snapshot); !errors.Is(err, session.ErrNotHost) {
		exitOnError(err)
	}
}

func decodeState(snapshot []byte) map[string][]int {
	state := map[string][]int{}
	if snapshot != nil {
		exitOnError(json.Unmarshal(snapshot, &state))
	}
	return state
}
