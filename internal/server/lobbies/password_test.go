package lobbies

import (
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/lobby"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/server/serverkey"
)

// expectPasswordEnforced checks that the lobby of s admits a new player with passwordHash and no other.
func expectPasswordEnforced(t *testing.T, s *fakeServer, passwordHash wire.Password) {
	t.Helper()
	l, c := s.Find(wire.Code{}), &fakeClient{key: wire.Key{9}}
	if status := s.CheckAdmission(l, c, []wire.Key{c.key}, passwordHash); status != lobby.Allowed {
		t.Errorf("the password is refused: %+v", status)
	}
	for _, wrong := range []wire.Password{{}, l.state.Settings.Password, wire.HashPassword("game", "wrong")} {
		if s.CheckAdmission(l, c, []wire.Key{c.key}, wrong).Code != wire.StatusWrongPassword {
			t.Errorf("the hash %x is not refused", wrong)
		}
	}
}

// issueKeys returns working keys of seed 1 that renew previous, or are unrelated to any if that is nil.
func issueKeys(t *testing.T, previous *serverkey.Keys) *serverkey.Keys {
	t.Helper()
	keys, err := serverkey.ParseKeys(serverkey.Seed{1}.IssueWorkingKey(previous, time.Now().Add(time.Hour)).Format())
	if err != nil {
		t.Fatal(err)
	}
	return keys
}

func TestRestoredCopyEnforcesPasswordAfterKeyRenewal(t *testing.T) {
	keys, passwordHash := serverkey.Seed{1}.Keys(), wire.HashPassword("game", "secret")
	for name, stored := range map[string]wire.Password{"plain hash": passwordHash, "sealed": keys.SealPassword(passwordHash)} {
		t.Run(name, func(t *testing.T) {
			s := newFakeServer(t, keys)
			l, clients := s.createLobby(wire.Password{}, 1)
			l.state.Settings.Password = stored
			s.commitChanges(s.now, l)
			restarted := newFakeServer(t, issueKeys(t, keys))
			restarted.resumeMember(clients[0], clients[0].resume)
			expectPasswordEnforced(t, restarted, passwordHash)
		})
	}
}

func TestLiveLobbyEnforcesPasswordUnderUnrelatedKeys(t *testing.T) {
	s, passwordHash := newFakeServer(t, serverkey.Seed{1}.Keys()), wire.HashPassword("game", "secret")
	s.createLobby(passwordHash, 1)
	s.SetKeys(issueKeys(t, nil))
	expectPasswordEnforced(t, s, passwordHash)
}
