//go:build !js

package socket

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/textproto"
	"net/url"
	"os"
	"strings"

	"golang.org/x/net/proxy"
)

// maxProxyReply bounds the headers of a proxy's answer to CONNECT.
const maxProxyReply = 32 << 10

// proxyPorts has the default port of each kind of proxy.
var proxyPorts = map[string]string{"socks5": "1080", "socks5h": "1080", "http": "80", "https": "443"}

var errProxyScheme = errors.New("a proxy's scheme must be socks, socks5, socks5h, http or https")

// ParseProxy reads a proxy's URL: [SCHEME://][USER:PASSWORD@]HOST[:PORT], where
// the scheme is socks5, socks5h, https, or by default http. GNOME's scheme socks means socks5.
// Its errors repeat no part of text, since in a mistyped URL any part may be the password.
func ParseProxy(text string) (*url.URL, error) {
	text = strings.TrimSpace(text)
	if !strings.Contains(text, "://") {
		text = "http://" + text
	}
	parsed, err := url.Parse(text)
	if err != nil || strings.Trim(parsed.Path, "/")+parsed.Opaque+parsed.RawQuery+parsed.Fragment != "" {
		return nil, errors.New("a proxy must look like socks5://USER:PASSWORD@HOST:PORT, " +
			"with any of / ? # % and spaces in the user or password percent-encoded")
	}
	if parsed.Scheme == "socks" {
		parsed.Scheme = "socks5"
	}
	if proxyPorts[parsed.Scheme] == "" {
		return nil, errProxyScheme
	}
	if _, _, err := splitAddress(proxyAddress(parsed)); err != nil {
		return nil, fmt.Errorf("proxy: %w", err)
	}
	return &url.URL{Scheme: parsed.Scheme, User: parsed.User, Host: proxyAddress(parsed)}, nil
}

func proxyAddress(via *url.URL) string {
	return net.JoinHostPort(via.Hostname(), cmp.Or(via.Port(), proxyPorts[via.Scheme]))
}

// ProxyFromEnvironment returns the proxy for address, a host and port: the first
// valid one of HTTPS_PROXY, ALL_PROXY and HTTP_PROXY, in either case. It returns nil
// if none is set, and for loopback and the addresses that NO_PROXY lists. It fails if
// all that are set are invalid.
func ProxyFromEnvironment(address string) (*url.URL, error) {
	if isExemptFromProxy(address) {
		return nil, nil
	}
	var firstErr error
	for _, name := range []string{"https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY", "http_proxy", "HTTP_PROXY"} {
		if text := strings.TrimSpace(os.Getenv(name)); text != "" {
			via, err := ParseProxy(text)
			if err == nil {
				return via, nil
			}
			firstErr = cmp.Or(firstErr, fmt.Errorf("%s: %w", name, err))
		}
	}
	return nil, firstErr
}

// isExemptFromProxy reports whether address is on loopback or is listed in NO_PROXY.
func isExemptFromProxy(address string) bool {
	return isListed(address, "localhost,127.0.0.0/8,::1,"+cmp.Or(os.Getenv("NO_PROXY"), os.Getenv("no_proxy")))
}

// isListed reports whether address matches list, in the syntax of NO_PROXY, where a name also matches its
// subdomains. Package httpproxy would add 0.1 MB to every game, for names that are not ASCII.
func isListed(address, list string) bool {
	_, port, _ := net.SplitHostPort(address)
	listed := new(net.TCPConn)
	rules := proxy.NewPerHost(dialed{}, dialed{listed})
	for entry := range strings.SplitSeq(strings.ToLower(list), ",") {
		entry = strings.Trim(strings.TrimSuffix(strings.TrimSpace(entry), ":"+port), "[]")
		switch entry {
		case "*":
			return true
		case "":
		default:
			rules.AddFromString(entry)
			rules.AddZone(entry)
		}
	}
	chosen, _ := rules.Dial("tcp", strings.ToLower(address))
	return chosen == listed
}

// dialViaProxy returns a connection to address that is tunnelled through the proxy via.
func (d Dialer) dialViaProxy(ctx context.Context, via *url.URL, address string) (net.Conn, error) {
	if proxyPorts[via.Scheme] == "" {
		return nil, errProxyScheme
	}
	conn, err := d.dialDirect(ctx, proxyAddress(via))
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	tunnel := conn
	switch via.Scheme {
	case "https":
		// This certificate is checked: the proxy's password depends on it.
		tunnel, err = handshakeTLS(ctx, conn, &tls.Config{ServerName: via.Hostname()})
		if err == nil {
			err = httpConnect(tunnel, via.User, address)
		}
	case "http":
		err = httpConnect(conn, via.User, address)
	default:
		err = socksConnect(conn, via.User, address)
	}
	if !stop() {
		return nil, ctx.Err()
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return tunnel, nil
}

func httpConnect(conn net.Conn, user *url.Userinfo, address string) error {
	request := fmt.Sprintf("CONNECT %s HTTP/1.1\r\nHost: %[1]s\r\nUser-Agent: punchthrough\r\n", address)
	if user != nil {
		password, _ := user.Password()
		request += "Proxy-Authorization: Basic " + base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password)) + "\r\n"
	}
	if _, err := io.WriteString(conn, request+"\r\n"); err != nil {
		return err
	}
	// The buffer cannot consume tunnelled bytes, because the server sends none before the client does.
	reply := textproto.NewReader(bufio.NewReader(io.LimitReader(conn, maxProxyReply)))
	line, err := reply.ReadLine()
	if err != nil {
		return fmt.Errorf("no answer to CONNECT; is it an HTTP proxy? %w", err)
	}
	switch version, status, _ := strings.Cut(line, " "); {
	case !strings.HasPrefix(version, "HTTP/"):
		return errors.New("the response to CONNECT is not HTTP; this is not an HTTP proxy")
	case strings.HasPrefix(status, "407"), strings.HasPrefix(status, "401"):
		return fmt.Errorf("authentication failed; check the user and password in the proxy URL: %.100q", status)
	case !strings.HasPrefix(status, "2"):
		return fmt.Errorf("it refused CONNECT: %.100q", status)
	}
	if _, err := reply.ReadMIMEHeader(); err != nil {
		return fmt.Errorf("read the answer to CONNECT: %w", err)
	}
	return nil
}

func socksConnect(conn net.Conn, user *url.Userinfo, address string) error {
	var auth *proxy.Auth
	if user != nil {
		password, _ := user.Password()
		auth = &proxy.Auth{User: user.Username(), Password: password}
	}
	socks, err := proxy.SOCKS5("tcp", conn.RemoteAddr().String(), auth, dialed{conn})
	if err != nil {
		return err
	}
	_, err = socks.Dial("tcp", address)
	return err
}

// dialed is a [proxy.Dialer] whose connection is already made.
type dialed struct{ conn net.Conn }

func (d dialed) Dial(_, _ string) (net.Conn, error) { return d.conn, nil }
