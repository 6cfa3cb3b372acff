package signaling

import (
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/lobby"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/server/access"
	"github.com/punchthrough-net/punchthrough/internal/server/serverkey"
)

// SetKeys replaces the server's keys. Established links continue.
func (s *Server) SetKeys(keys *serverkey.Keys) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.keys = keys
	s.lobbies.SetKeys(keys)
}

// SetTokens replaces the token verifier. Tokens that were already accepted stay valid.
func (s *Server) SetTokens(tokens access.TokenVerifier) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.policy.tokens = tokens
}

// SetRules replaces the operator's rules, expels the players that rules bans, and ends the sessions that it closes.
func (s *Server) SetRules(rules *access.Rules) {
	s.runLocked(func(now time.Time) {
		s.policy.rules = rules
		for _, c := range s.clients.byID {
			if status := s.policy.checkBan(c); status != lobby.Allowed {
				s.expelClient(now, c, status)
			}
		}
		s.lobbies.ExpelBanned(now)
		for text := range rules.Closed {
			if code, err := wire.ParseCode(text); err == nil && rules.CheckCode(now, code) != lobby.Allowed {
				s.endSession(now, code, rules.CheckCode(now, code))
			}
		}
	})
}

// expelClient revokes the codes, memberships and pairs of c, with reason.
func (s *Server) expelClient(now time.Time, c *client, reason wire.Status) {
	for id := range c.codes {
		s.listeners.revokeListener(now, c, id, reason)
	}
	s.lobbies.ExpelClient(now, c, reason)
	s.pairs.detachAll(c)
}

// endSession ends the lobby or listener with code, if it is on this node, with reason.
func (s *Server) endSession(now time.Time, code wire.Code, reason wire.Status) {
	if instance := s.lobbies.Find(code); instance != nil {
		s.lobbies.End(now, instance, reason)
	} else if entry, found := s.codes.directory.Find(code); found && entry.Node == 0 {
		s.listeners.revokeListener(now, s.clients.byID[entry.Link], entry.ID, reason)
	}
}
