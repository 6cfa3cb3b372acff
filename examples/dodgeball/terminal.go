//go:build !js

package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/gdamore/tcell/v3"
	"github.com/gdamore/tcell/v3/color"

	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

// The layout fits 80 by 24. A square is two columns wide, to look square.
const (
	screenWidth = 2*fieldWidth + 2
	fieldRow    = 2
	rosterRow   = fieldRow + fieldHeight + 1
	newsRow     = rosterRow + maxPlayers
	helpRow     = newsRow + 1
)

var (
	normal = tcell.StyleDefault
	faint  = normal.Dim(true)
	colors = map[Team]tcell.Style{red: normal.Foreground(color.Red), blue: normal.Foreground(color.DodgerBlue)}

	sides  = map[string]Team{"r": red, "b": blue}
	moves  = map[string]Move{"w": up, "s": down, "a": left, "d": right, " ": throw}
	arrows = map[tcell.Key]string{tcell.KeyUp: "w", tcell.KeyDown: "s", tcell.KeyLeft: "a", tcell.KeyRight: "d"}
)

// A terminal shows the game and reads the keys.
type terminal struct {
	screen tcell.Screen
	quit   func()
	news   string
}

func (t *terminal) showNews(line string) { t.news = line }

func (t *terminal) playTick(g *game) {
	for events := t.screen.EventQ(); len(events) > 0; {
		if key, ok := (<-events).(*tcell.EventKey); ok {
			t.handleKey(g, key)
		}
	}
	t.screen.Clear()
	t.screen.PutStrStyled(0, 0, "DODGEBALL  "+g.session.Code(), normal.Bold(true))
	if g.playing {
		t.drawRound(&g.World, g.session.Me())
		t.screen.PutStrStyled(0, helpRow, "arrows or WASD: walk   space: throw   Q: quit", faint)
	} else {
		t.drawLobby(g.session.Members())
		t.screen.PutStrStyled(0, helpRow, "R: red   B: blue   space: ready   Q: quit", faint)
	}
	t.drawRoster(g)
	t.screen.PutStr(0, newsRow, t.news)
	t.screen.Show()
}

func (t *terminal) handleKey(g *game, key *tcell.EventKey) {
	letter := arrows[key.Key()]
	if key.Key() == tcell.KeyRune {
		letter = strings.ToLower(key.Str())
	}
	switch me, _ := g.session.Member(g.session.Me()); {
	case letter == "q" || key.Key() == tcell.KeyEscape || key.Key() == tcell.KeyCtrlC:
		t.quit()
	case g.playing && moves[letter] != stay:
		g.sendMove(moves[letter])
	case g.playing:
	case sides[letter] != nobody:
		t.news = ""
		g.reportError(g.session.SetTeam(sides[letter].String()))
	case letter == " " || key.Key() == tcell.KeyEnter:
		if me.Team == "" {
			t.showNews("pick a side first, with R or B")
			return
		}
		g.reportError(g.session.SetReady(!me.Ready))
	}
}

func (t *terminal) drawBorder() {
	line := strings.Repeat("─", screenWidth-2)
	t.screen.PutStr(0, fieldRow-1, "┌"+line+"┐")
	for y := range fieldHeight {
		t.screen.PutStr(0, fieldRow+y, "│")
		t.screen.PutStr(screenWidth-1, fieldRow+y, "│")
	}
	t.screen.PutStr(0, fieldRow+fieldHeight, "└"+line+"┘")
}

// drawCentred writes a line of ASCII across the field.
func (t *terminal) drawCentred(row int, text string, style tcell.Style) {
	t.screen.PutStrStyled((screenWidth-len(text))/2, fieldRow+row, text, style)
}

func (t *terminal) drawLobby(members []session.Member) {
	t.drawBorder()
	t.drawCentred(2, "A round begins with two ready players a side.", normal)
	for i, team := range []Team{red, blue} {
		ready := 0
		for _, m := range members {
			if teamNamed(m.Team) == team && m.Ready && !m.Away {
				ready++
			}
		}
		t.drawCentred(5+i, fmt.Sprintf("%4s: %d ready", team, ready), colors[team].Bold(true))
	}
}

func (t *terminal) drawRound(w *World, me session.MemberID) {
	t.drawBorder()
	put := func(at Point, text string, style tcell.Style) {
		t.screen.PutStrStyled(1+2*int(at.X), fieldRow+int(at.Y), text, style)
	}
	top, bottom := w.activeRows()
	for y := range int8(fieldHeight) {
		if y < top || y > bottom {
			put(Point{0, y}, strings.Repeat("░", 2*fieldWidth), faint)
		} else {
			t.screen.PutStrStyled(screenWidth/2-1, fieldRow+int(y), "▕▏", faint)
		}
	}
	// Our own player goes last, to stay in sight on a shared square.
	players := w.Players[:]
	if mine := w.standingPlayer(me); mine != nil {
		players = append(slices.Clone(players), *mine)
	}
	for _, p := range players {
		if p.Flying {
			put(p.Ball, "●", colors[p.Team])
		}
		if p.Standing {
			put(p.At, playerSprite(p, playerLabel(w, p.ID, me)), colors[p.Team].Reverse(true).Bold(p.ID == me))
		}
	}
	switch {
	case w.Winner != nobody:
		t.drawCentred(fieldHeight/2, fmt.Sprintf("  %s WINS  ", strings.ToUpper(w.Winner.String())), colors[w.Winner].Reverse(true))
	case w.Tick < countdown:
		t.drawCentred(fieldHeight/2, fmt.Sprintf("  round %d in %d  ", w.Round, w.secondsUntilPlay()), normal.Reverse(true))
	}
}

// playerSprite draws a player, facing the other side with its ball in hand if it has one.
func playerSprite(p Player, body string) string {
	hand := " "
	if p.hasBall() {
		hand = "●"
	}
	if p.Team == blue {
		return hand + body
	}
	return body + hand
}

// playerLabel tells a round's players apart, on the field and in the roster. It goes
// by their indexes in the round, since a member's ID may be any number.
func playerLabel(w *World, id, me session.MemberID) string {
	if id == me {
		return "@"
	}
	if index := slices.IndexFunc(w.Players[:], func(p Player) bool { return p.ID == id }); index >= 0 {
		return fmt.Sprint(index + 1)
	}
	return " "
}

func (t *terminal) drawRoster(g *game) {
	members := g.session.Members()
	slices.SortStableFunc(members, func(a, b session.Member) int { return cmp.Compare(b.Team, a.Team) })
	for i, m := range members {
		// The name is last because terminals differ on the width of some letters.
		line := fmt.Sprintf(" %s  %-4s  %-8s  %-18s  %s", playerLabel(&g.World, m.ID, g.session.Me()), sanitizeText(m.Team), memberStatus(g, m), describeConnection(g, m.ID), nameOf(m))
		t.screen.PutStrStyled(0, rosterRow+i, line, colors[teamNamed(m.Team)])
	}
}

func describeConnection(g *game, id session.MemberID) string {
	if id == g.session.Host() {
		return "HOST"
	}
	if l := g.findLink(id); l.Path != punch.NoPath {
		return fmt.Sprintf("%-10s %4d ms", l.Path, l.Ping.Milliseconds())
	}
	return "no path"
}
