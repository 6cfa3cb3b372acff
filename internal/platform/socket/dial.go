//go:build !js

package socket

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
)

// connectionAttemptDelay is the delay before the next address of a host is tried (RFC 8305 §5).
const connectionAttemptDelay = 250 * time.Millisecond

// directAttemptDelay is how long an optional proxy may take before a direct connection is tried too.
const directAttemptDelay = time.Second

// A Dialer opens streams.
type Dialer struct {
	Network Network
	// Proxy returns the proxy to use for an address, as [ProxyFromEnvironment]
	// does. If it is nil, or returns nil, the stream is direct.
	Proxy func(address string) (*url.URL, error)
	// IsProxyOptional makes Dial connect directly if Proxy fails, or if the proxy fails or is slow.
	IsProxyOptional bool
}

// NewDialer returns a dialer that connects through proxy, in the syntax of [ParseProxy]. If proxy is empty
// and network is [System], the dialer uses [FindSystemProxy], and that proxy is optional.
func NewDialer(network Network, proxy string) (Dialer, error) {
	dialer := Dialer{Network: network}
	if proxy != "" {
		parsed, err := ParseProxy(proxy)
		dialer.Proxy = func(string) (*url.URL, error) { return parsed, nil }
		return dialer, err
	}
	if network == System {
		dialer.Proxy, dialer.IsProxyOptional = FindSystemProxy, true
	}
	return dialer, nil
}

// Dial opens a stream to address, a host and port, inside TLS if secure. Through
// a proxy, the proxy resolves the host, and the packets read have the proxy's
// address as their Remote. Only ctx limits how long it takes.
func (d Dialer) Dial(ctx context.Context, address string, secure bool) (Conn, error) {
	conn, err := d.dialStream(ctx, address, secure)
	if err != nil {
		return nil, fmt.Errorf("connect to %q: %w", address, err)
	}
	return NewStream(conn), nil
}

func (d Dialer) dialStream(ctx context.Context, address string, secure bool) (net.Conn, error) {
	host, _, err := splitAddress(address)
	if err != nil {
		return nil, err
	}
	var proxy *url.URL
	if d.Proxy != nil {
		proxy, err = d.Proxy(address)
	}
	dialThrough := func(via *url.URL) dialAttempt {
		return func(ctx context.Context) (net.Conn, error) {
			conn, err := d.dialTCP(ctx, via, address)
			if err != nil || !secure {
				return conn, err
			}
			return handshakeTLS(ctx, conn, clientConfig(host))
		}
	}
	switch {
	case err != nil && d.IsProxyOptional:
		conn, directErr := dialThrough(nil)(ctx)
		if directErr != nil {
			return nil, errors.Join(err, directErr)
		}
		return conn, nil
	case err != nil:
		return nil, err
	case proxy != nil && d.IsProxyOptional:
		return raceAttempts(ctx, directAttemptDelay, dialThrough(proxy), dialThrough(nil))
	default:
		return dialThrough(proxy)(ctx)
	}
}

// dialTCP connects to address through the proxy via, or directly if via is nil.
func (d Dialer) dialTCP(ctx context.Context, via *url.URL, address string) (net.Conn, error) {
	if via == nil {
		return d.dialDirect(ctx, address)
	}
	conn, err := d.dialViaProxy(ctx, via, address)
	if err != nil {
		return nil, fmt.Errorf("proxy %s://%s: %w", via.Scheme, via.Host, err)
	}
	return conn, nil
}

// splitAddress parses HOST:PORT. It rejects a host with characters that could corrupt a proxy's request
// line.
func splitAddress(address string) (host string, port uint16, err error) {
	host, digits, err := net.SplitHostPort(address)
	number, portErr := strconv.ParseUint(digits, 10, 16)
	if err != nil || portErr != nil || number == 0 || host == "" ||
		strings.ContainsFunc(host, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return "", 0, errAddress
	}
	return host, uint16(number), nil
}

var errAddress = errors.New("the address must be HOST:PORT, in ASCII, with a port from 1 to 65535")

// dialDirect connects without a proxy. It tries the host's addresses concurrently, each
// connectionAttemptDelay after the last, so that an unreachable one adds little delay.
func (d Dialer) dialDirect(ctx context.Context, address string) (net.Conn, error) {
	host, port, err := splitAddress(address)
	if err != nil {
		return nil, err
	}
	addrs, err := d.Network.Lookup(ctx, host)
	if err != nil {
		return nil, err
	}
	if len(addrs) == 0 {
		return nil, fmt.Errorf("%s has no address", host)
	}
	var attempts []dialAttempt
	for _, addr := range alternateFamilies(addrs) {
		attempts = append(attempts, func(ctx context.Context) (net.Conn, error) {
			return d.Network.DialTCP(ctx, netip.AddrPortFrom(addr, port))
		})
	}
	return raceAttempts(ctx, connectionAttemptDelay, attempts...)
}

// A dialAttempt is one way to open a connection. It must return when its context ends.
type dialAttempt func(context.Context) (net.Conn, error)

// raceAttempts starts attempts in order, each after delay or a failure. It returns the first connection and
// cancels the other attempts, or returns all their errors.
func raceAttempts(ctx context.Context, delay time.Duration, attempts ...dialAttempt) (net.Conn, error) {
	type outcome struct {
		conn net.Conn
		err  error
	}
	outcomes, decided := make(chan outcome), make(chan struct{})
	defer close(decided)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	runAttempt := func(attempt dialAttempt) {
		conn, err := attempt(ctx)
		select {
		case outcomes <- outcome{conn, err}:
		case <-decided:
			if err == nil {
				conn.Close()
			}
		}
	}
	var failures []error
	for started := 0; len(failures) < len(attempts); {
		var nextAttempt <-chan time.Time
		if started < len(attempts) {
			go runAttempt(attempts[started])
			started++
			nextAttempt = time.After(delay)
		}
		select {
		case <-nextAttempt:
		case result := <-outcomes:
			if result.err == nil {
				return result.conn, nil
			}
			failures = append(failures, result.err)
		}
	}
	return nil, errors.Join(failures...)
}

// alternateFamilies interleaves the IPv4 and IPv6 addresses in addrs, and keeps the first address first.
func alternateFamilies(addrs []netip.Addr) []netip.Addr {
	var same, other, mixed []netip.Addr
	for _, addr := range addrs {
		if addr.Is4() == addrs[0].Is4() {
			same = append(same, addr)
		} else {
			other = append(other, addr)
		}
	}
	pairs := min(len(same), len(other))
	for i := range pairs {
		mixed = append(mixed, same[i], other[i])
	}
	return slices.Concat(mixed, same[pairs:], other[pairs:])
}
