package rendezvous_test

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/internal/testing/testnet"
	"github.com/punchthrough-net/punchthrough/pkg/natsim"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
)

func startWithHTTPS(w *testnet.World) {
	w.Config.ListenTLS = netip.MustParseAddrPort("[::]:443")
	w.Config.TLS = &tls.Config{Certificates: []tls.Certificate{must(socket.NewSelfSignedCertificate())}}
	w.StartServer()
}

func dial443(w *testnet.World, from *natsim.Host) net.Conn {
	conn := must(from.DialTCP(w.T.Context(), netip.AddrPortFrom(w.Machine.Addr(), 443)))
	w.T.Cleanup(func() { conn.Close() })
	return conn
}

func listOverHTTPS(w *testnet.World, protocols ...string) string {
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true, DialTLSContext: func(context.Context, string, string) (net.Conn, error) {
		return tls.Client(dial443(w, w.Home()), &tls.Config{InsecureSkipVerify: true, NextProtos: protocols}), nil
	}}}
	response, err := client.Get("https://server.test/sessions?game=chess")
	if err != nil {
		w.T.Fatal(err)
	}
	defer response.Body.Close()
	return string(must(io.ReadAll(response.Body)))
}

func TestOnePortServesPlayersAndBrowsers(t *testing.T) {
	testnet.Run(t, 1, func(w *testnet.World) {
		startWithHTTPS(w)
		office := w.Site(natsim.NAT{Kind: natsim.PortRestricted})
		office.FirewallOutbound(natsim.TCP(443))
		host := openEndpoint(w, punch.Config{Game: "chess", Network: office.Host()})
		listener := must(host.HostWith(w.T.Context(), punch.HostOptions{Name: "from the office"}))
		expectRelayedMessage(w, openEndpoint(w, punch.Config{Game: "chess"}), listener)

		// Game engines' HTTP clients often offer no ALPN protocol.
		for _, protocols := range [][]string{nil, {"h2", "http/1.1"}} {
			if list := listOverHTTPS(w, protocols...); !strings.Contains(list, "from the office") {
				w.T.Errorf("with %q the list is %s", protocols, list)
			}
		}
	})
}

func closedWithin(conn net.Conn, limit time.Duration) bool {
	_ = conn.SetReadDeadline(time.Now().Add(limit))
	_, err := conn.Read(make([]byte, 1))
	return err != nil && !errors.Is(err, os.ErrDeadlineExceeded)
}

func TestTLSPortClosesConnectionsWithoutClientHello(t *testing.T) {
	testnet.Run(t, 1, func(w *testnet.World) {
		startWithHTTPS(w)
		for name, sent := range map[string]string{
			"plain HTTP":   "GET /sessions HTTP/1.1\r\n\r\n",
			"a huge hello": "\x16\x03\x01\x40\x00\x01\x00\xff\x00" + strings.Repeat("\x00", 17<<10),
		} {
			conn := dial443(w, w.Home())
			_, _ = io.WriteString(conn, sent)
			if !closedWithin(conn, 2*time.Second) {
				w.T.Errorf("%s was kept, or answered", name)
			}
		}

		machine, dialed := w.Home(), make(chan net.Conn, 256)
		for range cap(dialed) {
			go func() { dialed <- dial443(w, machine) }()
		}
		time.Sleep(time.Second)
		if !closedWithin(dial443(w, machine), time.Second) {
			w.T.Error("one address holds more than its share")
		}
		listOverHTTPS(w)
		if silent := <-dialed; closedWithin(silent, time.Second) || !closedWithin(silent, 10*time.Second) {
			w.T.Error("a silent connection does not last 10 s")
		}
		time.Sleep(time.Second)
		if closedWithin(dial443(w, machine), time.Second) {
			w.T.Error("the address has not had its share back")
		}
	})
}
