package signaling

import (
	"bytes"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// A SessionInfo describes a session, public or private, to the operator.
type SessionInfo struct {
	Code       wire.Code
	Game       wire.Game
	Name       string
	Public     bool
	Phase      wire.Phase
	Players    int
	MaxPlayers int
	// Created is zero for a private listener, whose entry does not record it.
	Created time.Time
}

// Sessions returns at most maxCount of this node's sessions in code order, starting
// at from. It scans all codes under the lock, so it is for the operator only.
func (s *Server) Sessions(from wire.Code, maxCount int) []SessionInfo {
	s.mu.Lock()
	defer s.mu.Unlock()
	page := codePage{from: from, codes: make([]wire.Code, 0, maxCount)}
	for code := range s.lobbies.Codes() {
		page.addCode(code)
	}
	for _, c := range s.clients.byID {
		for _, code := range c.codes {
			page.addCode(code)
		}
	}
	sessions := make([]SessionInfo, 0, len(page.codes))
	for _, code := range page.codes {
		if info, ok := s.describeSession(code); ok {
			sessions = append(sessions, info)
		}
	}
	return sessions
}

// A codePage keeps the lowest cap(codes) codes that are not below from, in order.
type codePage struct {
	from  wire.Code
	codes []wire.Code
}

func compareCodes(a, b wire.Code) int { return bytes.Compare(a[:], b[:]) }

func (p *codePage) addCode(code wire.Code) {
	index, isDuplicate := slices.BinarySearchFunc(p.codes, code, compareCodes)
	if capacity := cap(p.codes); !isDuplicate && index < capacity && compareCodes(code, p.from) >= 0 {
		p.codes = slices.Insert(p.codes[:min(len(p.codes), capacity-1)], index, code)
	}
}

// describeSession describes the local lobby or listener with code, and reports whether there is one.
func (s *Server) describeSession(code wire.Code) (SessionInfo, bool) {
	if instance := s.lobbies.Find(code); instance != nil {
		state := instance.InspectState()
		return SessionInfo{
			Code: code, Game: state.Origin.Game, Name: state.Settings.Name, Public: state.Settings.Public, Phase: state.Round.Phase,
			Players: state.PlayerCount(), MaxPlayers: state.Settings.MaxPlayers, Created: time.UnixMilli(state.Origin.Created),
		}, true
	}
	entry, found := s.codes.directory.Find(code)
	host := s.clients.byID[entry.Link]
	if !found || entry.Node != 0 || host == nil {
		return SessionInfo{}, false // its host has moved to a later link
	}
	info := SessionInfo{Code: code, Game: entry.Game, Phase: wire.Playing, Players: host.guestCounts[entry.ID], MaxPlayers: entry.MaxPlayers}
	if listing := entry.Listing; listing != nil {
		info.Name, info.Public, info.Created = listing.Name, true, time.UnixMilli(listing.Created)
		info.Players, info.MaxPlayers = listing.Players, listing.MaxPlayers
	}
	return info, true
}

// SharedAddress samples up to 256 clients. If all have one address, it returns
// that address and the sample size; otherwise sampleSize is zero.
func (s *Server) SharedAddress() (shared netip.Addr, sampleSize int) {
	const maxSampleSize = 256
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.clients.byID {
		addr := c.path.remote.Addr()
		if sampleSize > 0 && addr != shared {
			return netip.Addr{}, 0
		}
		shared = addr
		sampleSize++
		if sampleSize == maxSampleSize {
			break
		}
	}
	return shared, sampleSize
}

// A MemberInfo describes a player in a session to the operator.
type MemberInfo struct {
	Name, Subject string
	Key           wire.Key
	Host          bool
	// Addr is zero for a player that is not connected to the server.
	Addr netip.Addr
}

// Members returns the players in the session with code. If the session is on another node, it returns that node's URL instead.
func (s *Server) Members(code wire.Code) (members []MemberInfo, nodeURL string, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	addMember := func(m MemberInfo, c *client) {
		if c != nil {
			m.Key, m.Subject, m.Addr = c.Key(), c.Subject(), c.path.remote.Addr()
		}
		members = append(members, m)
	}
	entry, found := s.codes.directory.Find(code)
	instance := s.lobbies.Find(code)
	switch {
	case !found:
		return nil, "", fmt.Errorf("there is no session %v", code)
	case entry.Node != 0:
		return nil, s.codes.redirectTo(entry.Node).Detail, nil
	case instance != nil:
		state := instance.InspectState()
		for _, m := range state.Members {
			var c *client
			if binding := instance.Binding(m.ID); binding != nil {
				c = binding.Client.(*client)
			}
			addMember(MemberInfo{Name: m.Profile.Name, Subject: m.Subject, Key: m.Key, Host: m.ID == state.HostState.Host}, c)
		}
	default:
		host := s.clients.byID[entry.Link]
		addMember(MemberInfo{Host: true}, host)
		for _, end := range host.pairEnds.All() {
			if end.listenerID == entry.ID {
				addMember(MemberInfo{Key: end.pair.joiner.peerKey()}, end.otherEnd().client)
			}
		}
	}
	return members, "", nil
}
