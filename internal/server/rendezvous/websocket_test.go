package rendezvous_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/server/daemon"
	"github.com/punchthrough-net/punchthrough/internal/server/quota"
	"github.com/punchthrough-net/punchthrough/internal/server/rendezvous"
	"github.com/punchthrough-net/punchthrough/internal/store"
	"github.com/punchthrough-net/punchthrough/internal/testing/memorystore"
	"github.com/punchthrough-net/punchthrough/internal/testing/testnet"
	"github.com/punchthrough-net/punchthrough/pkg/natsim"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
)

const handshakeRequest = "GET /stream HTTP/1.1\r\nHost: server.test\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n" +
	"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nSec-WebSocket-Protocol: punch\r\n\r\n"

// webSocketPorts are those of --listen, --http-listen and --tls-listen.
var webSocketPorts = []uint16{3478, 80, 443}

// runOnEachPort runs scenario for each of webSocketPorts. It must call startWithWebSockets.
func runOnEachPort(t *testing.T, scenario func(w *testnet.World, port uint16)) {
	for _, port := range webSocketPorts {
		t.Run(fmt.Sprint("port ", port), func(t *testing.T) {
			testnet.Run(t, 1, func(w *testnet.World) { scenario(w, port) })
		})
	}
}

func startWithWebSockets(w *testnet.World) {
	w.Config.ListenHTTP = netip.MustParseAddrPort("[::]:80")
	startWithHTTPS(w)
}

// dialPort connects from a machine to port of the server, inside TLS if that is 443.
func dialPort(w *testnet.World, from *natsim.Host, port uint16) net.Conn {
	conn := must(from.DialTCP(w.T.Context(), netip.AddrPortFrom(w.Machine.Addr(), port)))
	w.T.Cleanup(func() { conn.Close() })
	if port == 443 {
		secured := tls.Client(conn, &tls.Config{InsecureSkipVerify: true, NextProtos: []string{"http/1.1"}})
		_ = secured.Handshake() // the first read reports a failure; concurrent handshakes would stop fake time
		return secured
	}
	return conn
}

// dialWebSocket opens a WebSocket as a page of another origin does, with the X-Forwarded-For fields
// forwardedFor, and reads its offer.
func dialWebSocket(w *testnet.World, from *natsim.Host, port uint16, forwardedFor ...string) (*websocket.Conn, wire.ChannelOffer, error) {
	transport := &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) { return dialPort(w, from, port), nil }}
	conn, _, err := websocket.Dial(w.T.Context(), "ws://server.test"+wire.WebSocketPath, &websocket.DialOptions{ //nolint:bodyclose // Dial closes it
		HTTPClient: &http.Client{Transport: transport}, Subprotocols: []string{wire.WebSocketProtocol},
		HTTPHeader: http.Header{"Origin": {"https://games.test"}, "X-Forwarded-For": forwardedFor},
	})
	if err != nil {
		return nil, wire.ChannelOffer{}, err
	}
	w.T.Cleanup(func() { _ = conn.CloseNow() })
	_, text, err := conn.Read(w.T.Context())
	must(0, err)
	return conn, must(wire.ParseChannelOffer(string(text))), nil
}

// A webSocketNetwork is a machine whose plain streams are WebSockets to port.
type webSocketNetwork struct {
	*natsim.Host
	w    *testnet.World
	port uint16
}

func (n webSocketNetwork) DialTCP(_ context.Context, remote netip.AddrPort) (net.Conn, error) {
	if remote.Port() != wire.DefaultPort {
		return nil, errors.ErrUnsupported
	}
	conn, _, err := dialWebSocket(n.w, n.Host, n.port)
	if err != nil {
		return nil, err
	}
	return websocket.NetConn(n.w.T.Context(), conn, websocket.MessageBinary), nil
}

func TestWebSocketCarriesSignalingAndRelayOnTheGamesBudget(t *testing.T) {
	runOnEachPort(t, func(w *testnet.World, port uint16) {
		tracker := must(quota.Open(quota.Config{Monthly: 100e9, Shares: true, Lists: true}))
		w.T.Cleanup(func() { tracker.Close() })
		w.Config.Quota = tracker
		startWithWebSockets(w)
		office := w.Site(natsim.NAT{Kind: natsim.PortRestricted})
		office.FirewallOutbound(natsim.TCP(port))
		listener := must(openEndpoint(w, punch.Config{Network: webSocketNetwork{office.Host(), w, port}}).Host(w.T.Context()))
		listBytesLeft := tracker.ListBalance(time.Now()).Left
		time.Sleep(time.Minute) // longer than the HTTP server's timeouts
		expectRelayedMessage(w, openEndpoint(w, punch.Config{}), listener)
		if charged := listBytesLeft - tracker.ListBalance(time.Now()).Left; charged != 0 {
			w.T.Errorf("the open WebSocket used %d bytes of the allowance for lists", charged)
		}
	})
}

func TestWebSocketsCountAsStreamsOfTheirAddress(t *testing.T) {
	runOnEachPort(t, func(w *testnet.World, port uint16) {
		w.Config.MaxPerIP = 3
		startWithWebSockets(w)
		machine := w.Home()
		dialPort(w, machine, wire.DefaultPort)
		for index, isAdmitted := range []bool{true, true, false} {
			// The header means nothing, because no proxy is trusted.
			if _, _, err := dialWebSocket(w, machine, port, fmt.Sprint("203.0.113.", index)); (err == nil) != isAdmitted {
				w.T.Errorf("WebSocket %d: the error is %v, expected admission: %v", index, err, isAdmitted)
			}
		}
	})
}

func TestTrustedProxyGivesTheAddressOfAWebSocket(t *testing.T) {
	testnet.Run(t, 1, func(w *testnet.World) {
		proxy := w.Site().Host()
		w.Config.MaxPerIP, w.Config.TrustedProxies = 1, []netip.Prefix{netip.PrefixFrom(proxy.Addr(), 32), netip.MustParsePrefix("10.0.0.0/8")}
		startWithWebSockets(w)
		for _, test := range []struct {
			fields     []string
			isAdmitted bool
		}{
			{[]string{"203.0.113.201"}, true},
			{[]string{"203.0.113.201, [2001:db8::1]:5000"}, true},
			{[]string{"203.0.113.202", " 203.0.113.201:80 , 10.1.1.1"}, false},
			{[]string{"::ffff:203.0.113.201"}, false},
			{[]string{"203.0.113.203, unknown"}, true}, // as the proxy itself
			{nil, false},
		} {
			if _, _, err := dialWebSocket(w, proxy, 80, test.fields...); (err == nil) != test.isAdmitted {
				w.T.Errorf("%q: the error is %v, expected admission: %v", test.fields, err, test.isAdmitted)
			}
		}
	})
}

func TestWebSocketRefusesOversizedSlowAndMalformedInput(t *testing.T) {
	const noMask = "\x00\x00\x00\x00"
	// keepalive is a Binding indication, which has no response.
	const keepalive = "\x00\x11\x00\x00\x21\x12\xa4\x42" + noMask + noMask + noMask
	addField := func(field string) string { return strings.Replace(handshakeRequest, "Host:", field+"Host:", 1) }
	runOnEachPort(t, func(w *testnet.World, port uint16) {
		startWithWebSockets(w)
		for name, test := range map[string]struct {
			request, frames string
			// repeated is sent every second.
			repeated string
			timeout  time.Duration
		}{
			"a long header":       {request: addField("Cookie: " + strings.Repeat("x", 32<<10) + "\r\n")},
			"many fields":         {request: addField(strings.Repeat("A: b\r\n", 100))},
			"a malformed request": {request: "GET\r\n\r\n"},
			"no upgrade":          {request: strings.Replace(handshakeRequest, "Upgrade: websocket", "Upgrade: h2c", 1)},
			"another subprotocol": {request: strings.Replace(handshakeRequest, "punch", "chat", 1)},
			"a malformed key":     {request: strings.Replace(handshakeRequest, "AAAA", "<b>", 1)},
			"a slow request":      {request: "GET /stream HTTP/1.1\r\nA: ", repeated: "b", timeout: 10 * time.Second},
			"a text message":      {request: handshakeRequest, frames: "\x81\x81" + noMask + "x"},
			"an unmasked frame":   {request: handshakeRequest, frames: "\x82\x01x"},
			"a malformed stream":  {request: handshakeRequest, frames: "\x82\x82" + noMask + "\x80\x00"},
			"a long message":      {request: handshakeRequest, frames: "\x82\xff" + noMask + "\x40\x00\x00\x00" + noMask + strings.Repeat(keepalive, 7000)},
			"a slow message":      {request: handshakeRequest, frames: "\x82\xe4" + noMask, repeated: "\x00", timeout: 10 * time.Second},
			"only pings":          {request: handshakeRequest, repeated: strings.Repeat("\x89\x80"+noMask, 500), timeout: 10 * time.Second},
			"only empty messages": {request: handshakeRequest, repeated: "\x82\x80" + noMask, timeout: 10 * time.Second},
		} {
			conn := dialPort(w, w.Home(), port)
			must(0, conn.SetDeadline(time.Now().Add(test.timeout+3*time.Second)))
			go func() {
				_, err := io.WriteString(conn, test.request)
				for next := test.frames + test.repeated; err == nil && next != ""; next = test.repeated {
					time.Sleep(time.Second)
					_, err = io.WriteString(conn, next)
				}
			}()
			response, err := io.ReadAll(conn)
			if errors.Is(err, os.ErrDeadlineExceeded) || len(response) > 600 || strings.Contains(string(response), "<b>") {
				w.T.Errorf("%s: the response is %.100q of %d bytes, with the error %v; expected a short one and a close", name, response, len(response), err)
			}
			if isUpgraded := strings.HasPrefix(string(response), "HTTP/1.1 101"); isUpgraded != (test.request == handshakeRequest) {
				w.T.Errorf("%s: the response is %.100q", name, response)
			}
			conn.Close()
		}
		time.Sleep(2 * time.Second)
		if count := w.Metric("relay_streams"); count != 0 {
			w.T.Errorf("%v streams remain", count)
		}
	})
}

func TestNodeWarnsIfCertificateOmitsItsOwnHost(t *testing.T) {
	for nodeHost, isExpected := range map[string]bool{"a.server.test": false, "198.51.100.9": true} {
		testnet.Run(t, 1, func(w *testnet.World) {
			certificate := &tls.Certificate{Leaf: &x509.Certificate{DNSNames: []string{"server.test", "*.server.test"}}}
			w.Config.ListenTLS = netip.MustParseAddrPort("[::]:443")
			w.Config.TLS = &tls.Config{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return certificate, nil }}
			w.Config.Cluster = &rendezvous.Cluster{NodeHost: nodeHost, Join: func(self store.Node, _ [32]byte) (store.Store, error) {
				return memorystore.New().Join(self), nil
			}}
			w.StartServer()
			warnings := w.Server.Warnings(time.Now())
			if slices.ContainsFunc(warnings, func(warning daemon.Warning) bool { return warning.Kind == "node_not_in_certificate" }) != isExpected {
				t.Errorf("the warnings for %s are %v; expected one for the certificate: %v", nodeHost, warnings, isExpected)
			}
		})
	}
}
