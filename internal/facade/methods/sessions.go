package methods

import (
	"github.com/punchthrough-net/punchthrough/internal/facade"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

func newSessionMethods() Table {
	return Table{
		"session_host": func(p *Params) Action {
			options := readSessionOptions(p)
			return StartSource(p, func(c *facade.Client) (facade.Handle, error) { return c.Host(options) })
		},
		"session_join": func(p *Params) Action {
			code, options := p.Text(p.Require("code")), readSessionOptions(p)
			return StartSource(p, func(c *facade.Client) (facade.Handle, error) { return c.Join(code, options) })
		},
		"session_quick_match": func(p *Params) Action {
			filters, options := readFilters(p), readSessionOptions(p)
			return StartSource(p, func(c *facade.Client) (facade.Handle, error) { return c.QuickMatch(options, filters) })
		},
		"search": func(p *Params) Action {
			query := readQuery(p)
			return StartSource(p, func(c *facade.Client) (facade.Handle, error) { return c.Search(query) })
		},
		"search_listings": func(p *Params) Action {
			return WithSource(p, func(s *facade.Search) (any, error) {
				listings, err := s.Listings()
				return EncodeList(listings, EncodeListing), err
			})
		},
		"session_invite_parse": func(p *Params) Action {
			text := p.Text(p.Require("text"))
			return func() (any, error) {
				invite, err := session.ParseInvite(text)
				return Object{"server_url": invite.Server(), "code": invite.Code()}, err
			}
		},
		"session_invite":      newQuery(func(s *facade.Session) any { return s.SDK.Invite() }),
		"session_info":        newQuery(func(s *facade.Session) any { return EncodeInfo(s.SDK) }),
		"session_is_host":     newQuery(func(s *facade.Session) any { return s.IsHost() }),
		"session_clock":       newQuery(func(s *facade.Session) any { return s.SDK.Clock().Microseconds() }),
		"session_standby_lag": newQuery(func(s *facade.Session) any { return s.SDK.StandbyLag().Microseconds() }),
		"session_members":     newQuery(func(s *facade.Session) any { return EncodeList(s.SDK.Members(), EncodeMember) }),
		"session_member": func(p *Params) Action {
			id := p.Uint32(p.Require("id"))
			return WithSource(p, func(s *facade.Session) (any, error) {
				member, err := s.FindMember(id)
				return EncodeMember(member), err
			})
		},
		"session_stats": func(p *Params) Action {
			member := p.Uint32(p.Require("member"))
			return WithSource(p, func(s *facade.Session) (any, error) {
				stats, err := s.FindStats(member)
				return EncodeStats(stats), err
			})
		},
		"session_signed_result": func(p *Params) Action {
			return WithSource(p, func(s *facade.Session) (any, error) {
				signed, err := s.SignedResult()
				return Object{"data": copyData(signed)}, err
			})
		},
		"verify_result": func(p *Params) Action {
			serverURL, signed := p.Text(p.Require("server_url")), readPayload(p)
			return func() (any, error) {
				result, err := session.VerifyResult(serverURL, signed)
				return encodeResult(result), facade.AsArgumentError(err)
			}
		},
	}
}

// newQuery returns a method that has no parameter but a session, and whose result is from read.
func newQuery(read func(*facade.Session) any) Method {
	return func(p *Params) Action {
		return WithSource(p, func(s *facade.Session) (any, error) { return read(s), nil })
	}
}
