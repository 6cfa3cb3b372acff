package session_test

import (
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/pkg/natsim"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

func TestInapplicableOptionsAreRejected(t *testing.T) {
	runScenario(t, 1, func(t *testing.T, w world) {
		p := w.newPlayer()
		for words, options := range map[string]session.Options{
			`the game "other"`:    {Game: "other"},
			`version "2"`:         {Endpoint: punch.Config{Version: "2"}},
			"LoadTimeout is 20ns": {LoadTimeout: 20},
		} {
			_, err := p.client.Host(t.Context(), options)
			expectError(t, err, session.ErrInvalid, words)
		}
		p.mustHost(session.Options{Game: "test"})
		expectError(t, p.SendToAll(nil, 0x400), punch.ErrInvalidChannel, "four kinds")

		_, err := session.Host(t.Context(), w.URL, session.Options{StableCode: true, Endpoint: punch.Config{Network: w.Home()}})
		expectError(t, err, session.ErrInvalid, "saved identity")
		_, err = session.Open(w.URL, punch.Config{Network: w.Home(), Admit: func(punch.Key) error { return nil }})
		expectError(t, err, session.ErrInvalid, "Config.Admit")
	})
}

func TestTextInputIsNormalized(t *testing.T) {
	runScenario(t, 1, func(t *testing.T, w world) {
		testLAN := w.Site(natsim.NAT{Kind: natsim.PortRestricted})
		for _, url := range []string{w.URL + "/\r\n", " LAN\r\n"} {
			host := mustGet(session.Host(t.Context(), url, session.Options{
				Endpoint: punch.Config{Network: testLAN.Host()}, PlayerName: "ann\r\n", Name: " friday\n", Password: "sesame\n",
				Public: true, Properties: map[string]string{"map": "dust"},
			}))
			defer host.Close()
			options := session.Options{Endpoint: punch.Config{Network: testLAN.Host()}, Password: "sesame"}
			filters := []session.Filter{{Property: "map", Is: "==", Value: "dust"}, {Property: "map", Value: "dust"}}
			page := mustGet(session.List(t.Context(), url, options, session.Query{Filters: filters}))
			if page.Total != 1 || page.Sessions[0].Name != "friday" {
				t.Fatalf("at %q: found %+v", url, page)
			}
			guest := mustGet(session.Join(t.Context(), url, host.Code(), options))
			defer guest.Close()
			mustSucceed(host.SetName("saturday\n"))
			time.Sleep(propagationDelay)
			if player, name := guest.Members()[0].Name, guest.Info().Name; player != "ann" || name != "saturday" {
				t.Errorf("at %q: the host is %q and the session %q", url, player, name)
			}
		}
	})
}

func TestCallBeforeJoinReturnsErrNotJoined(t *testing.T) {
	runScenario(t, 1, func(t *testing.T, w world) {
		s := w.newPlayer().client.StartHost(session.Options{})
		for _, err := range []error{s.SetReady(true), s.SetPassword("x"), s.Start(), s.SendToAll(nil, punch.Reliable), s.PublishState(nil)} {
			expectError(t, err, session.ErrNotJoined, "Joined")
			expectError(t, err, punch.ErrBusy)
		}
	})
}

func TestMalformedServerURLMatchesErrInvalid(t *testing.T) {
	_, err := session.Open("http://", punch.Config{})
	expectError(t, err, session.ErrInvalid)
	_, err = session.VerifyResult("http://", nil)
	expectError(t, err, punch.ErrInvalid)
}
