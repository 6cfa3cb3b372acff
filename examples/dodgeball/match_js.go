package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"syscall/js"
	"time"

	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

// retryInterval is the time between two requests for a team, or for a handover.
const retryInterval = time.Second

// A matchView shows a session's lobby and rounds, and passes the player's input to the game.
type matchView struct {
	tab      *tabState
	field    *fieldView
	controls *controls
	// game is nil while the page shows the menu.
	game        *game
	isUnloading bool
	nextRetry   time.Time
}

func newMatchView(tab *tabState) *matchView {
	v := &matchView{tab: tab, field: newFieldView(), controls: newControls()}
	addGameListener := func(target js.Value, eventType string, handle func(*game)) {
		addListener(target, eventType, func(js.Value) {
			if v.game != nil {
				handle(v.game)
			}
		})
	}
	for _, team := range []Team{red, blue} {
		addGameListener(findElement("#join-"+team.String()).Value, "click", func(g *game) { g.reportError(g.session.SetTeam(team.String())) })
	}
	addGameListener(findElement("#ready").Value, "click", func(g *game) {
		me, _ := g.session.Member(g.session.Me())
		g.reportError(g.session.SetReady(!me.Ready))
	})
	addGameListener(findElement("#copy-invite").Value, "click", copyInviteLink)
	addGameListener(findElement("#leave").Value, "click", func(g *game) { g.session.Leave() })
	addGameListener(document, "visibilitychange", reportVisibility)
	addGameListener(window, "pagehide", func(g *game) {
		v.isUnloading = true
		g.session.LeaveNow()
	})
	addListener(window, "pageshow", func(js.Value) {
		if v.isUnloading { // restored from the back/forward cache
			location.Call("reload")
		}
	})
	return v
}

// playSession plays in s, and returns why s ended.
func (v *matchView) playSession(s *session.Session) error {
	defer s.Close()
	v.game = &game{session: s, announce: findElement("#news").setText}
	defer func() { v.game, v.controls.isEnabled = nil, false }()
	findElement("#code").setText(s.Code())
	reportVisibility(v.game)
	stopAnimation := v.field.startAnimation()
	defer stopAnimation()
	return v.game.runLoop(context.Background(), v.playTick)
}

func (v *matchView) playTick(g *game) {
	members := g.session.Members()
	me, _ := g.session.Member(g.session.Me())
	if team := teamNamed(me.Team); team != nobody && team != v.tab.team {
		v.tab.team = team
		v.tab.save()
	}
	if now := time.Now(); now.After(v.nextRetry) {
		v.nextRetry = now.Add(retryInterval)
		handOverIfHidden(g.session)
		if me.Team == "" && !g.playing {
			// After a refusal, the next attempt sees the new team sizes.
			_ = g.session.SetTeam(chooseTeam(members, v.tab.team).String())
		}
	}
	v.controls.isEnabled = g.playing
	step, isThrowing := v.controls.pollInput()
	if move := v.field.projection.toMove(step); move != stay {
		g.sendMove(move)
	}
	if isThrowing {
		g.sendMove(throw)
	}
	if !isTabHidden() {
		v.field.updateScene(g, members, me)
		showStatus(g, me)
		showTeams(g, members)
	}
}

// chooseTeam returns the preferred team if it has room, and otherwise the smaller one.
func chooseTeam(members []session.Member, preferred Team) Team {
	sizes := countTeamSizes(members)
	switch {
	case preferred != nobody && sizes[preferred] < teamSize:
		return preferred
	case sizes[blue] < sizes[red]:
		return blue
	}
	return red
}

func reportVisibility(g *game) {
	_ = g.session.SetPlayerProperty(hiddenProperty, strconv.FormatBool(isTabHidden())) // fails only if the session has ended
	handOverIfHidden(g.session)
}

// handOverIfHidden makes a visible player the host if this tab hosts and is hidden, since browsers slow
// or stop a hidden tab's timers. The choice is random, so that a retry can avoid an unreachable member.
func handOverIfHidden(s *session.Session) {
	if !s.IsHost() || !isTabHidden() {
		return
	}
	candidates := slices.DeleteFunc(s.Members(), func(m session.Member) bool {
		return m.ID == s.Me() || m.Away || m.Properties[hiddenProperty] == "true"
	})
	if len(candidates) > 0 {
		_ = s.HandOver(candidates[rand.N(len(candidates))].ID) // playTick retries
	}
}

// copyInviteLink shows the link, and copies it if the browser allows.
func copyInviteLink(g *game) {
	link := location.Get("href").String()
	g.announcef("the invite link is %s", link)
	if clipboard := window.Get("navigator").Get("clipboard"); clipboard.Truthy() {
		var announceCopy js.Func
		announceCopy = js.FuncOf(func(_ js.Value, args []js.Value) any {
			announceCopy.Release()
			if args[0].IsUndefined() { // otherwise it is the error
				g.announcef("copied %s", link)
			}
			return nil
		})
		clipboard.Call("writeText", link).Call("then", announceCopy, announceCopy)
	}
}

// showStatus shows the lobby's buttons, or the round's number and banner.
func showStatus(g *game, me session.Member) {
	screen, title, banner, w := "round", fmt.Sprint("Round ", g.World.Round), "", &g.World
	switch {
	case !g.playing:
		screen, title = "lobby", "Lobby"
	case w.Winner != nobody:
		banner = w.Winner.String() + " wins"
	case w.Tick < countdown:
		banner = fmt.Sprint(w.secondsUntilPlay())
	}
	showScreen(screen)
	findElement("#round").setText(title)
	findElement("#banner").setText(banner)
	findElement("#banner").setData("team", w.Winner.String())
	findElement("#match").setData("status", memberStatus(g, me))
	findElement("#ready").Set("ariaPressed", me.Ready)
	findElement("#ready").Set("disabled", me.Team == "")
	for _, team := range []Team{red, blue} {
		findElement("#join-"+team.String()).Set("ariaPressed", me.Team == team.String())
	}
}

// showTeams lists each team's members with their paths and pings, and counts those that are ready or standing.
func showTeams(g *game, members []session.Member) {
	for team, id := range map[Team]string{red: "red", blue: "blue", nobody: "spectators"} {
		teamMembers := slices.DeleteFunc(slices.Clone(members), func(m session.Member) bool { return teamNamed(m.Team) != team })
		activeCount := 0
		for i, row := range findElement("#"+id+" ul").resizeList("member", len(teamMembers)) {
			status := memberStatus(g, teamMembers[i])
			if status == "ready" || status == "standing" {
				activeCount++
			}
			showMember(row, g, teamMembers[i], status)
		}
		if team != nobody {
			findElement("#" + id + "-count").setText(strconv.Itoa(activeCount))
		}
	}
}

func showMember(row element, g *game, m session.Member, status string) {
	path, ping := "no path", ""
	switch l := g.findLink(m.ID); {
	case m.ID == g.session.Host():
		path = "host"
	case l.Path != punch.NoPath:
		path, ping = l.Path.String(), formatPing(l.Ping)
	}
	row.setData("status", status)
	row.setData("path", path)
	row.setData("me", m.ID == g.session.Me())
	row.setData("bot", m.Properties[botProperty] == "true")
	row.findChild(".name").setText(nameOf(m))
	row.findChild(".status").setText(status)
	row.findChild(".path").setText(path)
	row.findChild(".ping").setText(ping)
}

// formatPing rounds rtt up to milliseconds.
func formatPing(rtt time.Duration) string {
	return fmt.Sprint((rtt + time.Millisecond - 1).Milliseconds(), " ms")
}
