package session_test

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/pkg/natsim"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

func TestJoinerReceivesInitialEventsInOrder(t *testing.T) {
	runScenario(t, 1, func(t *testing.T, w world) {
		const name = "Zoë 🎮 <b>\x1b[2J"
		host := w.newPlayer(natsim.Leaky).mustHost(session.Options{Name: name, PlayerName: "host", Properties: map[string]string{"map": "gym"}})
		started := time.Now()
		guest := w.newPlayer(natsim.Leaky).mustJoin(strings.ToLower(host.Code()), session.Options{PlayerName: name, PlayerProperties: map[string]string{"hat": "top"}})
		mustSucceed(guest.SendToHost([]byte("hello"), punch.Reliable))
		var kinds []string
		for _, event := range guest.drainEvents() {
			kinds = append(kinds, reflect.TypeOf(event).Name())
		}
		if expected := []string{"Joined", "MemberJoined", "MemberJoined", "HostChanged"}; !slices.Equal(kinds, expected) {
			t.Errorf("the events are %v", kinds)
		}
		if info := guest.Info(); info.Name != name || info.Properties["map"] != "gym" || guest.Host() != host.Me() || guest.IsHost() || !host.IsHost() {
			t.Errorf("the guest sees %+v", info)
		}
		waitForEvent[session.HostChanged](host)
		if member := waitForEvent[session.MemberJoined](host).Member; member.Name != name || member.Properties["hat"] != "top" || member.Key != guest.identity.Key() {
			t.Errorf("the host sees %+v", member)
		}
		if message := waitForEvent[session.Message](host); !message.ToHost || message.From != guest.Me() || time.Since(started) > 230*time.Millisecond {
			t.Errorf("%+v came after %v", message, time.Since(started))
		}
		guest.Leave()
		expectError(t, waitForEvent[session.MemberLeft](host).Err, session.ErrLeft)
		expectError(t, guest.SetReady(true), session.ErrLeft)
	})
}

func TestJoinAdmissionRules(t *testing.T) {
	runScenario(t, 1, func(t *testing.T, w world) {
		host := w.newPlayer().mustHost(session.Options{Password: "sésame", MaxPlayers: 2})
		code, guest, right := host.Code(), w.newPlayer(natsim.Leaky), session.Options{Password: "sésame"}
		stop := w.Tap(func(d natsim.Datagram) {
			if d.Host == guest.machine && d.To.Addr() == host.machine.Addr() {
				t.Error("a guest without a slot knows the host's address")
			}
		})
		expectError(t, guest.tryJoin("AAAA-AAAA", right), punch.ErrUnknownCode, "join AAAA-AAAA")
		expectError(t, guest.tryJoin(code, session.Options{}), punch.ErrWrongPassword)
		_, err := session.Join(t.Context(), w.URL, code, session.Options{Game: "test", Version: "2", Endpoint: punch.Config{Network: w.Home()}})
		expectError(t, err, punch.ErrVersionMismatch, `"1"`, `"2"`)
		_, err = session.Join(t.Context(), w.URL, code, session.Options{Game: "other", Endpoint: punch.Config{Network: w.Home()}})
		expectError(t, err, punch.ErrUnknownCode)

		stop()
		guest.mustJoin(code, right)
		expectError(t, w.newPlayer().tryJoin(code, right), punch.ErrSessionFull, "2 of its 2")
		waitForEvent[session.HostChanged](host)
		waitForEvent[session.MemberJoined](host)
		mustSucceed(host.Kick(guest.Me(), "afk"))
		expectError(t, waitForEvent[session.Ended](guest).Err, session.ErrKicked, `"afk"`)
		expectError(t, waitForEvent[session.MemberLeft](host).Err, session.ErrKicked, `"afk"`)

		guest.mustJoin(code, right)
		waitForEvent[session.MemberJoined](host)
		mustSucceed(host.Ban(guest.Me(), "rude"))
		expectError(t, waitForEvent[session.Ended](guest).Err, session.ErrBanned, `"rude"`)
		expectError(t, guest.tryJoin(code, right), session.ErrBanned)
		mustSucceed(host.Unban(host.Info().Banned[0]))
		mustSucceed(host.SetPassword(""))
		mustSucceed(host.Start())
		waitForEvent[session.Started](host)
		expectError(t, guest.tryJoin(code, session.Options{}), session.ErrInProgress)
		mustSucceed(host.SetLateJoins(true))
		waitForEvent[session.SettingsChanged](host)
		guest.mustJoin(code, session.Options{})

		mustSucceed(host.End("good night"))
		expectError(t, waitForEvent[session.Ended](guest).Err, session.ErrEnded, "good night")
		expectError(t, guest.tryJoin(code, right), punch.ErrUnknownCode)

		w.StopServer()
		expectError(t, w.newPlayer().tryJoin(code, right), punch.ErrServerUnreachable)
	})
}

func TestPasswordAttemptsAreRateLimited(t *testing.T) {
	runScenario(t, 1, func(t *testing.T, w world) {
		code, guesser := w.newPlayer().mustHost(session.Options{Password: "right"}).Code(), w.newPlayer()
		for i := range 10 {
			expectError(t, guesser.tryJoin(code, session.Options{Password: fmt.Sprint(i)}), punch.ErrWrongPassword)
		}
		expectError(t, guesser.tryJoin(code, session.Options{Password: "right"}), punch.ErrRateLimited)
	})
}

func TestConcurrentJoinsRespectMaxPlayers(t *testing.T) {
	for _, seats := range []int{1, 50} {
		t.Run(fmt.Sprint(seats), func(t *testing.T) {
			runScenario(t, 1, func(t *testing.T, w world) {
				host := w.newPlayer().mustHost(session.Options{MaxPlayers: seats, Headless: true})
				var racers []*session.Session
				for range 50 {
					racers = append(racers, w.newPlayer(natsim.Leaky).client.StartJoin(host.Code(), session.Options{Headless: true}))
				}
				time.Sleep(propagationDelay)
				if in := slices.DeleteFunc(racers, func(s *session.Session) bool { return errors.Is(s.Err(), punch.ErrSessionFull) }); len(in) != seats || len(host.Members()) != seats+1 {
					t.Errorf("%d got in, and there are %d members", len(in), len(host.Members()))
				}
				expectError(t, host.SetReady(true), session.ErrNotAllowed, "headless")
			})
		})
	}
}

func TestHostOnlyCommandsAreRefusedForMembers(t *testing.T) {
	runScenario(t, 1, func(t *testing.T, w world) {
		players := w.newGroup(2, session.Options{Teams: redAndBlue})
		host, guest := players[0], players[1]
		for _, err := range []error{
			guest.Start(), guest.BackToLobby(), guest.SetName("x"), guest.SetProperty("a", "b"), guest.SetPublic(true), guest.SetPassword("x"),
			guest.SetMaxPlayers(3), guest.SetLateJoins(true), guest.LockTeams(true), guest.MoveToTeam(host.Me(), "red"),
			guest.Kick(host.Me(), ""), guest.Ban(host.Me(), ""), guest.Unban(punch.Key{}), guest.HandOver(guest.Me()), guest.End(""),
		} {
			expectError(t, err, session.ErrNotHost)
		}
		mustSucceed(host.TransferOwnership(guest.Me()))
		waitForEvent[session.OwnerChanged](host)
		// The server checks too: this host does not yet know that it has been replaced.
		restore := w.PartitionOneWay(w.Machine.Site(), host.machine.Site())
		mustSucceed(host.HandOver(guest.Me()))
		cut := host.blockTraffic()
		waitForEvent[session.HostChanged](guest)
		mustSucceed(host.SetName("mine"))
		restore()
		cut()
		expectError(t, waitForEvent[session.Rejected](host).Err, session.ErrNotHost)
		if name := guest.Info().Name; name != "" {
			t.Errorf("the name is %q", name)
		}
	})
}

func TestLimitErrorsStateTheLimit(t *testing.T) {
	runScenario(t, 1, func(t *testing.T, w world) {
		p, long := w.newPlayer(), func(n int) string { return strings.Repeat("x", n) }
		many := map[string]string{}
		for i := range 33 {
			many[fmt.Sprint(i)] = "x"
		}
		for expected, options := range map[string]session.Options{
			"name has 65 bytes, and the limit is 64": {Name: long(65)},
			"player's name has 65":                   {PlayerName: long(65)},
			"not UTF-8":                              {Name: "\xff"},
			"limit is 2048":                          {Properties: map[string]string{"a": long(2048)}},
			"limit is 384":                           {PlayerProperties: map[string]string{"a": long(384)}},
			"33 properties, and the limit is 32":     {Properties: many},
			"MaxPlayers is 251; expected 1 to 250":   {MaxPlayers: 251},
			"name of its own":                        {Teams: []session.Team{{Name: "a"}, {Name: "a"}}},
			"needs teams":                            {StartReadyPerTeam: 1},
			"a team's size is 2; expected 3":         {Teams: redAndBlue, StartReadyPerTeam: 3},
			"HostTimeout in ms is 10; expected 200":  {HostTimeout: 10 * time.Millisecond},
		} {
			_, err := p.client.Host(t.Context(), options)
			expectError(t, err, session.ErrInvalid, expected)
		}
		p.mustHost(session.Options{})
		mustSucceed(p.SetProperty("a", long(2000)))
		expectError(t, p.SetProperty("b", long(100)), session.ErrInvalid, "limit is 2048")
		expectError(t, p.SendToHost(make([]byte, session.MaxReliable+1), punch.Reliable), punch.ErrTooLarge, fmt.Sprint(session.MaxReliable))
	})
}

func TestTeams(t *testing.T) {
	runScenario(t, 1, func(t *testing.T, w world) {
		players := w.newGroup(5, session.Options{Teams: redAndBlue})
		expectError(t, players[1].SetTeam("green"), session.ErrInvalid)
		// Three members compete for two slots.
		for _, p := range players[1:4] {
			mustSucceed(p.SetTeam("red"))
		}
		time.Sleep(propagationDelay)
		rejected := 0
		for _, p := range players {
			rejected += len(filterEvents[session.Rejected](p.drainEvents()))
		}
		expectError(t, players[4].SetTeam("red"), session.ErrNotAllowed, "full")
		if rejected != 1 {
			t.Errorf("%d were rejected", rejected)
		}
		mustSucceed(players[0].LockTeams(true))
		waitForEvent[session.SettingsChanged](players[4])
		expectError(t, players[4].SetTeam("blue"), session.ErrNotAllowed, "locked")
		mustSucceed(players[0].MoveToTeam(players[4].Me(), "blue"))
		if member := waitForEvent[session.MemberChanged](players[4]).Member; member.Team != "blue" {
			t.Errorf("the change is %+v", member)
		}
	})
}

func TestAutoBalance(t *testing.T) {
	runScenario(t, 1, func(t *testing.T, w world) {
		players := w.newGroup(6, session.Options{Teams: []session.Team{{Name: "red"}, {Name: "blue"}}, AutoBalance: true, HostChoice: session.BySeniority})
		teams := func(members []session.Member) (letters string) {
			for _, member := range members {
				letters += member.Team[:1]
			}
			return letters
		}
		if got := teams(players[0].Members()); got != "rbrbrb" {
			t.Errorf("the teams are %s", got)
		}
		expectError(t, players[1].SetTeam("red"), session.ErrNotAllowed, "unbalance")
		mustSucceed(players[1].Close())
		mustSucceed(players[3].Close())
		mustSucceed(players[0].Start())
		waitForEvent[session.Started](players[0])
		if teams(players[0].Members()) != "rrbb" {
			t.Errorf("the teams are %s", teams(players[0].Members()))
		}
	})
}

func TestRoundLifecycleRepeats(t *testing.T) {
	runScenario(t, 1, func(t *testing.T, w world) {
		players := w.newGroup(5, session.Options{Teams: redAndBlue, StartReadyPerTeam: 2, LoadTimeout: 5 * time.Second})
		four, watcher := players[:4], players[4]
		for round, late := range []bool{false, true} {
			for i, p := range four {
				time.Sleep(propagationDelay)
				if p.Info().Phase != session.InLobby {
					t.Fatal("it started early")
				}
				mustSucceed(p.SetTeam(redAndBlue[i%2].Name))
				mustSucceed(p.SetReady(true))
			}
			started := waitForEvent[session.Started](watcher)
			for i, p := range four {
				if own := waitForEvent[session.Started](p); !reflect.DeepEqual(own, started) || len(own.Roster) != 4 || own.Round != round+1 {
					t.Errorf("%+v is not %+v", own, started)
				}
				if !late || i > 0 {
					mustSucceed(p.SetLoaded())
				}
			}
			loaded := waitForEvent[session.AllLoaded](watcher)
			if waited := watcher.Clock() - started.At; (len(loaded.Late) == 1) != late || (waited >= 5*time.Second) != late {
				t.Errorf("%+v after %v", loaded, waited)
			}
			expectError(t, watcher.ReportOutcome("me"), session.ErrNotAllowed)
			for _, p := range four {
				mustSucceed(p.ReportOutcome("red"))
			}
			if result := waitForEvent[session.Decided](watcher).Result; result.Outcome != "red" || result.Round != round+1 {
				t.Errorf("the result is %+v", result)
			}
			mustSucceed(players[slices.IndexFunc(players, (*player).IsHost)].BackToLobby())
			waitForEvent[session.BackInLobby](watcher)
		}
	})
}

func TestResults(t *testing.T) {
	for name, test := range map[string]struct {
		votes             []string // empty is none
		outcome           string
		dissented, absent []session.MemberID
	}{
		"a dissenter":  {votes: []string{"red", "red", "blue", "red"}, outcome: "red", dissented: []session.MemberID{3}},
		"a tie":        {votes: []string{"red", "blue", "blue", "red"}},
		"a sore loser": {votes: []string{"red", "", "red", "red"}, outcome: "red", absent: []session.MemberID{2}},
	} {
		t.Run(name, func(t *testing.T) {
			runScenario(t, 1, func(t *testing.T, w world) {
				players := w.newGroup(4, session.Options{})
				mustSucceed(players[0].Start())
				for i, p := range players {
					waitForEvent[session.Started](p)
					if test.votes[i] != "" {
						mustSucceed(p.ReportOutcome(test.votes[i]))
						mustSucceed(p.ReportOutcome("a change of mind"))
					}
					// One early vote decides nothing, and survives a server restart.
					if i == 0 {
						time.Sleep(time.Minute)
						w.StopServer()
						w.StartServer()
					}
				}
				signed := waitForEvent[session.Decided](players[1]).Result.Signed
				result := mustGet(session.VerifyResult(w.URL, signed))
				if result.Outcome != test.outcome || result.Disputed != (test.outcome == "") || result.Game != "test" ||
					!slices.Equal(result.Dissented, test.dissented) || !slices.Equal(result.Absent, test.absent) || result.Roster[2].Key != players[2].identity.Key() {
					t.Errorf("the result is %+v", result)
				}
				for i := range signed {
					signed[i] ^= 0x10
					if forged, err := session.VerifyResult(w.URL, signed); err == nil {
						t.Fatalf("a change to byte %d gave %+v", i, forged)
					}
					signed[i] ^= 0x10
				}
				w.StopServer()
				w.Config.Seed[0]++
				w.StartServer()
				_, err := session.VerifyResult(w.URL, signed)
				expectError(t, err, session.ErrNotSigned)
			})
		})
	}
}

func TestSessionClockAgreesAcrossMembers(t *testing.T) {
	runScenario(t, 1, func(t *testing.T, w world) {
		created := time.Now()
		host, far := w.newPlayer().mustHost(session.Options{}), w.newPlayer(natsim.Leaky)
		far.machine.Site().SetConditions(natsim.Conditions{Delay: 100 * time.Millisecond, Jitter: 10 * time.Millisecond})
		time.Sleep(time.Minute)
		far.mustJoin(host.Code(), session.Options{})
		time.Sleep(10 * time.Second)
		if apart := (host.Clock() - far.Clock()).Abs(); apart > 5*time.Millisecond || (time.Since(created)-host.Clock()).Abs() > 100*time.Millisecond {
			t.Errorf("the clocks read %v and %v after %v", host.Clock(), far.Clock(), time.Since(created))
		}
	})
}

func TestSlotIsHeldAfterCrash(t *testing.T) {
	runScenario(t, 1, func(t *testing.T, w world) {
		players := w.newGroup(2, session.Options{Teams: redAndBlue, MaxPlayers: 2, SeatHold: 20 * time.Second, HostChoice: session.BySeniority, Password: "p"})
		host, crashed := players[0], players[1]
		mustSucceed(crashed.SetTeam("blue"))
		mustSucceed(crashed.SendToHost([]byte("first incarnation"), punch.Reliable))
		mustSucceed(host.Start())
		waitForEvent[session.Started](host)
		time.Sleep(propagationDelay)
		host.drainEvents()
		crashed.blockTraffic()
		if member := waitForEvent[session.MemberChanged](host).Member; !member.Away {
			t.Errorf("the change is %+v", member)
		}
		// Neither a full session, a round under way nor the password keeps it out.
		again := w.newPlayerOn(w.Home(natsim.Random), crashed.identity).mustJoin(host.Code(), session.Options{})
		mustSucceed(again.SendToHost([]byte("second incarnation"), punch.Reliable))
		if message := waitForEvent[session.Message](host); again.Me() != crashed.Me() || host.getMember(again.Me()).Team != "blue" || string(message.Data) != "second incarnation" {
			t.Errorf("it is back as %+v, saying %q", host.getMember(again.Me()), message.Data)
		}

		elsewhere := w.newPlayerOn(w.Home(), crashed.identity).mustJoin(host.Code(), session.Options{})
		expectError(t, waitForEvent[session.Ended](again).Err, session.ErrReplaced)
		time.Sleep(propagationDelay)
		cut := time.Now()
		elsewhere.blockTraffic()
		expectError(t, waitForEvent[session.MemberLeft](host).Err, session.ErrDropped)
		if time.Since(cut) < 20*time.Second || time.Since(cut) > 24*time.Second {
			t.Errorf("the slot was held for %v", time.Since(cut))
		}
	})
}

func TestStableCodeIsReused(t *testing.T) {
	runScenario(t, 1, func(t *testing.T, w world) {
		options := session.Options{StableCode: true, Name: "friday"}
		first := w.newPlayer().mustHost(options)
		first.blockTraffic()
		soon := w.newPlayerOn(w.Home(), first.identity).mustHost(options)
		mustSucceed(soon.client.Close())
		w.StopServer()
		w.StartServer()
		later := w.newPlayerOn(w.Home(), first.identity).mustHost(options)
		if soon.Code() != first.Code() || later.Code() != first.Code() || !later.IsHost() || w.newPlayer().mustHost(options).Code() == first.Code() {
			t.Errorf("the codes are %s, %s and %s", first.Code(), soon.Code(), later.Code())
		}
	})
}
