package session_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/punchtest"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

// The examples panic on an error, to be short. A game shows it, since it says what to do.

// exampleServer stands in for rendezvousd.
func exampleServer() (url string, stop func()) {
	server := punchtest.NewServer()
	return server.URL, server.Close
}

// waitFor skips to the next event of one type. A game has one loop, with a switch.
func waitFor[E session.Event](s *session.Session) E {
	for {
		if event, ok := mustGet(s.Next(context.Background())).(E); ok {
			return event
		}
	}
}

// examplePair returns both members of a new session, with their first events read.
func examplePair(options session.Options) (url string, host, guest *session.Session, stop func()) {
	url, stopServer := exampleServer()
	host = mustGet(session.Host(context.Background(), url, options))
	guest = mustGet(session.Join(context.Background(), url, host.Code(), session.Options{PlayerName: "guest"}))
	waitFor[session.HostChanged](host)
	waitFor[session.MemberJoined](host)
	waitFor[session.HostChanged](guest)
	return url, host, guest, func() {
		guest.Close()
		host.Close()
		stopServer()
	}
}

// One player hosts, and another joins by the code.
func Example() {
	url, stop := exampleServer()
	defer stop()
	ctx := context.Background()

	host := mustGet(session.Host(ctx, url, session.Options{Game: "counter", PlayerName: "first"}))
	defer host.Close()
	guest := mustGet(session.Join(ctx, url, host.Code(), session.Options{Game: "counter", PlayerName: "second"}))
	defer guest.Close()
	mustSucceed(guest.SendToHost([]byte("hello"), punch.Reliable))

	for event := range host.Events() {
		switch e := event.(type) {
		case session.MemberJoined:
			fmt.Printf("%q joined\n", e.Member.Name)
		case session.Message:
			fmt.Printf("member %d says %s\n", e.From, e.Data)
			return
		}
	}
	// Output:
	// "first" joined
	// "second" joined
	// member 2 says hello
}

func ExampleQuickMatch() {
	url, stop := exampleServer()
	defer stop()
	options := session.Options{Properties: map[string]string{"mode": "duel"}, MaxPlayers: 2}
	duels := session.Filter{Property: "mode", Is: "=", Value: "duel"}
	for range 3 {
		s := mustGet(session.QuickMatch(context.Background(), url, options, duels))
		defer s.Close()
		fmt.Println("hosting:", s.IsHost())
	}
	// Output:
	// hosting: true
	// hosting: false
	// hosting: true
}

func ExampleList() {
	url, _, _, stop := examplePair(session.Options{Public: true, Name: "Friday night", Properties: map[string]string{"level": "12"}})
	defer stop()
	query := session.Query{Joinable: true, Filters: []session.Filter{{Property: "level", Is: ">=", Value: "9"}}}
	for _, found := range mustGet(session.List(context.Background(), url, session.Options{}, query)).Sessions {
		fmt.Printf("%q %d/%d\n", found.Name, found.Players, found.MaxPlayers)
	}
	// Output: "Friday night" 2/8
}

func ExampleSession_SetPassword() {
	url, host, _, stop := examplePair(session.Options{})
	defer stop()
	mustSucceed(host.SetPassword("sesame"))
	waitFor[session.SettingsChanged](host)
	_, err := session.Join(context.Background(), url, host.Code(), session.Options{Password: "barley"})
	fmt.Println(errors.Is(err, punch.ErrWrongPassword))
	// Output: true
}

// A round starts by itself, and play waits until everyone has loaded.
func ExampleSession_SetReady() {
	_, host, guest, stop := examplePair(session.Options{
		Teams: []session.Team{{Name: "red"}, {Name: "blue"}}, StartReadyPerTeam: 1, LoadTimeout: time.Minute,
	})
	defer stop()
	mustSucceed(errors.Join(host.SetTeam("red"), host.SetReady(true), guest.SetTeam("blue"), guest.SetReady(true)))
	for _, s := range []*session.Session{host, guest} {
		started := waitFor[session.Started](s)
		fmt.Println("round", started.Round, started.Roster[0].Team, "against", started.Roster[1].Team)
		mustSucceed(s.SetLoaded())
	}
	fmt.Println("late:", waitFor[session.AllLoaded](guest).Late)
	// Output:
	// round 1 red against blue
	// round 1 red against blue
	// late: []
}

func ExampleSession_SendToTeam() {
	_, host, guest, stop := examplePair(session.Options{Mesh: true, Teams: []session.Team{{Name: "crew"}}, AutoBalance: true})
	defer stop()
	mustSucceed(guest.SendToTeam("crew", []byte("go left"), punch.Reliable))
	fmt.Printf("%s\n", waitFor[session.Message](host).Data)
	// Output: go left
}

// The next host starts from the snapshot, and is sent again what that lacks.
func ExampleSession_PublishState() {
	_, host, guest, stop := examplePair(session.Options{})
	defer stop()
	mustSucceed(guest.SendToHost([]byte("first move"), punch.Reliable))
	waitFor[session.Message](host)
	mustSucceed(host.PublishState([]byte("after one move")))
	mustSucceed(guest.SendToHost([]byte("second move"), punch.Reliable))
	host.Close()

	fmt.Printf("%s\n", waitFor[session.HostChanged](guest).State)
	fmt.Printf("%s\n", waitFor[session.Message](guest).Data)
	// Output:
	// after one move
	// second move
}

func ExampleSession_HandOver() {
	_, host, guest, stop := examplePair(session.Options{})
	defer stop()
	mustSucceed(host.HandOver(guest.Me()))
	fmt.Println(waitFor[session.HostChanged](guest).Host == guest.Me())
	// Output: true
}

// A late joiner is given the state before any message.
func ExampleSnapshot() {
	url, host, _, stop := examplePair(session.Options{LateJoins: true})
	defer stop()
	mustSucceed(host.Start())
	mustSucceed(host.PublishState([]byte("half time")))
	late := mustGet(session.Join(context.Background(), url, host.Code(), session.Options{}))
	defer late.Close()
	fmt.Printf("%s\n", waitFor[session.Snapshot](late).State)
	// Output: half time
}

func ExampleSession_Ban() {
	_, host, guest, stop := examplePair(session.Options{})
	defer stop()
	mustSucceed(host.Ban(guest.Me(), "cheating"))
	fmt.Println(waitFor[session.Ended](guest).Err)
	// Output: banned from the session: "cheating"
}

// A player who starts again with the same identity has the same seat.
func ExampleJoin_again() {
	url, host, _, stop := examplePair(session.Options{})
	defer stop()
	saved := session.Options{Endpoint: punch.Config{Identity: punch.NewIdentity()}} // a game uses punch.LoadIdentity
	for range 2 {
		s := mustGet(session.Join(context.Background(), url, host.Code(), saved))
		defer s.Close()
		fmt.Println("member", s.Me(), "of", len(s.Members()))
	}
	// Output:
	// member 3 of 3
	// member 3 of 3
}

func ExamplePartyMoved() {
	url, party, friend, stop := examplePair(session.Options{})
	defer stop()
	match := mustGet(session.QuickMatch(context.Background(), url, session.Options{Party: party}))
	defer match.Close()
	followed := waitFor[session.PartyMoved](friend).Session
	defer followed.Close()
	waitFor[session.Joined](followed)
	fmt.Println(followed.Code() == match.Code())
	// Output: true
}

func ExampleVerifyResult() {
	url, host, guest, stop := examplePair(session.Options{})
	defer stop()
	mustSucceed(host.Start())
	for _, s := range []*session.Session{host, guest} {
		waitFor[session.Started](s)
		mustSucceed(s.ReportOutcome("red won"))
	}
	signed := waitFor[session.Decided](host).Result.Signed

	// On the game's backend:
	result := mustGet(session.VerifyResult(url, signed))
	fmt.Println(result.Outcome, result.Disputed)
	// Output: red won false
}

// A dedicated server runs many sessions on one socket, and takes no seat in them.
func ExampleClient() {
	url, stop := exampleServer()
	defer stop()
	client := mustGet(session.Open(url, punch.Config{Game: "counter"}))
	defer client.Close()
	for _, name := range []string{"table 1", "table 2"} {
		mustGet(client.Host(context.Background(), session.Options{Name: name, Public: true, Headless: true, OnHostLoss: session.Wait}))
	}
	for _, found := range mustGet(client.List(context.Background(), session.Query{Order: session.ByName})).Sessions {
		fmt.Println(found.Name, "has", found.Players)
	}
	// Output:
	// table 1 has 0
	// table 2 has 0
}

// A frame loop never waits, even to get into a session.
func ExampleSession_Poll() {
	url, stop := exampleServer()
	defer stop()
	client := mustGet(session.Open(url, punch.Config{}))
	defer client.Close()
	s := client.StartQuickMatch(session.Options{})
	for range time.Tick(time.Second / 60) {
		for event := s.Poll(); event != nil; event = s.Poll() {
			switch e := event.(type) {
			case session.Joined:
				fmt.Println("in, with a clock under a minute:", s.Clock() < time.Minute)
				s.Leave()
			case session.Ended:
				fmt.Println(e.Err)
				return
			}
		}
	}
	// Output:
	// in, with a clock under a minute: true
	// left the session
}

// A loop with a tick of its own handles each event as it comes.
func ExampleSession_Readable() {
	_, host, guest, stop := examplePair(session.Options{})
	defer stop()
	tick := time.Tick(time.Second / 60)
	for {
		select {
		case <-tick:
			mustSucceed(guest.SendToHost([]byte("jump"), punch.Sequenced))
		case <-host.Readable():
			for event := host.Poll(); event != nil; event = host.Poll() {
				if message, ok := event.(session.Message); ok {
					fmt.Printf("%s\n", message.Data)
					return
				}
			}
		}
	}
	// Output: jump
}
