package session_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/pkg/natsim"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

func TestSearch(t *testing.T) {
	runScenario(t, 1, func(t *testing.T, w world) {
		host := w.newPlayer()
		for _, options := range []session.Options{
			{Name: "Bravo", Properties: map[string]string{"level": "10", "map": "gym"}, MaxPlayers: 1},
			{Name: "alpha", Properties: map[string]string{"level": "9", "map": "yard"}, Password: "p"},
			{Name: "Écho", Properties: map[string]string{"level": "100"}},
		} {
			options.Public = true
			host.mustHost(options)
		}
		w.newPlayer().mustJoin(host.Code(), session.Options{})
		w.newPlayer().mustHost(session.Options{Name: "unlisted"})
		defer mustGet(session.Host(t.Context(), w.URL, session.Options{Game: "test", Version: "2", Public: true, Endpoint: punch.Config{Network: w.Home()}})).Close()

		where := func(property, is, value string) []session.Filter { return []session.Filter{{property, is, value}} }
		seeker := w.newPlayer().client
		for _, test := range []struct {
			query    session.Query
			expected string
		}{
			{session.Query{Limit: 1}, "Écho of 3"},
			{session.Query{Order: session.ByName}, "alpha Bravo Écho of 3"},
			{session.Query{Order: session.ByName, Offset: 1, Limit: 1}, "Bravo of 3"},
			{session.Query{Offset: 7}, "of 3"},
			{session.Query{Order: session.ByAge, Reverse: true}, "Bravo alpha Écho of 3"},
			{session.Query{Order: session.ByProperty, Property: "level"}, "alpha Bravo Écho of 3"},
			{session.Query{Order: session.ByName, Joinable: true}, "alpha Écho of 2"},
			{session.Query{Name: " éCH "}, "Écho of 1"},
			{session.Query{Order: session.ByName, Filters: where("level", ">=", "10")}, "Bravo Écho of 2"},
			{session.Query{Filters: where("map", "=", "gym")}, "Bravo of 1"},
			{session.Query{Order: session.ByName, Filters: where("map", "!=", "gym")}, "alpha Écho of 2"},
		} {
			page := mustGet(seeker.List(t.Context(), test.query))
			var names []string
			for _, listing := range page.Sessions {
				names = append(names, listing.Name)
				if listing.HasPassword != (listing.Name == "alpha") {
					t.Errorf("%+v", listing)
				}
			}
			if got := strings.Join(append(names, fmt.Sprint("of ", page.Total)), " "); got != test.expected {
				t.Errorf("%+v found %s; expected %s", test.query, got, test.expected)
			}
		}
		_, err := seeker.List(t.Context(), session.Query{Filters: where("map", "~", "gym")})
		expectError(t, err, session.ErrInvalid, `"~"`)
		w.StopServer()
		_, err = seeker.List(t.Context(), session.Query{})
		expectError(t, err, punch.ErrServerUnreachable)
	})
}

func TestEmptySessionIsUnlisted(t *testing.T) {
	runScenario(t, 1, func(t *testing.T, w world) {
		players, seeker := w.newGroup(3, session.Options{Public: true}), w.newPlayer().client
		var heals []func()
		for _, p := range players {
			heals = append(heals, p.blockTraffic())
		}
		time.Sleep(10 * time.Second)
		if mustGet(seeker.List(t.Context(), session.Query{})).Total != 0 {
			t.Error("it is still listed")
		}
		for _, restore := range heals {
			restore()
		}
		time.Sleep(5 * time.Second)
		if mustGet(seeker.List(t.Context(), session.Query{})).Total != 1 || len(players[1].Members()) != 3 {
			t.Error("it has not come back")
		}
		for _, p := range players {
			p.Leave()
		}
		time.Sleep(propagationDelay)
		if w.Metric("rendezvous_sessions") != 0 {
			t.Error("it outlived its members")
		}
	})
}

func TestConcurrentQuickMatchesShareSessions(t *testing.T) {
	runScenario(t, 1, func(t *testing.T, w world) {
		w.newPlayer().mustHost(session.Options{Public: true, Password: "p"})
		w.newPlayer().mustHost(session.Options{Public: true, Properties: map[string]string{"mode": "solo"}})
		options := session.Options{MaxPlayers: 4, Properties: map[string]string{"mode": "teams"}}
		var sessions []*session.Session
		for range 10 {
			sessions = append(sessions, w.newPlayer(natsim.Leaky).client.StartQuickMatch(options, session.Filter{Property: "mode", Is: "=", Value: "teams"}))
		}
		time.Sleep(propagationDelay)
		sizes := map[int]int{}
		for _, s := range sessions {
			sizes[len(s.Members())]++
		}
		if sizes[4] != 8 || sizes[2] != 2 {
			t.Errorf("players by the size of their session: %v", sizes)
		}
	})
}

func TestQuickMatchPrefersReachableHost(t *testing.T) {
	runScenario(t, 1, func(t *testing.T, w world) {
		w.newPlayer(natsim.Random).mustHost(session.Options{Public: true})
		open := w.newPlayer().mustHost(session.Options{Public: true})
		w.newPlayer(natsim.Random).mustHost(session.Options{Public: true})
		time.Sleep(propagationDelay)
		if s := mustGet(w.newPlayer(natsim.Random).client.QuickMatch(t.Context(), session.Options{})); s.Code() != open.Code() {
			t.Errorf("it joined %s, not %s", s.Code(), open.Code())
		}
	})
}

func TestPartyMovesTogether(t *testing.T) {
	runScenario(t, 1, func(t *testing.T, w world) {
		party := w.newGroup(3, session.Options{Public: true})
		leader, together := party[0], session.Options{Party: party[0].Session}
		small := w.newPlayer().mustHost(session.Options{Public: true, MaxPlayers: 3})
		_, err := leader.client.Join(t.Context(), small.Code(), together)
		expectError(t, err, punch.ErrSessionFull)
		if len(small.Members()) != 1 {
			t.Errorf("part of the party got in: %+v", small.Members())
		}
		_, err = party[1].client.Join(t.Context(), small.Code(), session.Options{Party: party[1].Session})
		expectError(t, err, session.ErrNotHost)

		large := w.newPlayer().mustHost(session.Options{Public: true, Teams: []session.Team{{Name: "red"}, {Name: "blue"}}, AutoBalance: true})
		match := mustGet(session.QuickMatch(t.Context(), w.URL, together))
		for _, p := range party[1:] {
			followed := waitForEvent[session.PartyMoved](p).Session
			time.Sleep(propagationDelay)
			if me := large.getMember(followed.Me()); followed.Code() != large.Code() || me.Team != "blue" || me.Away || me.Name != p.getMember(p.Me()).Name {
				t.Errorf("a follower is in %s as %+v", followed.Code(), me)
			}
		}
		if match.Code() != large.Code() || len(filterEvents[session.PartyMoved](leader.drainEvents())) != 0 || len(leader.Members()) != 3 {
			t.Errorf("the leader is in %s, and the party is %+v", match.Code(), leader.Members())
		}
	})
}

func TestOneEndpointHostsAThousandSessions(t *testing.T) {
	runScenario(t, 1, func(t *testing.T, w world) {
		server := w.newPlayer(natsim.Leaky)
		var sessions []*session.Session
		for i := range 1000 {
			sessions = append(sessions, server.client.StartHost(session.Options{Name: fmt.Sprint(i), Public: true, Headless: true, OnHostLoss: session.End}))
		}
		time.Sleep(2 * time.Second)
		guest := w.newPlayer(natsim.Leaky).mustJoin(sessions[777].Code(), session.Options{})
		w.StopServer()
		w.StartServer()
		time.Sleep(8 * time.Second)
		mustSucceed(guest.SendToHost([]byte("hello"), punch.Reliable))
		server.Session = sessions[777]
		waitForEvent[session.Message](server)
		if page := mustGet(guest.client.List(t.Context(), session.Query{})); page.Total != 1000 || page.Sessions[0].Name != "777" || server.machine.OpenSockets() != 1 {
			t.Errorf("%d are listed, over %d sockets", page.Total, server.machine.OpenSockets())
		}
	})
}
