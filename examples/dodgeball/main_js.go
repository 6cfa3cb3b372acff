package main

import (
	"errors"
	"os"

	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

// main runs the page. web/main.js passes the server's URL as the only argument.
//
// WebAssembly has one thread, and the page's event listeners run only while every goroutine is
// blocked. They therefore share state with the goroutines without a lock, and must never block.
func main() {
	tab, options := loadTabState(), sessionOptions("", false)
	client, err := session.Open(os.Args[1], punch.Config{Game: options.Game, Version: options.Version, Identity: tab.identity})
	if err != nil {
		showNotice(err.Error())
		return
	}
	menu, view := newMenu(client, tab), newMatchView(tab)
	for {
		err := view.playSession(menu.chooseSession())
		if view.isUnloading {
			select {} // tab keeps the session's code for a reload
		}
		tab.code, tab.team = "", nobody
		tab.save()
		if !errors.Is(err, session.ErrLeft) {
			showNotice(err.Error())
		}
	}
}
