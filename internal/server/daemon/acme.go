package daemon

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"net/netip"
	"net/url"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"golang.org/x/crypto/acme"
	"golang.org/x/crypto/acme/autocert"

	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
)

// The delay between failed orders doubles, because Let's Encrypt allows a name five failures an
// hour.
const minOrderRetryDelay, maxOrderRetryDelay = 2 * time.Minute, time.Hour

// An acmeSource obtains a domain's certificate by ACME, and responds to the TLS-ALPN-01 challenge.
// A client's handshake never starts an order or waits for one.
type acmeSource struct {
	domain  string
	manager *autocert.Manager
	cache   *certificateCache
	log     *zap.Logger
	// fallback is the self-signed certificate that is served until the order succeeds. Players
	// accept it, since they verify the key in the URL.
	fallback  tls.Certificate
	obtained  atomic.Bool
	lastError atomic.Pointer[error]
}

func newACMESource(domain, directory, stateDir string, log *zap.Logger) (*acmeSource, error) {
	domain, directory = strings.TrimSuffix(domain, "."), cmp.Or(directory, autocert.DefaultACMEDirectory)
	if _, err := netip.ParseAddr(domain); err == nil || !strings.Contains(domain, ".") {
		return nil, fmt.Errorf("--domain: %q is not a fully qualified DNS name, such as play.example.com", domain)
	}
	parsed, err := url.Parse(directory)
	if err != nil || parsed.Scheme != "https" || parsed.Host == "" {
		return nil, fmt.Errorf("--acme-directory: %q is not an https URL", directory)
	}
	// Each ACME directory has its own cache, so that a staging certificate is not served in
	// production.
	cache := newCertificateCache(filepath.Join(stateDir, "acme", url.QueryEscape(parsed.Host+parsed.Path)))
	fallback, err := socket.NewSelfSignedCertificate()
	return &acmeSource{domain: domain, cache: cache, log: log, fallback: fallback, manager: &autocert.Manager{
		Prompt: autocert.AcceptTOS, HostPolicy: autocert.HostWhitelist(domain),
		Cache: cache, Client: &acme.Client{DirectoryURL: directory},
	}}, err
}

// getCertificate requests the certificate with constant parameters, so that the manager orders only
// one.
func (a *acmeSource) getCertificate() (*tls.Certificate, error) {
	return a.manager.GetCertificate(&tls.ClientHelloInfo{ServerName: a.domain, CipherSuites: []uint16{tls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256}})
}

// obtainCertificate loads the first certificate from the cache or orders it, and retries until that
// succeeds or ctx ends. The manager renews it.
func (a *acmeSource) obtainCertificate(ctx context.Context) {
	for delay := minOrderRetryDelay; ; delay = min(2*delay, maxOrderRetryDelay) {
		certificate, err := a.getCertificate()
		if err == nil {
			a.obtained.Store(true)
			a.log.Info("serving a certificate", zap.String("domain", a.domain), zap.Time("expires", certificate.Leaf.NotAfter))
			return
		}
		a.lastError.Store(&err)
		a.log.Warn(a.describeFailure(err), zap.Duration("retry_in", delay))
		select {
		case <-time.After(delay):
		case <-ctx.Done():
			return
		}
	}
}

// currentCertificate returns the ACME certificate, or the self-signed fallback if none can be had. It never returns nil.
func (a *acmeSource) currentCertificate() *tls.Certificate {
	if a.obtained.Load() {
		if certificate, err := a.getCertificate(); err == nil {
			return certificate
		}
	}
	return &a.fallback
}

func (a *acmeSource) collectWarnings(now time.Time) []Warning {
	if certificate := a.currentCertificate(); certificate != &a.fallback {
		return checkCertificate(now, certificate, "renewal is failing, so "+a.describeRemedy())
	}
	if err := a.lastError.Load(); err != nil {
		return []Warning{{Kind: "no_certificate", Text: a.describeFailure(*err), Logged: true}}
	}
	return nil
}

func (a *acmeSource) describeFailure(err error) string {
	return fmt.Sprintf("there is no TLS certificate yet, which browsers need and players do not; %s (%v)", a.describeRemedy(), err)
}

func (a *acmeSource) describeRemedy() string {
	return "check that " + a.domain + " resolves to this machine, and that TCP port 443 reaches this daemon"
}
