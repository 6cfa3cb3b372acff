package main

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"syscall/js"
	"time"

	"github.com/punchthrough-net/punchthrough/pkg/session"
)

const listRefreshInterval = 2 * time.Second

var defaultNames = []string{"Otter", "Falcon", "Gecko", "Panda", "Lynx", "Puffin", "Badger", "Koala"}

// A sessionRequest hosts, joins or quick-matches.
type sessionRequest func(context.Context, session.Options) (*session.Session, error)

// A menu is the screen with the player's name and the list of matches.
type menu struct {
	client   *session.Client
	tab      *tabState
	requests chan sessionRequest
}

func newMenu(client *session.Client, tab *tabState) *menu {
	m := &menu{client, tab, make(chan sessionRequest, 1)}
	findElement("#player-name").Set("value", tab.playerName)
	findElement("#player-name").Set("placeholder", fmt.Sprint(defaultNames[rand.N(len(defaultNames))], " ", 10+rand.N(90)))
	addClickListener("#quick-match", func() {
		m.submitRequest(func(ctx context.Context, options session.Options) (*session.Session, error) {
			return client.QuickMatch(ctx, options)
		})
	})
	addClickListener("#new-match", func() { m.submitRequest(client.Host) })
	addListener(findElement("#player-name").Value, "keydown", func(event js.Value) {
		if event.Get("key").String() == "Enter" {
			findElement("#menu:not([data-invited=true]) #quick-match, [data-invited=true] #join").Call("click")
		}
	})
	addListener(findElement("#join-form").Value, "submit", func(event js.Value) {
		event.Call("preventDefault")
		m.submitJoin(trimPageURL(findElement("#invite").Get("value").String()))
	})
	addListener(findElement("#listings").Value, "click", func(event js.Value) {
		if button := event.Get("target").Call("closest", "button"); !button.IsNull() {
			m.submitJoin(button.Get("value").String())
		}
	})
	// Opening an invite link in a tab that already shows the page changes only the fragment.
	addListener(window, "hashchange", func(js.Value) { location.Call("reload") })

	switch code := strings.TrimPrefix(location.Get("hash").String(), "#"); code {
	case "":
	case tab.code:
		m.submitJoin(code)
	default:
		findElement("#invite").Set("value", code)
		findElement("#menu").setData("invited", true)
	}
	return m
}

// submitRequest passes request to chooseSession. It drops request if another is pending.
func (m *menu) submitRequest(request sessionRequest) {
	select {
	case m.requests <- request:
		findElement("#menu").Set("disabled", true)
	default:
	}
}

func (m *menu) submitJoin(code string) {
	m.submitRequest(func(ctx context.Context, options session.Options) (*session.Session, error) {
		return m.client.Join(ctx, code, options)
	})
}

// chooseSession shows the menu until the player has entered a session.
func (m *menu) chooseSession() *session.Session {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	go m.refreshListings(ctx)
	showScreen("menu")
	for {
		findElement("#menu").Set("disabled", len(m.requests) > 0)
		request := <-m.requests
		showNotice("")
		nameInput := findElement("#player-name")
		m.tab.playerName = cmp.Or(strings.TrimSpace(nameInput.Get("value").String()), nameInput.Get("placeholder").String())
		options := sessionOptions(m.tab.playerName, false)
		options.Name = m.tab.playerName + "'s match"
		s, err := request(ctx, options)
		findElement("#menu").setData("invited", false)
		if err == nil {
			m.tab.code = s.Code()
			m.tab.save()
			return s
		}
		showNotice(err.Error())
	}
}

// refreshListings updates the list of matches while the tab is visible, until ctx ends.
func (m *menu) refreshListings(ctx context.Context) {
	for ; ctx.Err() == nil; time.Sleep(listRefreshInterval) {
		if isTabHidden() {
			continue
		}
		page, err := m.client.List(ctx, session.Query{})
		switch {
		case ctx.Err() != nil:
		case err != nil:
			showListings(nil, err.Error())
		default:
			showListings(page.Sessions, "No matches yet. Start one, and invite your friends.")
		}
	}
}

// showListings fills the list of matches. The page shows emptyText if there are none.
func showListings(listings []session.Listing, emptyText string) {
	findElement("#listings-empty").setText(sanitizeText(emptyText))
	for i, row := range findElement("#listings").resizeList("listing", len(listings)) {
		listing, button := listings[i], row.findChild("button")
		button.Set("value", listing.Code)
		button.Set("disabled", !listing.Joinable || listing.HasPassword)
		row.setData("phase", listing.Phase.String())
		row.findChild(".name").setText(sanitizeText(listing.Name))
		row.findChild(".phase").setText(listing.Phase.String())
		row.findChild(".players").setText(fmt.Sprintf("%d/%d", listing.Players, listing.MaxPlayers))
		ping := "" // unknown
		if listing.Ping > 0 {
			ping = "~" + formatPing(listing.Ping)
		}
		row.findChild(".ping").setText(ping)
	}
}
