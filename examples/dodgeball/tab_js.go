package main

import (
	"syscall/js"

	"github.com/punchthrough-net/punchthrough/pkg/punch"
)

// A tabState is what a reload needs to rejoin as the same player. It is stored in the tab's history
// entry, so each tab is a separate player.
type tabState struct {
	identity   punch.Identity
	playerName string
	// code is that of the current session, or empty.
	code string
	team Team
}

// loadTabState returns the saved state after a reload, and otherwise a new identity. A duplicated tab
// starts with a copy of the history entry, and must not replace the original's player.
func loadTabState() *tabState {
	saved := js.Global().Get("Object").Invoke(history.Get("state")) // null becomes an empty object
	tab := &tabState{playerName: saved.Get("playerName").String(), code: saved.Get("code").String(), team: teamNamed(saved.Get("team").String())}
	if !isReload() || tab.identity.UnmarshalBinary([]byte(saved.Get("identity").String())) != nil {
		return &tabState{identity: punch.NewIdentity()}
	}
	return tab
}

// isReload reports whether the page was loaded by a reload.
func isReload() bool {
	navigation := window.Get("performance").Call("getEntriesByType", "navigation").Index(0)
	return navigation.Truthy() && navigation.Get("type").String() == "reload"
}

// save stores t, and makes the page's URL the invite link of t.code.
func (t *tabState) save() {
	identity, _ := t.identity.MarshalBinary() // fails only for the zero identity
	url := js.Global().Get("URL").New(location.Get("href"))
	url.Set("hash", t.code)
	history.Call("replaceState", map[string]any{"identity": string(identity), "playerName": t.playerName, "code": t.code, "team": t.team.String()}, "", url)
}
