//go:debug x509usefallbackroots=1

package socket

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/testing/testenv"
)

func listenTCP(t *testing.T, secure bool) net.Listener {
	listener := must(System.ListenTCP(parseAddrPort("127.0.0.1", 0)))
	t.Cleanup(func() { listener.Close() })
	if secure {
		return must(NewTLSListener(listener))
	}
	return listener
}

// serveTCP handles each connection to a new listener, and returns its address.
func serveTCP(t *testing.T, secure bool, handle func(net.Conn)) netip.AddrPort {
	listener := listenTCP(t, secure)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() { defer conn.Close(); handle(conn) }()
		}
	}()
	return addrPortOf(listener.Addr())
}

func echoStream(conn net.Conn) { _, _ = io.Copy(conn, conn) }

func newProxyDialer(proxy string) Dialer {
	return Dialer{Network: System, Proxy: func(string) (*url.URL, error) { return ParseProxy(proxy) }}
}

// checkEcho dials an echo server by name, without TLS and with it.
func checkEcho(t *testing.T, d Dialer) {
	t.Helper()
	for _, secure := range []bool{false, true} {
		conn, err := d.Dial(t.Context(), fmt.Sprint("localhost:", serveTCP(t, secure, echoStream).Port()), secure)
		if err != nil {
			t.Fatal(err)
		}
		_ = writePackets(conn, stunRequest)
		if got := readPackets(conn, 1, 64)[0].Data; string(got) != stunRequest {
			t.Errorf("secure %v: the echo is %q", secure, got)
		}
		if _, ok := conn.(*stream).transport.(*net.TCPConn); !ok {
			t.Errorf("secure %v: the TCP connection is out of reach", secure)
		}
		conn.Close()
	}
}

func TestDialDirectly(t *testing.T) { checkEcho(t, Dialer{Network: System}) }

func TestTLSNegotiatesALPN(t *testing.T) {
	conn := must(Dialer{Network: System}.Dial(t.Context(), serveTCP(t, true, echoStream).String(), true))
	defer conn.Close()
	if state := conn.(*stream).conn.(*tls.Conn).ConnectionState(); state.NegotiatedProtocol != "punch" || state.Version != tls.VersionTLS13 {
		t.Errorf("agreed on %q over %s", state.NegotiatedProtocol, tls.VersionName(state.Version))
	}
}

func TestDialThroughRealProxies(t *testing.T) {
	for scheme, command := range map[string]func(t *testing.T, port string) *exec.Cmd{
		"socks5h": func(t *testing.T, port string) *exec.Cmd {
			return exec.Command(testenv.NeedProgram(t, "microsocks"), "-i", "127.0.0.1", "-b", "127.0.0.1", "-p", port, "-u", "player", "-P", "hunter2")
		},
		"http": func(t *testing.T, port string) *exec.Cmd {
			config := filepath.Join(t.TempDir(), "tinyproxy.conf")
			if err := os.WriteFile(config, []byte("Listen 127.0.0.1\nPort "+port+"\nTimeout 30\nBasicAuth player hunter2\n"), 0o600); err != nil {
				t.Fatal(err)
			}
			return exec.Command(testenv.NeedProgram(t, "tinyproxy"), "-d", "-c", config)
		},
	} {
		t.Run(scheme, func(t *testing.T) {
			address := testenv.Address(t)
			proxy := command(t, fmt.Sprint(address.Port()))
			if err := proxy.Start(); err != nil {
				t.Fatal(err)
			}
			defer func() { _, _ = proxy.Process.Kill(), proxy.Wait() }()
			awaitListener(t, address)

			checkEcho(t, newProxyDialer(fmt.Sprintf("%s://player:hunter2@%s", scheme, address)))
			for _, user := range []string{"", "player:hunter3@"} {
				_, err := newProxyDialer(fmt.Sprintf("%s://%s%s", scheme, user, address)).Dial(t.Context(), serveTCP(t, false, echoStream).String(), false)
				if err == nil || strings.Contains(err.Error(), "hunter") || !strings.Contains(err.Error(), address.String()) {
					t.Errorf("as %q: %v", user, err)
				}
				t.Log(err)
			}
		})
	}
}

// awaitListener polls, as neither proxy says when it is ready.
func awaitListener(t *testing.T, address netip.AddrPort) {
	for giveUp, tick := time.Now().Add(time.Minute), time.Tick(5*time.Millisecond); ; <-tick {
		if conn, err := System.DialTCP(t.Context(), address); err == nil {
			conn.Close()
			return
		} else if time.Now().After(giveUp) {
			t.Fatal(err)
		}
	}
}

var trustOnce sync.Once

func TestDialVerifiesHTTPSProxyCertificate(t *testing.T) {
	proxy := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		target := must(net.Dial("tcp4", r.Host))
		client, _, _ := http.NewResponseController(w).Hijack()
		must(io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n"))
		go func() { _, _ = io.Copy(target, client); target.Close() }()
		_, _ = io.Copy(client, target)
		client.Close()
	}))
	proxy.Config.ErrorLog = log.New(io.Discard, "", 0)
	proxy.StartTLS()
	defer proxy.Close()
	trustOnce.Do(func() {
		roots := x509.NewCertPool()
		roots.AddCert(proxy.Certificate())
		x509.SetFallbackRoots(roots)
	})
	checkEcho(t, newProxyDialer(proxy.URL))

	_, err := newProxyDialer("https://"+serveTCP(t, true, echoStream).String()).Dial(t.Context(), "localhost:1", false)
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); !ok {
		t.Errorf("a self-signed proxy returned %v", err)
	}
}

func TestDialReportsProxyFailures(t *testing.T) {
	for reply, expected := range map[string]string{
		"HTTP/1.1 403 \x1b[2J\r\n\r\n":                          `refused CONNECT: "403 \x1b[2J"`,
		"SSH-2.0-OpenSSH\r\n":                                   "not an HTTP proxy",
		"HTTP/1.1 200 OK\r\n" + strings.Repeat("A: b\r\n", 1e5): "answer to CONNECT",
	} {
		proxy := serveTCP(t, false, func(conn net.Conn) {
			_, _ = io.WriteString(conn, reply)
			_, _ = io.Copy(io.Discard, conn)
		})
		if _, err := newProxyDialer(proxy.String()).Dial(t.Context(), "localhost:1", false); !strings.Contains(fmt.Sprint(err), expected) {
			t.Errorf("got %v, expected %s", err, expected)
		}
	}
	for _, scheme := range []string{"socks5", "http", "https"} {
		ctx, cancel := context.WithCancel(t.Context())
		silent := serveTCP(t, false, func(conn net.Conn) {
			_, _ = conn.Read(make([]byte, 1))
			cancel()
			_, _ = io.Copy(io.Discard, conn)
		})
		if _, err := newProxyDialer(scheme+"://"+silent.String()).Dial(ctx, "localhost:1", false); !errors.Is(err, context.Canceled) {
			t.Errorf("a cancelled dial through %s ended with %v", scheme, err)
		}
	}
}

func TestDialRefusesBadAddresses(t *testing.T) {
	for _, address := range []string{"", "localhost", ":80", "localhost:0", "localhost:65536", "localhost\r\nX:80"} {
		if _, err := (Dialer{}).Dial(t.Context(), address, false); !errors.Is(err, errAddress) {
			t.Errorf("%q: %v", address, err)
		}
	}
}

func TestAlternateFamiliesInterleavesAddresses(t *testing.T) {
	var addrs []netip.Addr
	for _, text := range []string{"::1", "::2", "::3", "127.0.0.1"} {
		addrs = append(addrs, netip.MustParseAddr(text))
	}
	if got := alternateFamilies(addrs); !slices.Equal(got, []netip.Addr{addrs[0], addrs[3], addrs[1], addrs[2]}) {
		t.Errorf("the order is %v", got)
	}
}
