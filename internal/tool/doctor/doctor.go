// Package doctor diagnoses a player's network and gives advice for each problem. It runs concurrent
// probes against the server, and then evaluates their results without I/O.
package doctor

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"net/url"
	"strconv"
	"sync"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/client/portmap"
	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

const (
	// totalTimeout bounds all probes. Removing a port mapping may take another 500 ms.
	totalTimeout = 2700 * time.Millisecond
	// maxAddrs is the maximum number of server addresses tried in each address family.
	maxAddrs = 4
)

// Config configures [Run]. Server and Network are required.
type Config struct {
	Server  wire.ServerURL
	Network socket.Network
	// Proxy and IsProxyOptional are as in [socket.Dialer].
	Proxy           func(address string) (*url.URL, error)
	IsProxyOptional bool
	// Port is the local UDP port whose filtering is tested. Zero selects a free port.
	Port uint16
	// Router is used to test port mapping. If nil, that test is skipped.
	Router *Router
	// OS, a value of GOOS, and Program, a path, are used in the suggested firewall rule.
	OS, Program string
}

// A Router maps ports, as the functions of package portmap do.
type Router struct {
	Probe func(context.Context) ([]portmap.Mapping, error)
	Keep  func(ctx context.Context, port uint16, log *slog.Logger, changed func(portmap.Mapping))
}

// A diagnosis holds the configuration and the probe results of one [Run].
type diagnosis struct {
	Config
	localPrefixes               []netip.Prefix
	localPrefixesErr, lookupErr error
	ipv4, ipv6                  familyResults
	tcp, tls                    handshakeResult
}

// Run diagnoses the network, and returns the problems that it finds in the report. It returns an error
// only if ctx ends or config.Port cannot be opened.
func Run(ctx context.Context, config Config) (Report, error) {
	limited, cancel := context.WithTimeout(ctx, totalTimeout)
	defer cancel()
	e := &diagnosis{Config: config}
	e.localPrefixes, e.localPrefixesErr = e.Network.Addrs()

	var probes sync.WaitGroup
	probes.Go(func() { e.tcp = e.probeStream(limited, e.Server.Port, false) })
	if e.Server.TLSPort != 0 {
		probes.Go(func() { e.tls = e.probeStream(limited, e.Server.TLSPort, true) })
	}
	err := e.probeFamilies(limited)
	if err != nil {
		cancel()
	}
	probes.Wait()
	switch {
	case ctx.Err() != nil:
		return Report{}, ctx.Err()
	case err != nil:
		return Report{}, err
	}
	return e.buildReport(), nil
}

func (e *diagnosis) probeStream(ctx context.Context, port uint16, secure bool) handshakeResult {
	dialer := socket.Dialer{Network: e.Network, Proxy: e.Proxy, IsProxyOptional: e.IsProxyOptional}
	stream, err := dialer.Dial(ctx, e.formatAddress(port), secure)
	if err != nil {
		return handshakeResult{err: err}
	}
	v := newServerConn(newStreamGroup(stream), e.Server, nil)
	defer v.close()
	return v.performHandshake(ctx)
}

// probeFamilies probes IPv4 and IPv6 separately, so that a success in one does not hide a failure in
// the other.
func (e *diagnosis) probeFamilies(ctx context.Context) error {
	var addrs []netip.Addr
	addrs, e.lookupErr = e.Network.Lookup(ctx, e.Server.Host)
	for _, addr := range addrs {
		s := &e.ipv4
		if addr.Is6() {
			s = &e.ipv6
		}
		if len(s.servers) < maxAddrs {
			s.servers = append(s.servers, netip.AddrPortFrom(addr, e.Server.Port))
		}
	}
	var families sync.WaitGroup
	defer families.Wait()
	port := e.Port
	for _, s := range []*familyResults{&e.ipv4, &e.ipv6} {
		if len(s.servers) == 0 {
			continue
		}
		main, err := e.openSockets(s.servers[0], port)
		if err != nil && port != 0 {
			return fmt.Errorf("open UDP port %d: %w; stop the program that has it, or choose another", port, err)
		} else if err != nil {
			s.err = err
			continue
		}
		families.Go(func() { e.probeFamily(ctx, s, main) })
		port = 0 // only one socket can bind Config.Port
	}
	return nil
}

// openSockets opens one UDP socket for each of ports, to probe server. Port 0 selects a free port.
func (e *diagnosis) openSockets(server netip.AddrPort, ports ...uint16) (*socketGroup, error) {
	bind := netip.IPv6Unspecified()
	if server.Addr().IsLoopback() {
		bind = server.Addr() // no other interface needs to receive
	}
	s := newSocketGroup()
	for _, port := range ports {
		conn, err := e.Network.ListenUDP(netip.AddrPortFrom(bind, port))
		if err != nil {
			s.close()
			return nil, err
		}
		s.addSocket(conn)
	}
	return s, nil
}

func (e *diagnosis) formatAddress(port uint16) string {
	return net.JoinHostPort(e.Server.Host, strconv.Itoa(int(port)))
}
