package tunnel

import (
	"net/netip"
	"slices"
	"sync"
)

// A sourceSet holds the local addresses of one guest's sockets, which the game sees as that
// player's source addresses. It is safe for concurrent use.
type sourceSet struct {
	mu         sync.Mutex
	byProtocol [TCP + 1][]netip.AddrPort
}

// addSource adds address for protocol, until removeSource is called.
func (s *sourceSet) addSource(protocol Protocol, address netip.AddrPort) (removeSource func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	address = netip.AddrPortFrom(address.Addr().Unmap(), address.Port())
	s.byProtocol[protocol] = append(s.byProtocol[protocol], address)
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		index := slices.Index(s.byProtocol[protocol], address)
		s.byProtocol[protocol] = slices.Delete(s.byProtocol[protocol], index, index+1)
	}
}

// listSources returns the addresses for protocol, oldest first.
func (s *sourceSet) listSources(protocol Protocol) []netip.AddrPort {
	if protocol > TCP {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.byProtocol[protocol])
}
