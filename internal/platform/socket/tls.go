//go:build !js

package socket

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"time"
)

// ALPN identifies the protocol inside TLS accurately, so that a network can block it by policy.
const ALPN = "punch"

func clientConfig(host string) *tls.Config {
	return &tls.Config{
		ServerName: host,
		MinVersion: tls.VersionTLS13,
		NextProtos: []string{ALPN},
		// This TLS is only for networks that pass nothing else. The link inside it
		// authenticates the server by the key in its URL, and encrypts on its own.
		InsecureSkipVerify: true,
	}
}

// handshakeTLS performs the client handshake on conn, and closes conn if that fails.
func handshakeTLS(ctx context.Context, conn net.Conn, config *tls.Config) (net.Conn, error) {
	secured := tls.Client(conn, config)
	if err := secured.HandshakeContext(ctx); err != nil {
		conn.Close()
		return nil, fmt.Errorf("TLS handshake: %w", err)
	}
	return secured, nil
}

// NewTLSListener serves the secure streams of [Dialer.Dial] on inner, under a
// fresh self-signed certificate. Accept does not wait for the handshake, which
// happens on a connection's first read or write.
func NewTLSListener(inner net.Listener) (net.Listener, error) {
	certificate, err := NewSelfSignedCertificate()
	if err != nil {
		return nil, err
	}
	return tls.NewListener(inner, &tls.Config{
		Certificates:           []tls.Certificate{certificate},
		MinVersion:             tls.VersionTLS13,
		NextProtos:             []string{ALPN},
		SessionTicketsDisabled: true, // clients never resume
	}), nil
}

// NewSelfSignedCertificate returns a new self-signed certificate, which is suitable only for the streams of
// [NewTLSListener].
func NewSelfSignedCertificate() (tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return tls.Certificate{}, fmt.Errorf("make a TLS key: %w", err)
	}
	template := &x509.Certificate{
		DNSNames:  []string{"punchthrough.invalid"},
		NotBefore: time.Now().AddDate(0, 0, -1),
		NotAfter:  time.Now().AddDate(10, 0, 0),
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return tls.Certificate{}, fmt.Errorf("make a TLS certificate: %w", err)
	}
	return tls.Certificate{Certificate: [][]byte{certificate}, PrivateKey: key}, nil
}
