//go:build unix

package cli

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/testing/testenv"
)

// A certificate is self-signed, for play.test and 127.0.0.1, and expires in a day.
type certificate struct {
	chain, key string
	roots      *x509.CertPool
}

func newCertificate(t *testing.T) certificate {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{
		DNSNames: []string{"play.test"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, NotBefore: time.Now().AddDate(0, -3, 0), NotAfter: time.Now().AddDate(0, 0, 1),
	}
	chain := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))})
	private := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(key))})
	return certificate{writeFile(t, "chain.pem", string(chain)), writeFile(t, "key.pem", string(private)), newCertPool(string(chain))}
}

func newCertPool(chain string) *x509.CertPool {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(chain))
	return roots
}

// fetchHTTPS requests path from address, whose certificate for play.test must chain to roots.
func fetchHTTPS(address, path string, roots *x509.CertPool) (string, error) {
	transport := &http.Transport{DisableKeepAlives: true, ForceAttemptHTTP2: true, TLSClientConfig: &tls.Config{ServerName: "play.test", RootCAs: roots}}
	response, err := (&http.Client{Transport: transport, Timeout: waitTimeout}).Get("https://" + address + path)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return string(body), err
}

// fetchCertificate returns the certificate that address presents to a client with config.
func fetchCertificate(address string, config *tls.Config) *x509.Certificate {
	conn := must(tls.Dial("tcp", address, config))
	defer conn.Close()
	return conn.ConnectionState().PeerCertificates[0]
}

// waitUntil polls condition until it is true, and fails with description after waitTimeout.
func waitUntil(t *testing.T, description string, condition func() bool) {
	t.Helper()
	for deadline, tick := time.Now().Add(waitTimeout), time.Tick(50*time.Millisecond); !condition(); <-tick {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting for %s", description)
		}
	}
}

func TestCertificateFilesAreServedAndReloaded(t *testing.T) {
	t.Parallel()
	first, second := newCertificate(t), newCertificate(t)
	server := serverCommand(t, "--tls-listen", "127.0.0.1:0", "--tls-cert", first.chain, "--tls-key", first.key).startProcess()
	address := server.waitForStderr(`"https":"(.*?)"`)
	server.waitForStderr("the TLS certificate expires at .*SIGHUP")

	for _, step := range []struct {
		from, to, logged string
		roots            *x509.CertPool
	}{{second.chain, first.chain, "keeping the old certificate", first.roots}, {second.key, first.key, "reloaded the certificate", second.roots}} {
		if err := os.Rename(step.from, step.to); err != nil {
			t.Fatal(err)
		}
		server.sendSIGHUP()
		server.waitForStderr(step.logged)
		if list, err := fetchHTTPS(address, "/sessions", step.roots); !strings.Contains(list, `"total":0`) {
			t.Errorf("after %q: %s, %v", step.logged, list, err)
		}
	}
}

func TestCertificateErrorsNameTheCause(t *testing.T) {
	t.Parallel()
	c, closed := newCertificate(t), "https://"+testenv.Address(t).String()
	for cause, flags := range map[string][]string{
		"go together":           {"--tls-cert", c.chain},
		"load the certificate":  {"--tls-cert", c.key, "--tls-key", c.chain},
		"not both":              {"--tls-cert", c.chain, "--tls-key", c.key, "--domain", "play.test", "--acme-directory", closed},
		"needs --domain":        {"--acme-directory", closed},
		"not a fully qualified": {"--domain", "127.0.0.1", "--acme-directory", closed},
		"not an https URL":      {"--domain", "play.test", "--acme-directory", "staging"},
	} {
		serverCommand(t, append(flags, "--tls-listen", "127.0.0.1:0")...).startProcess().expectExit(1).waitForStderr(cause)
	}
	relaydCommand(t, "--tls-listen", "127.0.0.1:0").startProcess().expectExit(1).waitForStderr("needs a certificate")
}

// A pebble is Let's Encrypt's test authority, for which every name is 127.0.0.1.
type pebble struct {
	*process
	// challengeAddress is where pebble connects to validate its challenge.
	challengeAddress string
	flags            []string
	trust            string
	roots            *x509.CertPool
}

func startPebble(t *testing.T, validity time.Duration) pebble {
	other := func(name string, args ...string) *process {
		p := newCommand(t, name, args...)
		p.Path = testenv.NeedProgram(t, name)
		return p
	}
	dns, directory, management, challengeAddress := testenv.Address(t).String(), testenv.Address(t).String(), testenv.Address(t).String(), testenv.Address(t)
	other("pebble-challtestsrv", "-dns01", dns, "-http01", "", "-https01", "", "-tlsalpn01", "", "-management", "127.0.0.1:0", "-defaultIPv6", "").startProcess()
	own := newCertificate(t)
	config := fmt.Sprintf(`{"pebble": {"listenAddress": %q, "managementListenAddress": %q, "certificate": %q, "privateKey": %q,
		"httpPort": %d, "tlsPort": %[5]d, "certificateValidityPeriod": %d}}`, directory, management, own.chain, own.key, challengeAddress.Port(), int(validity.Seconds()))
	p := other("pebble", "-config", writeFile(t, "pebble.json", config), "-dnsserver", dns).withEnv("PEBBLE_VA_NOSLEEP=1", "PEBBLE_WFE_NONCEREJECT=0").startProcess()
	var root string
	waitUntil(t, "pebble", func() bool {
		conn, err := net.Dial("tcp", dns)
		if err != nil {
			return false
		}
		conn.Close()
		_, directoryErr := fetchHTTPS(directory, "/dir", own.roots)
		root, err = fetchHTTPS(management, "/roots/0", own.roots)
		return errors.Join(err, directoryErr) == nil
	})
	flags := []string{"--domain", "Play.Test", "--acme-directory", "https://" + directory + "/dir", "--tls-listen", challengeAddress.String(), "--state-dir", t.TempDir()}
	return pebble{p, challengeAddress.String(), flags, "SSL_CERT_FILE=" + own.chain, newCertPool(root)}
}

func TestDomainFlagObtainsAndCachesCertificate(t *testing.T) {
	t.Parallel()
	authority := startPebble(t, 90*24*time.Hour)
	for run := range 2 {
		server := serverCommand(t, authority.flags...).withEnv(authority.trust).startProcess()
		server.waitForStdout(fmt.Sprintf(`^punch://play\.test:\d+/\w+\?tls=%d\n`, netip.MustParseAddrPort(authority.challengeAddress).Port()))
		server.waitForStderr("serving a certificate")
		if list, err := fetchHTTPS(authority.challengeAddress, "/sessions", authority.roots); !strings.Contains(list, `"total":0`) {
			t.Errorf("run %d: %s, %v", run, list, err)
		}
		fetchCertificate(authority.challengeAddress, &tls.Config{ServerName: "play.test", RootCAs: authority.roots, NextProtos: []string{"punch"}})
		server.stopWithSignal(os.Interrupt)
		_ = authority.Process.Kill() // the second run must use its cache
		<-authority.exited
	}
}

func TestTheRelayGetsAndRenewsACertificate(t *testing.T) {
	t.Parallel()
	authority := startPebble(t, 12*time.Second)
	relaydCommand(t, authority.flags...).withEnv(authority.trust).startProcess().waitForStderr("serving a certificate")
	// TURN clients offer protocols of their own, and may give no name.
	client := &tls.Config{InsecureSkipVerify: true, NextProtos: []string{"stun.turn"}}
	first := fetchCertificate(authority.challengeAddress, client)
	if err := first.VerifyHostname("play.test"); err != nil || !strings.Contains(first.Issuer.CommonName, "Pebble") {
		t.Errorf("the certificate is from %v: %v", first.Issuer, err)
	}
	waitUntil(t, "a renewal", func() bool {
		return fetchCertificate(authority.challengeAddress, client).NotAfter.After(first.NotAfter)
	})
}

func TestPlayersConnectWhileACMEIsUnreachable(t *testing.T) {
	t.Parallel()
	s := startSession(t, "--domain", "play.test", "--acme-directory", "https://"+testenv.Address(t).String(), "--public-host", "127.0.0.1", "--tls-listen", "127.0.0.1:0")
	s.server.waitForStderr("no TLS certificate yet.*check that play.test resolves")
	if !strings.Contains(s.server.getAdminPath("/status/now.json"), "no_certificate") {
		t.Error("the page does not say so")
	}
	fetchCertificate(s.server.waitForStderr(`"https":"(.*?)"`), &tls.Config{InsecureSkipVerify: true, NextProtos: []string{"punch"}})
	expectEchoes(t, s.joinCommand(s.invite).startProcess().listenAddress())
}
