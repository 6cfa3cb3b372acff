package rendezvous

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/punchthrough-net/punchthrough/internal/platform/files"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/server/daemon"
)

// BuiltIn is the name of the server's own relay in a relay list, the status page and metrics.
const BuiltIn = "built-in"

// A Relay is a TURN server that accepts TURN REST credentials. The zero value is the built-in
// relay.
type Relay struct {
	// Address is the HOST:PORT at which players and this server reach it.
	Address string
	Secret  string
	// TLSPort is its TLS port, or 0 if it has none.
	TLSPort uint16
}

func (r Relay) isBuiltIn() bool { return r.Address == "" }

// ParseRelays parses text, in which each line is "HOST:PORT SECRET [tls=PORT]" or [BuiltIn]. It
// skips blank lines, exact duplicates and lines that start with #. Its errors never quote a line,
// since any word may be a secret.
func ParseRelays(text string) ([]Relay, error) {
	var relays []Relay
	for i, line := range files.SplitLines(text) {
		fields := strings.Fields(line)
		if len(fields) == 0 || strings.HasPrefix(fields[0], "#") {
			continue
		}
		relay, err := parseRelay(fields)
		if err == nil && slices.Contains(relays, relay) {
			continue
		}
		if err == nil && slices.ContainsFunc(relays, func(r Relay) bool { return r.Address == relay.Address }) {
			err = errors.New("that relay is listed already, with another secret or TLS port")
		}
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", i+1, err)
		}
		relays = append(relays, relay)
	}
	if len(relays) == 0 || len(relays) > wire.MaxRelays {
		return nil, fmt.Errorf("it lists %d relays; expected from 1 to %d", len(relays), wire.MaxRelays)
	}
	return relays, nil
}

var errRelayLine = errors.New("write HOST:PORT, a space and the secret, and if the relay takes TLS a space and tls=PORT; " +
	"or " + BuiltIn + " alone, for this server's own")

func parseRelay(fields []string) (Relay, error) {
	if strings.EqualFold(strings.ReplaceAll(strings.Join(fields, ""), "-", ""), "builtin") {
		return Relay{}, nil
	}
	var address daemon.HostPort
	// The port is required, so that a secret in the first field is never resolved as a host name.
	_, _, err := net.SplitHostPort(fields[0])
	if err != nil || len(fields) < 2 || len(fields) > 3 || address.UnmarshalText([]byte(fields[0])) != nil || address == "" {
		return Relay{}, errRelayLine
	}
	relay := Relay{Address: string(address), Secret: fields[1]}
	if len(fields) == 3 {
		text, named := strings.CutPrefix(strings.ToLower(fields[2]), "tls=")
		port, err := wire.ParsePort(text)
		relay.TLSPort = port
		if !named || err != nil {
			return Relay{}, errRelayLine
		}
	}
	return relay, nil
}
