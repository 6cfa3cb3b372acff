package daemon

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/crypto/acme"

	"github.com/punchthrough-net/punchthrough/internal/platform/pemfile"
)

// TLSFlags configure a daemon's TLS address and certificate.
type TLSFlags struct {
	TLSListen     OptionalAddress `placeholder:"HOST:PORT" blank:"refuse" help:"Where to serve TLS as well, for players whose network allows nothing else (default with a certificate: :443). The value off serves none, whatever the other flags say."`
	Domain        Host            `placeholder:"NAME" blank:"refuse" help:"This machine's name in the DNS. Gets and renews a certificate for it from Let's Encrypt, whose terms you thereby accept."`
	ACMEDirectory string          `name:"acme-directory" placeholder:"URL" blank:"refuse" help:"The directory URL of another ACME certificate authority."`
	TLSCert       string          `type:"path" placeholder:"FILE" blank:"refuse" help:"A certificate chain of your own, in PEM. SIGHUP reads it again."`
	TLSKey        string          `type:"path" placeholder:"FILE" blank:"refuse" help:"That certificate's private key, in PEM."`
}

// TLSAddress returns the address at which to serve TLS, or an invalid address if TLS is off.
func (f TLSFlags) TLSAddress() netip.AddrPort {
	if f.TLSListen.Off || f.Domain == "" && f.TLSCert == "" {
		return f.TLSListen.AddrPort
	}
	return cmp.Or(f.TLSListen.AddrPort, netip.AddrPortFrom(netip.IPv4Unspecified(), 443))
}

// A certificateSource returns the certificate to serve, and its warnings, without blocking.
type certificateSource interface {
	currentCertificate() *tls.Certificate
	collectWarnings(now time.Time) []Warning
}

// OpenTLS returns the server's TLS configuration, or nil if the flags specify no certificate. It
// registers the certificate's renewal or reload, warnings and expiry metric with process. ACME
// certificates are cached under stateDir.
func (f TLSFlags) OpenTLS(process *Process, stateDir string) (*tls.Config, error) {
	var source certificateSource
	config := &tls.Config{
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return source.currentCertificate(), nil },
		// Some clients cannot read a packet that spans two records.
		DynamicRecordSizingDisabled: true,
	}
	switch {
	case f.TLSListen.Off:
		return nil, nil
	case (f.TLSCert == "") != (f.TLSKey == ""):
		return nil, errors.New("--tls-cert and --tls-key go together; give both")
	case f.Domain != "" && f.TLSCert != "":
		return nil, errors.New("give --domain or --tls-cert, not both")
	case f.Domain == "" && f.ACMEDirectory != "":
		return nil, errors.New("--acme-directory needs --domain, the name to get a certificate for")
	case f.TLSCert != "":
		files := &certificateFiles{chain: f.TLSCert, key: f.TLSKey}
		if err := files.loadFiles(); err != nil {
			return nil, err
		}
		process.OnReload("certificate", files.loadFiles)
		source = files
	case f.Domain != "":
		automatic, err := newACMESource(string(f.Domain), strings.TrimSpace(f.ACMEDirectory), stateDir, process.Log)
		if err != nil {
			return nil, err
		}
		process.background = append(process.background, automatic.obtainCertificate, automatic.cache.retrySaves)
		process.AddCheck(automatic.cache.checkSaved)
		// Only the ACME challenge negotiates ALPN: with NextProtos set, crypto/tls would reject a
		// client that offers none of the listed protocols.
		config.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			if slices.Equal(hello.SupportedProtos, []string{acme.ALPNProto}) && strings.EqualFold(hello.ServerName, automatic.domain) {
				return automatic.manager.TLSConfig(), nil
			}
			return nil, nil
		}
		source = automatic
	default:
		return nil, nil
	}
	process.AddCheck(source.collectWarnings)
	RegisterExpiry(process.Metrics, "tls_certificate_expiry_timestamp_seconds", "the TLS certificate", func() time.Time {
		if leaf := source.currentCertificate().Leaf; leaf != nil {
			return leaf.NotAfter
		}
		return time.Time{}
	})
	return config, nil
}

// certificateFiles is a [certificateSource] that reads a chain and a key from PEM files.
type certificateFiles struct {
	chain, key string
	loaded     atomic.Pointer[tls.Certificate]
}

// loadFiles reads both files for use by later handshakes. On failure the previous certificate
// stays.
func (c *certificateFiles) loadFiles() error {
	chain, err := pemfile.ReadCertificates(c.chain)
	if err != nil {
		return fmt.Errorf("--tls-cert: load the certificate chain: %w", err)
	}
	key, err := pemfile.Read(c.key)
	if err != nil {
		return fmt.Errorf("--tls-key: %w", err)
	}
	loaded, err := tls.X509KeyPair(chain, pemfile.Encode(key))
	if err != nil {
		return fmt.Errorf("load the certificate %q with the key %q: %w", c.chain, c.key, err)
	}
	c.loaded.Store(&loaded)
	return nil
}

func (c *certificateFiles) currentCertificate() *tls.Certificate { return c.loaded.Load() }

func (c *certificateFiles) collectWarnings(now time.Time) []Warning {
	return checkCertificate(now, c.currentCertificate(), "replace its files and send SIGHUP")
}

func checkCertificate(now time.Time, certificate *tls.Certificate, remedy string) []Warning {
	// A short-lived certificate is renewed with a third of its lifetime left, so the warning starts
	// at a quarter.
	leaf := certificate.Leaf
	switch warningPeriod := min(ExpiryWarningPeriod, leaf.NotAfter.Sub(leaf.NotBefore)/4); {
	case now.After(leaf.NotAfter):
		return []Warning{{Kind: "certificate_expired", Text: "the TLS certificate has expired, so browsers refuse it; " + remedy}}
	case leaf.NotAfter.Sub(now) < warningPeriod:
		return []Warning{{Kind: "certificate_expiring", Text: "the TLS certificate expires at " + leaf.NotAfter.Format(time.RFC3339) + "; " + remedy}}
	}
	return nil
}
