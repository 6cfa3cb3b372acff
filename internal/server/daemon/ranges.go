package daemon

import (
	"fmt"
	"net/netip"
	"strings"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// Ranges is the value of a repeatable flag. Each occurrence lists CIDR ranges or single addresses,
// separated by commas or spaces.
type Ranges struct{ Prefixes []netip.Prefix }

// UnmarshalText adds the ranges in text.
func (r *Ranges) UnmarshalText(text []byte) error {
	for field := range strings.FieldsSeq(strings.ReplaceAll(string(text), ",", " ")) {
		prefix, err := netip.ParsePrefix(field)
		if addr, addrErr := netip.ParseAddr(field); addrErr == nil {
			prefix, err = addr.Prefix(addr.BitLen())
		}
		if err != nil {
			return fmt.Errorf("%q is neither a range, such as 10.0.0.0/8, nor an address", field)
		}
		r.Prefixes = append(r.Prefixes, prefix)
	}
	return nil
}

// Ports is a flag that holds a range of ports, such as "49152-65535".
type Ports struct{ First, Last uint16 }

// UnmarshalText parses FIRST-LAST.
func (p *Ports) UnmarshalText(text []byte) error {
	low, high, _ := strings.Cut(string(text), "-")
	first, firstErr := wire.ParsePort(strings.TrimSpace(low))
	last, lastErr := wire.ParsePort(strings.TrimSpace(high))
	if firstErr != nil || lastErr != nil || last < first {
		return fmt.Errorf("%q is not a range of ports, such as 49152-65535", text)
	}
	*p = Ports{first, last}
	return nil
}
