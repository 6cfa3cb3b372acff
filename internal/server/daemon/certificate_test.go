package daemon

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

func TestCertificatesWarnOnlyOnceRenewalIsOverdue(t *testing.T) {
	const day = 24 * time.Hour
	for _, test := range []struct {
		lifetime, left time.Duration
		expected       string
	}{
		{90 * day, 15 * day, ""},
		{90 * day, 13 * day, "certificate_expiring"},
		{6 * day, 2 * day, ""},
		{6 * day, day, "certificate_expiring"},
		{90 * day, -time.Second, "certificate_expired"},
	} {
		now, actual := time.Now(), ""
		leaf := &x509.Certificate{NotBefore: now.Add(test.left - test.lifetime), NotAfter: now.Add(test.left)}
		for _, warning := range checkCertificate(now, &tls.Certificate{Leaf: leaf}, "") {
			actual += warning.Kind
		}
		if actual != test.expected {
			t.Errorf("%+v: got %q", test, actual)
		}
	}
}

func TestAnExpiredCertificateIsServedWithAWarningUntilItIsReplaced(t *testing.T) {
	file := filepath.Join(t.TempDir(), "both.pem")
	write := func(expires time.Time) {
		public, private, _ := ed25519.GenerateKey(nil)
		template := &x509.Certificate{NotBefore: expires.AddDate(0, 0, -90), NotAfter: expires}
		certificate, certificateErr := x509.CreateCertificate(rand.Reader, template, template, public, private)
		key, keyErr := x509.MarshalPKCS8PrivateKey(private)
		text := append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...)
		if err := errors.Join(certificateErr, keyErr, os.WriteFile(file, text, 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	write(time.Now().Add(-time.Hour))
	p := &Process{Metrics: prometheus.NewRegistry()}
	if _, err := (TLSFlags{TLSCert: file, TLSKey: file}).OpenTLS(p, ""); err != nil {
		t.Fatal(err)
	}
	if actual := p.Warnings(); len(actual) != 1 || actual[0].Fatal || !strings.Contains(actual[0].Text, "has expired, so browsers refuse it; replace its files and send SIGHUP") {
		t.Errorf("the warnings are %v", actual)
	}
	write(time.Now().AddDate(0, 0, 60))
	if err := p.reloads[0].load(); err != nil || len(p.Warnings()) > 0 {
		t.Errorf("after the reload: %v, %v", err, p.Warnings())
	}
}

func TestACertificateImpliesPort443(t *testing.T) {
	for flags, expected := range map[TLSFlags]uint16{{}: 0, {Domain: "play.test"}: 443, {TLSCert: "chain.pem"}: 443} {
		if actual := flags.TLSAddress().Port(); actual != expected {
			t.Errorf("%+v: port %d", flags, actual)
		}
	}
}
