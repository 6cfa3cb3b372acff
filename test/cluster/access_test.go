package cluster

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/server/access"
	"github.com/punchthrough-net/punchthrough/internal/server/token"
	"github.com/punchthrough-net/punchthrough/pkg/natsim"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

const secret = "the backend's secret, of 32 bytes"

func tokenFor(subject string) string {
	claims := jwt.RegisteredClaims{Subject: subject, ExpiresAt: jwt.NewNumericDate(time.Now().Add(time.Minute))}
	return mustSucceed(jwt.NewWithClaims(jwt.SigningMethodHS256, claims).SignedString([]byte(secret)))
}

func (s *testCluster) requireTokens() {
	for _, n := range s.nodes {
		n.server.Signaling().SetTokens(mustSucceed(token.NewChecker(token.Config{Secrets: []string{secret}})).Check)
	}
}

// openClientWithSubject returns a client of n with a new key and a token for subject.
func (n *node) openClientWithSubject(subject string) *session.Client {
	return openAtNode(n, punch.Config{Network: n.s.Home(), Token: " Bearer " + tokenFor(subject) + "\r\n"}, session.Open)
}

func (n *node) changeRules(change func(*access.Rules)) {
	panicOnError(n.server.ChangeRules(func(rules *access.Rules) error { change(rules); return nil }))
	time.Sleep(time.Second)
}

func expectError(t *testing.T, err, kind error, substring string) {
	t.Helper()
	if !errors.Is(err, kind) || !strings.Contains(err.Error(), substring) {
		t.Errorf("got %v; expected %v with %q", err, kind, substring)
	}
}

func errorOf[T any](_ T, err error) error { return err }

func TestRequestsWithoutValidTokenAreRefused(t *testing.T) {
	runOnFakeTime(t, func(t *testing.T, s *testCluster) {
		s.requireTokens()
		ctx, noOptions := t.Context(), session.Options{}
		host := mustSucceed(s.nodes[0].openClientWithSubject("a").Host(ctx, noOptions))
		listener := mustSucceed(openAtNode(s.nodes[0], punch.Config{Network: s.Home(), Token: tokenFor("b")}, punch.Open).Host(ctx))
		for token, expectedText := range map[string]string{"": "requires a token", "abc": "not a JWT", tokenFor("c") + "AAAA": "not signed"} {
			config := punch.Config{Network: s.Home(), Token: token}
			client, endpoint := openAtNode(s.nodes[1], config, session.Open), openAtNode(s.nodes[1], config, punch.Open)
			for _, err := range []error{
				errorOf(client.Host(ctx, noOptions)), errorOf(client.Join(ctx, host.Code(), noOptions)), errorOf(client.QuickMatch(ctx, noOptions)),
				errorOf(client.List(ctx, session.Query{})), errorOf(endpoint.Host(ctx)), errorOf(endpoint.Dial(ctx, listener.Code())),
			} {
				expectError(t, err, punch.ErrToken, expectedText)
			}
		}
		a, b := connectPeers(t, listener, openAtNode(s.nodes[2], punch.Config{Network: s.Home(), Token: tokenFor("c")}, punch.Open))
		if a.Subject() != "c" || b.Subject() != "b" {
			t.Errorf("the subjects are %q and %q", a.Subject(), b.Subject())
		}
	})
}

func TestSlotAndBansFollowTokenSubject(t *testing.T) {
	runOnFakeTime(t, func(t *testing.T, s *testCluster) {
		s.requireTokens()
		ctx, noOptions := t.Context(), session.Options{}
		host := mustSucceed(s.nodes[0].openClientWithSubject("a").Host(ctx, session.Options{MaxPlayers: 2}))
		first := mustSucceed(s.nodes[1].openClientWithSubject("b").Join(ctx, host.Code(), noOptions))
		second := mustSucceed(s.nodes[2].openClientWithSubject("b").Join(ctx, host.Code(), noOptions))
		expectError(t, waitForEvent[session.Ended](t, first).Err, session.ErrReplaced, "")
		expectConsistentSession(t, host, second)
		if second.Me() != first.Me() || host.Members()[1].Subject != "b" {
			t.Errorf("members: %+v", host.Members())
		}
		panicOnError(host.SetMaxPlayers(8))
		panicOnError(host.Ban(second.Me(), ""))
		waitForEvent[session.Ended](t, second)
		bannedPlayer := s.nodes[1].openClientWithSubject("b")
		expectError(t, errorOf(bannedPlayer.Join(ctx, host.Code(), noOptions)), session.ErrBanned, "")

		party := mustSucceed(s.nodes[1].openClientWithSubject("c").Host(ctx, noOptions))
		follower := mustSucceed(bannedPlayer.Join(ctx, party.Code(), noOptions))
		time.Sleep(time.Second)
		mustSucceed(session.Join(ctx, "", host.Code(), session.Options{Party: party}))
		expectError(t, waitForEvent[session.Ended](t, waitForEvent[session.PartyMoved](t, follower).Session).Err, session.ErrBanned, "")
	})
}

func TestSessionSurvivesTokenExpiry(t *testing.T) {
	runOnFakeTime(t, func(t *testing.T, s *testCluster) {
		s.requireTokens()
		ctx, noOptions, guest := t.Context(), session.Options{}, s.nodes[1].openClientWithSubject("b")
		host := mustSucceed(s.nodes[0].openClientWithSubject("a").Host(ctx, noOptions))
		member := mustSucceed(guest.Join(ctx, host.Code(), noOptions))
		time.Sleep(2 * time.Minute)
		s.nodes[0].crashServer()
		expectConsistentSession(t, host, member)
		expectError(t, errorOf(guest.Host(ctx, noOptions)), punch.ErrToken, "expired")
		panicOnError(guest.SetToken(tokenFor("a")))
		expectError(t, errorOf(guest.Host(ctx, noOptions)), punch.ErrToken, "subject differs")
		panicOnError(guest.SetToken(tokenFor("b")))
		mustSucceed(guest.Host(ctx, noOptions))
	})
}

func TestOperatorRulesApplyOnEveryNode(t *testing.T) {
	runOnFakeTime(t, func(t *testing.T, s *testCluster) {
		ctx, noOptions, home := t.Context(), session.Options{}, s.Home(natsim.PortRestricted)
		members := s.createLobby()
		bannedPlayer := mustSucceed(openAtNode(s.nodes[1], punch.Config{Network: home}, session.Open).Join(ctx, members[0].Code(), noOptions))
		s.nodes[2].changeRules(func(r *access.Rules) { r.Bans[access.AddressTarget(home.Site().PublicAddr())] = "spam" })
		expectError(t, waitForEvent[session.Ended](t, bannedPlayer).Err, punch.ErrBarred, "spam")
		expectError(t, errorOf(openAtNode(s.nodes[1], punch.Config{Network: home}, session.Open).Host(ctx, noOptions)), punch.ErrBarred, "banned")

		listener := mustSucceed(s.nodes[0].openEndpoint().Host(ctx))
		s.nodes[1].changeRules(func(r *access.Rules) { r.Minimums[""] = access.Minimum{Version: "2", Message: "get 2"} })
		expectError(t, errorOf(s.nodes[2].openClient().Join(ctx, members[0].Code(), noOptions)), punch.ErrOutdated, "get 2")
		mustSucceed(openAtNode(s.nodes[2], punch.Config{Network: s.Home(), Version: "2.1"}, session.Open).Host(ctx, noOptions))
		s.nodes[1].changeRules(func(r *access.Rules) { r.Games = []string{"dodgeball"} })
		expectError(t, errorOf(s.nodes[2].openEndpoint().Host(ctx)), punch.ErrBarred, "does not serve this game")

		// Existing sessions continue, and the rules survive the loss of both a node and the store.
		s.memory.Stop()
		if err := s.nodes[1].server.ChangeRules(func(*access.Rules) error { return nil }); err == nil {
			t.Error("the rules changed without the store")
		}
		s.memory.StartEmpty()
		s.nodes[0].crashServer()
		s.nodes[0].startServer(true)
		time.Sleep(10 * time.Second)
		expectConsistentSession(t, members...)
		if len(s.nodes[0].server.Rules().Bans) != 1 || listener.Err() != nil {
			t.Errorf("rules: %+v; the listener: %v", s.nodes[0].server.Rules(), listener.Err())
		}

		s.nodes[2].changeRules(func(r *access.Rules) {
			for _, code := range []string{members[0].Code(), listener.Code()} {
				r.Closed[mustSucceed(wire.ParseCode(code)).String()] = access.Closure{Until: time.Now().Add(access.ClosureDuration), Reason: "its name"}
			}
		})
		expectError(t, listener.Err(), punch.ErrBarred, "its name")
		for _, m := range members {
			expectError(t, m.Err(), punch.ErrBarred, "its name")
		}
	})
}
