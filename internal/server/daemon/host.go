package daemon

import (
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"strings"

	"github.com/punchthrough-net/punchthrough/internal/platform/cmdline"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// isBlank reports whether text has only white space and quotes. Text such as "https://", which an
// unset variable in "https://$HOST" leaves, is not blank and must not select a flag's default.
func isBlank(text []byte) bool { return strings.Trim(string(text), " \t\r\n\"'") == "" }

// A Host is a flag value that holds a DNS name or IP address for other machines to connect to.
type Host string

// UnmarshalText parses a host with no port or path. Blank text gives the empty Host.
func (h *Host) UnmarshalText(text []byte) error {
	name := strings.Trim(cmdline.TrimAddress(string(text)), "[]")
	host, err := wire.ParseHost(name)
	if err != nil && !isBlank(text) {
		return fmt.Errorf("%w; give the name or address alone, with no port or path", err)
	}
	*h = Host(host)
	return nil
}

// An IP is a flag value that holds an IP address.
type IP struct{ netip.Addr }

// UnmarshalText parses an IP address. Blank text gives the zero IP.
func (ip *IP) UnmarshalText(text []byte) error {
	err := ip.Addr.UnmarshalText([]byte(strings.Trim(cmdline.TrimAddress(string(text)), "[]")))
	if err != nil || !ip.IsValid() && !isBlank(text) {
		return fmt.Errorf("%q is not an IP address; give one such as 203.0.113.7, with no port", text)
	}
	return nil
}

// A HostPort is a flag value that holds a [Host] and a port. The default port is
// [wire.DefaultPort].
type HostPort string

// turnURI matches a TURN URI (RFC 7065), but not the host name "turn" with a port.
var turnURI = regexp.MustCompile(`(?i)^turn:(?://)?([^?]*[^?0-9][^?]*)(?:\?transport=udp)?$`)

// UnmarshalText parses HOST or HOST:PORT, with an optional turn: scheme.
func (h *HostPort) UnmarshalText(text []byte) error {
	if isBlank(text) {
		*h = ""
		return nil
	}
	address := turnURI.ReplaceAllString(strings.Trim(string(text), " \t\r\n\"'/"), "$1")
	name, port, err := net.SplitHostPort(address)
	if err != nil {
		name, port = strings.Trim(address, "[]"), strconv.Itoa(wire.DefaultPort)
	}
	name, err = wire.ParseHost(name)
	if err == nil {
		_, err = wire.ParsePort(port)
	}
	if err != nil {
		return fmt.Errorf("%w; give the HOST:PORT that players can reach", err)
	}
	*h = HostPort(net.JoinHostPort(name, port))
	return nil
}
