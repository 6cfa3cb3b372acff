// Package interop tests the real binaries against third-party programs.
package interop

import (
	"bufio"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// Secret is the initial shared secret of a [Relayd].
const Secret = "interop"

// A Relayd is the real binary, which serves UDP, TCP and TLS.
type Relayd struct {
	Address, TLSAddress netip.AddrPort

	host    string
	dir     string // holds the secret, the certificate and the state
	roots   *x509.CertPool
	process *exec.Cmd
	logs    chan logEntry // closed when the process ends
}

type logEntry struct {
	Msg       string
	Listen    netip.AddrPort
	TLSListen netip.AddrPort `json:"tls_listen"`
}

func requireNoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// StartRelayd starts binary on free ports of host, which is also the only allowed peer address. At
// cleanup, t fails unless the server exits cleanly on SIGINT.
func StartRelayd(t testing.TB, binary, host string, args ...string) *Relayd {
	t.Helper()
	r := &Relayd{host: host, dir: t.TempDir(), logs: make(chan logEntry, 1024)}
	r.writeFile(t, "secret", []byte(Secret))
	r.renewCertificate(t)
	free := net.JoinHostPort(host, "0")
	r.process = exec.Command(binary, append([]string{
		"--secret-file", r.filePath("secret"), "--state-dir", r.dir, "--listen", free, "--public-ip", host, "--allow-peer", host,
		"--tls-listen", free, "--tls-cert", r.filePath("cert"), "--tls-key", r.filePath("key"), "--admin", "",
	}, args...)...)
	stderr, err := r.process.StderrPipe()
	requireNoError(t, err)
	requireNoError(t, r.process.Start())
	go func() {
		defer close(r.logs)
		for lines := bufio.NewScanner(stderr); lines.Scan(); {
			t.Log(lines.Text())
			var entry logEntry
			_ = json.Unmarshal(lines.Bytes(), &entry) // other lines leave it empty
			r.logs <- entry
		}
	}()
	t.Cleanup(func() {
		_ = r.process.Process.Signal(os.Interrupt) // it may have ended
		r.awaitExit(t)
	})
	r.TLSAddress = r.awaitLog(t, "serving TLS").TLSListen
	r.Address = r.awaitLog(t, "serving STUN").Listen
	return r
}

// Dial connects over transport, which is "udp", "tcp" or "tls". It trusts only the latest certificate.
func (r *Relayd) Dial(t testing.TB, transport string) (conn net.Conn) {
	t.Helper()
	var err error
	if transport == "tls" {
		conn, err = tls.Dial("tcp", r.TLSAddress.String(), &tls.Config{RootCAs: r.roots})
	} else {
		conn, err = net.Dial(transport, r.Address.String())
	}
	requireNoError(t, err)
	t.Cleanup(func() { conn.Close() })
	return conn
}

func (r *Relayd) awaitLog(t testing.TB, start string) logEntry {
	t.Helper()
	defer time.AfterFunc(time.Minute, func() { _ = r.process.Process.Kill() }).Stop()
	for entry := range r.logs {
		if strings.HasPrefix(entry.Msg, start) {
			return entry
		}
	}
	t.Fatalf("relayd never logged %q", start)
	return logEntry{}
}

func (r *Relayd) awaitExit(t testing.TB) {
	t.Helper()
	if r.process.ProcessState == nil {
		r.awaitLog(t, "shutting down")
		for _, open := <-r.logs; open; {
			_, open = <-r.logs
		}
		requireNoError(t, r.process.Wait())
	}
}

func (r *Relayd) filePath(name string) string { return filepath.Join(r.dir, name) }

func (r *Relayd) writeFile(t testing.TB, name string, content []byte) {
	t.Helper()
	requireNoError(t, os.WriteFile(r.filePath(name), content, 0o600))
}

func (r *Relayd) renewCertificate(t testing.TB) {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	requireNoError(t, err)
	template := &x509.Certificate{IPAddresses: []net.IP{net.ParseIP(r.host)}, NotAfter: time.Now().Add(time.Hour)}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	requireNoError(t, err)
	private, err := x509.MarshalPKCS8PrivateKey(key)
	requireNoError(t, err)
	chain := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})
	r.writeFile(t, "cert", chain)
	r.writeFile(t, "key", pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}))
	r.roots = x509.NewCertPool()
	r.roots.AppendCertsFromPEM(chain)
}
