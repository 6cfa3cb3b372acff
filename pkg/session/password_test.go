package session_test

import (
	"bytes"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/pkg/natsim"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/punchtest"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

// expectNoPasswordHash checks that s has a password and holds no part of its hash, and returns the field that it does hold.
func expectNoPasswordHash(t *testing.T, s *session.Session, password string) wire.Password {
	t.Helper()
	hash := wire.HashPassword("", password)
	data, field := s.CopyServerData()
	if bytes.Contains(data, hash[:8]) || bytes.Contains(data, hash[24:]) || !s.Info().HasPassword {
		t.Errorf("member %d holds the hash of %q, or HasPassword is false", s.Me(), password)
	}
	return field
}

func TestMembersHoldNothingThatAdmits(t *testing.T) {
	punchtest.Run(t, func(t *testing.T, w *punchtest.World) {
		players := newTestGroup(t, w, 2, session.Options{Password: "first"})
		host, code := players[0], players[0].Code()
		expectEnforced := func(password string) wire.Password {
			t.Helper()
			field := expectNoPasswordHash(t, players[1].Session, password)
			nonMember := newTestPlayer(t, w, punch.Config{})
			replay := nonMember.client.StartJoinWithHash(code, field)
			time.Sleep(propagationDelay)
			expectError(t, replay.Err(), punch.ErrWrongPassword)
			expectError(t, nonMember.tryJoin(code, session.Options{}), punch.ErrWrongPassword)
			mustSucceed(nonMember.mustJoin(code, session.Options{Password: password}).Close())
			return field
		}
		first := expectEnforced("first")
		mustSucceed(host.SetPassword("second"))
		w.Server.Restart()
		time.Sleep(30 * time.Second)
		expectEnforced("second")
		w.Server.Restart()
		time.Sleep(30 * time.Second)
		expectEnforced("second")
		mustSucceed(host.SetPassword("first"))
		time.Sleep(propagationDelay)
		if expectEnforced("first") == first {
			t.Error("equal passwords have equal records, so a host can test guesses against an earlier one")
		}
		mustSucceed(host.SetPassword(""))
		time.Sleep(propagationDelay)
		if newTestPlayer(t, w, punch.Config{}).mustJoin(code, session.Options{}).Info().HasPassword {
			t.Error("HasPassword is true after the password was removed")
		}
	})
}

func TestLANMembersHoldNoPasswordHash(t *testing.T) {
	punchtest.Run(t, func(t *testing.T, w *punchtest.World) {
		site := w.Site(natsim.NAT{Kind: natsim.PortRestricted})
		host := mustGet(session.Host(t.Context(), session.LAN, session.Options{Password: "secret", Endpoint: punch.Config{Network: site.Host()}}))
		defer host.Close()
		guest := mustGet(session.Join(t.Context(), session.LAN, host.Code(), session.Options{Password: "secret", Endpoint: punch.Config{Network: site.Host()}}))
		defer guest.Close()
		expectNoPasswordHash(t, guest, "secret")
	})
}
