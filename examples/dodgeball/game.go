package main

import (
	"context"
	"encoding/binary"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

// resultDisplayTicks is the ticks that a finished round stays on show.
const resultDisplayTicks = 3 * second

// The player properties. Each is "true" or not.
const (
	botProperty = "bot"
	// hiddenProperty marks a player whose browser tab is hidden.
	hiddenProperty = "hidden"
)

// sessionOptions describes a player, and the session that it creates if none has room.
func sessionOptions(name string, isBot bool) session.Options {
	return session.Options{
		Game:             "dodgeball",
		Version:          "1",
		PlayerName:       name,
		PlayerProperties: map[string]string{botProperty: strconv.FormatBool(isBot)},

		Name:              "dodgeball",
		Public:            true,
		MaxPlayers:        maxPlayers,
		Teams:             []session.Team{{Name: red.String(), Size: teamSize}, {Name: blue.String(), Size: teamSize}},
		StartReadyPerTeam: minTeamSize,
		LateJoins:         true, // to watch, and play the next round
		SeatHold:          5 * time.Second,
	}
}

// trimPageURL returns the code of the first invite link in text: the page's URL, with the code as its
// fragment. It returns text unchanged if there is none, since session.Join parses codes and the SDK's invites.
func trimPageURL(text string) string {
	for word := range strings.FieldsSeq(text) {
		if page, code, ok := strings.Cut(word, "#"); ok && strings.Contains(strings.ToLower(page), "http") {
			return strings.TrimFunc(code, func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) })
		}
	}
	return text
}

// An input goes reliably to the host, so a migration neither loses nor repeats it.
type input struct {
	Round uint32
	Move  Move
}

// A frame goes from the host to everyone at each tick. Each is whole, so a lost
// one need not be sent again.
type frame struct {
	World World
	Links [maxPlayers]link
}

// A link is a member's connection to the host, who alone knows them all.
type link struct {
	ID   session.MemberID
	Path punch.Path
	Ping time.Duration
}

// A game is one member's part in a session. Every member runs the same code,
// since any may become the host. It belongs to the goroutine that calls runLoop.
//
// It drops the errors of sends and requests: each means that the session has
// ended, which is also an event, or that the next tick will try again.
type game struct {
	session *session.Session
	// announce tells the player of something, in one line of plain text.
	announce func(line string)
	// rounds is how many results to stay for, or zero for all.
	rounds uint

	frame
	playing bool
	// announced and reported are the latest rounds whose start and end we have seen.
	announced, reported uint32
	decided             uint
	// ticksSinceWin counts the ticks that we have hosted since a win.
	ticksSinceWin int
	// isStartRequested is true once we have called Start in this lobby phase and epoch.
	isStartRequested bool
}

// runLoop plays until ctx ends, the session does or the rounds are over. It calls
// each of the players, such as a terminal or a bot, once a tick.
func (g *game) runLoop(ctx context.Context, players ...func(*game)) error {
	ticks := time.NewTicker(time.Second / second)
	defer ticks.Stop()
	for {
		for event := g.session.Poll(); event != nil; event = g.session.Poll() {
			if ended, ok := event.(session.Ended); ok {
				return ended.Err
			}
			g.handleEvent(event)
		}
		if g.rounds > 0 && g.decided >= g.rounds {
			return nil
		}
		select {
		case <-ctx.Done():
			return nil
		case <-g.session.Readable():
		case <-ticks.C:
			if g.session.IsHost() {
				g.hostTick()
			}
			g.trackRound()
			for _, play := range players {
				play(g)
			}
		}
	}
}

func (g *game) handleEvent(event session.Event) {
	switch e := event.(type) {
	case session.Joined:
		g.announcef("joined session %s", g.session.Code())
	case session.MemberJoined:
		g.announcef("%s is here", nameOf(e.Member))
	case session.MemberLeft:
		g.announcef("%s has gone", nameOf(e.Member))
	case session.HostChanged:
		// This is all that migration asks of the game. Only the new host is given a state.
		if saved, ok := decodeValue[World](e.State); ok && saved.Round >= g.World.Round {
			g.World = saved
		}
		g.isStartRequested = false
		host, _ := g.session.Member(e.Host)
		host.ID = e.Host // it may have left since
		g.announcef("%s hosts", nameOf(host))
	case session.Started:
		g.playing, g.ticksSinceWin = true, 0
		if g.World.Round < uint32(e.Round) {
			g.World = newWorld(e.Round, e.Roster)
		}
	case session.Message:
		g.handleMessage(e)
	case session.Decided:
		g.decided++
		if e.Result.Disputed {
			g.announcef("round %d is disputed", e.Result.Round)
		} else {
			g.announcef("round %d: %s wins", e.Result.Round, e.Result.Outcome)
		}
	case session.BackInLobby:
		g.playing, g.isStartRequested = false, false
	case session.Reconnecting:
		g.announcef("reconnecting")
	case session.Reconnected:
		g.announcef("reconnected")
	case session.Rejected:
		g.reportError(e.Err)
	}
}

func (g *game) handleMessage(m session.Message) {
	switch {
	case m.ToHost:
		if in, ok := decodeValue[input](m.Data); ok && in.Round == g.World.Round {
			g.World.queueMove(m.From, in.Move)
		}
	case m.FromHost:
		if latest, ok := decodeValue[frame](m.Data); ok && latest.World.Round >= g.World.Round {
			g.frame = latest
		}
	}
}

// sendMove asks the host for a move, also when we are the host.
func (g *game) sendMove(move Move) {
	_ = g.session.SendToHost(encodeValue(input{g.World.Round, move}), punch.Reliable)
}

// hostTick runs the rules for a tick, and tells everyone.
func (g *game) hostTick() {
	if g.playing {
		for _, p := range g.World.Players {
			if _, seated := g.session.Member(p.ID); !seated {
				g.World.knockOut(p.ID)
			}
		}
		g.World.advanceTick()
		_ = g.session.PublishState(encodeValue(g.World))
		if g.World.Winner != nobody {
			g.ticksSinceWin++
			if g.ticksSinceWin%resultDisplayTicks == 0 {
				_ = g.session.BackToLobby()
			}
		}
	}
	g.Links = [maxPlayers]link{}
	members := g.session.Members()
	if !g.playing && !g.isStartRequested && canStartWithAll(members) {
		g.isStartRequested = g.session.Start() == nil
	}
	for i, member := range members[:min(len(members), maxPlayers)] {
		stats, _ := g.session.Stats(member.ID)
		g.Links[i] = link{member.ID, stats.Path, stats.RTT}
	}
	_ = g.session.SendToAll(encodeValue(g.frame), punch.Sequenced)
}

// canStartWithAll reports whether the teams are even and only bots have yet to get ready, with at least one
// person present. The session's own start rule would omit all but the first bots to get ready.
func canStartWithAll(members []session.Member) bool {
	sizes, hasPerson := countTeamSizes(members), false
	for _, m := range members {
		isPerson := m.Properties[botProperty] != "true"
		if m.Away || m.Team == "" || isPerson && !m.Ready {
			return false
		}
		hasPerson = hasPerson || isPerson
	}
	return hasPerson && min(sizes[red], sizes[blue]) >= max(minTeamSize, sizes[red]-1, sizes[blue]-1)
}

// trackRound acts on the start and the end of play, as every member sees them.
func (g *game) trackRound() {
	w := &g.World
	if g.playing && w.inPlay() && g.announced < w.Round {
		g.announced = w.Round
		g.announcef("round %d is on", w.Round)
	}
	if g.playing && w.Winner != nobody && g.reported < w.Round {
		g.reported = w.Round
		if w.hasPlayer(g.session.Me()) {
			g.reportError(g.session.ReportOutcome(w.Winner.String()))
		}
	}
}

func (g *game) announcef(format string, args ...any) {
	g.announce(sanitizeText(fmt.Sprintf(format, args...)))
}

func (g *game) reportError(err error) {
	if err != nil {
		g.announcef("%v", err)
	}
}

// findLink returns the link of the member id in the latest frame, or the zero link if it has none.
func (g *game) findLink(id session.MemberID) link {
	for _, l := range g.Links {
		if l.ID == id {
			return l
		}
	}
	return link{}
}

func memberStatus(g *game, m session.Member) string {
	switch {
	case m.Away:
		return "away"
	case !g.playing && m.Ready:
		return "ready"
	case !g.playing:
		return "waiting"
	case g.World.standingPlayer(m.ID) != nil:
		return "standing"
	case g.World.hasPlayer(m.ID):
		return "out"
	}
	return "watching"
}

func countTeamSizes(members []session.Member) map[Team]int {
	sizes := map[Team]int{}
	for _, m := range members {
		sizes[teamNamed(m.Team)]++
	}
	return sizes
}

func nameOf(m session.Member) string {
	if name := strings.TrimSpace(sanitizeText(m.Name)); name != "" {
		return name
	}
	return fmt.Sprint("player ", m.ID)
}

// sanitizeText removes from text the characters that could control the terminal or start a line.
func sanitizeText(text string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case unicode.IsGraphic(r):
			return r
		case unicode.Is(unicode.Cf, r): // joiners, and overrides of direction
			return -1
		}
		return unicode.ReplacementChar
	}, text)
}

func encodeValue[T input | frame | World](value T) []byte {
	data, err := binary.Append(nil, binary.LittleEndian, value)
	if err != nil {
		panic(err) // a field without a fixed size has been added
	}
	return data
}

func decodeValue[T input | frame | World](data []byte) (value T, ok bool) {
	_, err := binary.Decode(data, binary.LittleEndian, &value)
	return value, err == nil
}
