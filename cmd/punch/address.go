package main

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"strings"

	"github.com/punchthrough-net/punchthrough/internal/platform/cmdline"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/tunnel"
)

// A gameAddress is a flag that holds HOST:PORT, or just a port on this machine.
type gameAddress struct{ netip.AddrPort }

func (a *gameAddress) UnmarshalText(text []byte) error {
	address := cmdline.TrimAddress(string(text))
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		host, port = "", address
	}
	if _, err := wire.ParsePort(port); err != nil && port != "0" {
		return fmt.Errorf("%w; give HOST:PORT, such as 127.0.0.1:5920", err)
	}
	resolved, err := net.ResolveUDPAddr("udp", net.JoinHostPort(cmp.Or(host, "127.0.0.1"), port))
	if err != nil {
		return fmt.Errorf("%w; give HOST:PORT, such as 127.0.0.1:5920", err)
	}
	a.AddrPort = netip.AddrPortFrom(resolved.AddrPort().Addr().Unmap(), uint16(resolved.Port))
	return nil
}

// gameAddresses is a flag that holds a gameAddress, or a range in which FIRST-LAST replaces the port.
type gameAddresses struct{ addresses []netip.AddrPort }

func (a *gameAddresses) UnmarshalText(text []byte) error {
	// Editors and chat programs replace a range's hyphen with a dash.
	address := cmdline.TrimAddress(strings.NewReplacer("–", "-", "—", "-").Replace(string(text)))
	portStart := strings.LastIndex(address, ":") + 1
	firstText, lastText, isRange := strings.Cut(address[portStart:], "-")
	var first gameAddress
	if err := first.UnmarshalText([]byte(address[:portStart] + firstText)); err != nil {
		return err
	}
	a.addresses = []netip.AddrPort{first.AddrPort}
	if !isRange {
		return nil
	}
	last, err := wire.ParsePort(strings.TrimSpace(lastText))
	if err != nil {
		return fmt.Errorf("%w; give a range as FIRST-LAST, such as 2302-2306", err)
	}
	if last < first.Port() || last-first.Port() >= tunnel.MaxPorts {
		return fmt.Errorf("the range is %d-%d; expected FIRST-LAST in rising order, with at most %d ports", first.Port(), last, tunnel.MaxPorts)
	}
	for offset := range last - first.Port() {
		a.addresses = append(a.addresses, netip.AddrPortFrom(first.Addr(), first.Port()+offset+1))
	}
	return nil
}

// extractServerURL returns the server URL in text, or [punch.NoServer] if it has none. text may be
// an invite, which is all that most players receive.
func extractServerURL(text string) string {
	if invite, err := tunnel.ParseInvite(text); err == nil {
		return invite.Server()
	}
	text = strings.TrimSpace(text)
	if _, err := wire.ParseDedicatedAddress(text); err == nil || text == "" || normalizeAnswer(text) == punch.NoServer {
		return punch.NoServer
	}
	return text
}

// newNoServerError returns the error for operation, which needs a server, when [extractServerURL]
// finds none.
func newNoServerError(operation string) error {
	return fmt.Errorf("%s needs --server URL, as rendezvousd prints it; an invite with /direct in it names no server", operation)
}
