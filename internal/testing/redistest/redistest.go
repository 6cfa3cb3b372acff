// Package redistest runs real Redis servers on loopback for as long as a test lasts.
package redistest

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/punchthrough-net/punchthrough/internal/testing/testenv"
)

// Password is the password of every server that requires one. A URL must escape it.
const Password = "open/se@same"

// A Server is one redis-server process, which can be killed and started again.
type Server struct {
	// URL connects to this server alone.
	URL     string
	Address netip.AddrPort
	// Client lets a test inspect or modify the server.
	Client *redis.Client

	t         testing.TB
	directory string
	args      []string
	process   *exec.Cmd
}

// Start runs a server without a password.
func Start(t testing.TB) *Server {
	t.Helper()
	s := newServer(t)
	s.startWithConfig(&redis.Options{}, fmt.Sprintf("port %d", s.Address.Port()))
	return s
}

// StartSecure runs a server that requires TLS and [Password]. Its URL names the CA file.
func StartSecure(t testing.TB) *Server {
	t.Helper()
	s := newServer(t)
	certificate, key, roots := s.createCertificate()
	s.URL = (&url.URL{
		Scheme: "rediss", User: url.UserPassword("", Password), Host: s.Address.String(),
		RawQuery: url.Values{"ca_file": {certificate}}.Encode(),
	}).String()
	s.startWithConfig(&redis.Options{Password: Password, TLSConfig: &tls.Config{RootCAs: roots}}, fmt.Sprintf(
		"port 0\ntls-port %d\ntls-cert-file %q\ntls-key-file %q\ntls-auth-clients no\nrequirepass %s",
		s.Address.Port(), certificate, key, Password))
	return s
}

func newServer(t testing.TB) *Server {
	t.Helper()
	testenv.NeedProgram(t, "redis-server")
	address := testenv.Address(t)
	return &Server{URL: "redis://" + address.String(), Address: address, t: t, directory: t.TempDir()}
}

func (s *Server) startWithConfig(options *redis.Options, config string, args ...string) {
	s.t.Helper()
	config = fmt.Sprintf("bind 127.0.0.1\ndir %q\nlogfile redis.log\n%s\n", s.directory, config)
	s.args = append([]string{s.writeFile("redis.conf", []byte(config))}, args...)
	options.Addr = s.Address.String()
	s.Client = redis.NewClient(options)
	s.t.Cleanup(func() {
		s.Client.Close()
		s.Kill()
		if s.t.Failed() {
			log, _ := os.ReadFile(filepath.Join(s.directory, "redis.log"))
			s.t.Logf("the end of the log of Redis at %v:\n%s", s.Address, log[max(len(log)-1000, 0):])
		}
	})
	s.Restore()
}

// Kill ends the server as a crash would.
func (s *Server) Kill() {
	if s.process != nil {
		_ = s.process.Process.Kill() // it may have ended by itself
		_ = s.process.Wait()
		s.process = nil
	}
}

// Signal sends signal to the server, such as SIGSTOP to make it hang.
func (s *Server) Signal(signal os.Signal) {
	s.t.Helper()
	requireNoError(s.t, s.process.Process.Signal(signal))
}

// Save writes a snapshot for [Server.Restore].
func (s *Server) Save() {
	s.t.Helper()
	requireNoError(s.t, s.Client.Save(context.Background()).Err())
}

// Restore restarts the server from its last snapshot, and waits until it responds.
func (s *Server) Restore() {
	s.t.Helper()
	s.Kill()
	process := exec.Command("redis-server", s.args...)
	requireNoError(s.t, process.Start())
	s.process = process
	waitUntil(s.t, "Redis to answer", func() bool {
		conn, err := net.Dial("tcp", s.Address.String()) // go-redis would back off
		return err == nil && conn.Close() == nil && s.Client.Ping(context.Background()).Err() == nil
	})
}

// Restart restarts the server with no data, and waits until it responds.
func (s *Server) Restart() {
	s.t.Helper()
	s.Kill()
	requireNoError(s.t, os.RemoveAll(filepath.Join(s.directory, "dump.rdb")))
	s.Restore()
}

// createCertificate writes a self-signed certificate for the server's address, and its key.
func (s *Server) createCertificate() (certificateFile, keyFile string, roots *x509.CertPool) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	requireNoError(s.t, err)
	template := &x509.Certificate{IPAddresses: []net.IP{s.Address.Addr().AsSlice()}, NotAfter: time.Now().AddDate(0, 0, 1)}
	template.Subject.CommonName = "redistest"
	certificateDER, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	requireNoError(s.t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	requireNoError(s.t, err)
	certificate := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificateDER})
	roots = x509.NewCertPool()
	roots.AppendCertsFromPEM(certificate)
	return s.writeFile("certificate.pem", certificate), s.writeFile("key.pem", pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})), roots
}

func (s *Server) writeFile(name string, data []byte) (path string) {
	path = filepath.Join(s.directory, name)
	requireNoError(s.t, os.WriteFile(path, data, 0o600))
	return path
}

func requireNoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// waitUntil polls condition, and fails the test with description after a minute. Another process
// offers no notification to wait on.
func waitUntil(t testing.TB, description string, condition func() bool) {
	t.Helper()
	for deadline, tick := time.Now().Add(time.Minute), time.Tick(10*time.Millisecond); !condition(); <-tick {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting for %s", description)
		}
	}
}
