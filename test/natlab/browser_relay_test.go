//go:build lab && linux

package natlab

import (
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"net"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"strings"
	"testing"

	"github.com/punchthrough-net/punchthrough/internal/testing/browser"
)

const (
	overUDP       = "1 channel and 0 streams"
	overWebSocket = "1 stream"
)

// waitForTransport waits until the metrics at the address admin of m show that its only browser uses transport.
func waitForTransport(t *testing.T, m *Machine, admin, transport string) {
	t.Helper()
	pollUntil(t, transport, func() bool {
		metrics, err := m.Metrics(admin)
		if transport == overWebSocket {
			return err == nil && metrics.Sum("relay_streams") == 1
		}
		return err == nil && metrics.Sum("relay_streams") == 0 && metrics.Sum("relay_channels") >= 1 && metrics.Sum("relay_allocations") >= 2
	})
}

// The native member links no WebRTC code, so the pair is always relayed.
func TestBrowserIsRelayedOverUDPUnlessThatIsBlocked(t *testing.T) {
	for _, kind := range []browser.Kind{browser.Chromium, browser.Firefox} {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			lab := New(t)
			server, home := lab.Server(), lab.Site(Random)
			server.Machine.Firewall("udp dport 3478", "tcp dport 3478")
			native := startNativeMember(t, lab.Site(PortRestricted).Machine(), "-server="+server.URL)
			page := startPageMember(t, browser.Start(t, home.Machine(), kind), "-server="+server.URL)
			expectTransport := func(transport string) {
				t.Helper()
				waitForTransport(t, server.Machine, RendezvousAdmin, transport)
				expectMessagesFlow(t, native, page)
			}
			expectTransport(overUDP)
			if kind == browser.Firefox {
				return // the rest is the same Go code
			}
			home.Router.Block("meta l4proto udp")
			expectTransport(overWebSocket)
			home.Router.Unblock()
			expectTransport(overUDP)
			server.Restart()
			expectTransport(overUDP)
		})
	}
}

func TestPageOnHTTPSReachesServerAndRelayByCertificate(t *testing.T) {
	t.Parallel()
	const serverHost, relayAdmin = "play.example.com", "127.0.0.1:9479"
	lab := New(t)
	serverMachine, relayMachine := lab.Site(Public).Machine(), lab.Site(Public).Machine()
	nativeMachine, pageMachine := lab.Site(Leaky).Machine(), lab.Site(PortRestricted).Machine()
	site := httptest.NewUnstartedServer(browser.ProgramHandler())
	site.Listener.Close()
	must(t, pageMachine.Do(func() (err error) {
		site.Listener, err = net.Listen("tcp", "127.0.0.1:0")
		return err
	}))
	site.StartTLS() // its certificate covers *.example.com
	t.Cleanup(site.Close)

	relayMachine.StartCommand("relayd", append(writeCertificate(t, relayMachine, site.TLS), "--secret", "s", "--state-dir", t.TempDir())...)
	relayMachine.AwaitTCP(netip.AddrPortFrom(relayMachine.IPv4, 443))
	relays := serverMachine.WriteFile("relays", fmt.Sprint(relayMachine.IPv4, ":3478 s tls=443"))
	server := serverMachine.Serve(serverHost, append(writeCertificate(t, serverMachine, site.TLS), "--relays", relays)...)
	nativeMachine.SetHostsEntry(serverHost, serverMachine.IPv4)
	native := startNativeMember(t, nativeMachine, "-server="+server.URL)

	trustedKey := sha256.Sum256(site.Certificate().RawSubjectPublicKeyInfo)
	b := browser.Start(t, pageMachine, browser.Chromium, fmt.Sprint("--host-resolver-rules=MAP ", serverHost, " ", serverMachine.IPv4),
		"--ignore-certificate-errors-spki-list="+base64.StdEncoding.EncodeToString(trustedKey[:]))
	openPage := func(serverURL string) *browser.Page {
		return b.Open(t, site.URL+"/"+string(browser.BuildProgram(t, memberProgram))+"/?"+url.Values{"arg": {"-server=" + serverURL}}.Encode())
	}
	plainURL, _, _ := strings.Cut(server.URL, "?")
	if text := openPage(plainURL).WaitForLine("error "); !strings.Contains(text, "needs a server with a certificate for "+serverHost) {
		t.Errorf("a URL without TLS failed with %q, expected the need for a certificate", text)
	}
	page := openPage(server.URL)
	member := newSessionMember(t, page.Close, page.Lines)
	expectMessagesFlow(t, native, member)
	waitForTransport(t, relayMachine, relayAdmin, overUDP)
	expectMessagesFlow(t, native, member)
}

// writeCertificate saves the certificate and key of config for a daemon on m, and returns its flags.
func writeCertificate(t *testing.T, m *Machine, config *tls.Config) []string {
	t.Helper()
	certificate := config.Certificates[0]
	key, err := x509.MarshalPKCS8PrivateKey(certificate.PrivateKey)
	must(t, err)
	return []string{
		"--tls-cert", m.WriteFile("chain.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Certificate[0]}))),
		"--tls-key", m.WriteFile("key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}))),
	}
}
