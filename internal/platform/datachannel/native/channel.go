// Package native implements the side of a data channel that is not a browser: DTLS, SCTP
// and the messages of ICE. It owns no socket.
package native

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"sync/atomic"
	"time"

	"github.com/pion/dtls/v3"
	"github.com/pion/dtls/v3/pkg/crypto/selfsign"
	"github.com/pion/logging"
	"github.com/pion/sctp"

	"github.com/punchthrough-net/punchthrough/internal/platform/datachannel"
)

const (
	// sctpWindow is SCTP's receive window and its smallest congestion window, in bytes. The link
	// inside the channel has its own congestion control, so SCTP's must not delay a message.
	sctpWindow = 256 << 10
	// maxReassemblyEntries bounds the fragments of incomplete messages.
	maxReassemblyEntries = 512
	// flightInterval is the first retransmission timeout of the DTLS handshake.
	flightInterval = 250 * time.Millisecond
	// minRTO and maxRTO bound SCTP's retransmission timeout, after which it abandons lost messages.
	minRTO, maxRTO = 400 * time.Millisecond, 2 * time.Second
)

var errNotOpen = errors.New("the data channel is not open")

// disabledLoggers keeps pion from writing a log line for a bad packet.
var disabledLoggers = &logging.DefaultLoggerFactory{Writer: io.Discard, DefaultLogLevel: logging.LogLevelDisabled}

// A Certificate is a self-signed DTLS certificate with its key. Channels may share one.
type Certificate struct {
	Fingerprint datachannel.Fingerprint
	certificate tls.Certificate
}

// NewCertificate generates an ECDSA P-256 certificate.
func NewCertificate() (Certificate, error) {
	certificate, err := selfsign.GenerateSelfSigned()
	if err != nil {
		return Certificate{}, fmt.Errorf("generate a DTLS certificate: %w", err)
	}
	return Certificate{sha256.Sum256(certificate.Certificate[0]), certificate}, nil
}

// IsDTLS reports whether the first byte of packet is that of a DTLS record (RFC 7983 §7).
func IsDTLS(packet []byte) bool { return len(packet) > 0 && packet[0] >= 20 && packet[0] <= 63 }

// A Channel is one side of a data channel. It is safe for concurrent use.
type Channel struct {
	pipe   *packetPipe
	stream atomic.Pointer[sctp.Stream] // nil until Connect succeeds
	secure atomic.Pointer[dtls.Conn]   // nil until the DTLS handshake completes

	requiresCookie bool
}

// NewChannel returns a channel that passes its outbound packets to send. send is called on
// any goroutine, also by Close, and must not retain packet. The caller must call [Channel.Close].
func NewChannel(send func(packet []byte)) *Channel { return &Channel{pipe: newPacketPipe(send)} }

// RequireCookie makes a DTLS server validate the client's address with a cookie (RFC 6347 §4.2.1), which
// an ICE-lite agent has not done. Call it before Connect.
func (c *Channel) RequireCookie() { c.requiresCookie = true }

// Deliver copies an inbound DTLS packet to the channel's queue, or drops it if that is full.
func (c *Channel) Deliver(packet []byte) { c.pipe.enqueuePacket(packet) }

// Connect performs the DTLS handshake in role and then SCTP's, and returns when the channel
// is open. The other side's certificate must have the fingerprint remote, unless that is zero.
func (c *Channel) Connect(ctx context.Context, certificate Certificate, remote datachannel.Fingerprint, role datachannel.Role) error {
	secure, err := c.newDTLSConn(certificate, remote, role)
	if err != nil {
		return fmt.Errorf("configure DTLS: %w", err)
	}
	context.AfterFunc(c.pipe.ctx, func() { secure.Close() })
	if err := secure.HandshakeContext(ctx); err != nil {
		return fmt.Errorf("DTLS handshake: %w", err)
	}
	c.secure.Store(secure)
	association, err := sctp.ClientContext(ctx,
		sctp.WithNetConn(secure), sctp.WithLoggerFactory(disabledLoggers), sctp.WithEnableInterleaving(false),
		sctp.WithMaxMessageSize(datachannel.MaxMessageSize), sctp.WithMaxReassemblyQueueEntries(maxReassemblyEntries),
		sctp.WithMaxReceiveBufferSize(sctpWindow), sctp.WithMinCwnd(sctpWindow),
		sctp.WithRTOMin(float64(minRTO.Milliseconds())), sctp.WithRTOMax(float64(maxRTO.Milliseconds())))
	if err != nil {
		return fmt.Errorf("SCTP handshake: %w", err)
	}
	context.AfterFunc(c.pipe.ctx, func() { association.Close() })
	stream, err := association.OpenStream(datachannel.StreamID, sctp.PayloadTypeWebRTCBinary)
	if err != nil {
		return fmt.Errorf("open SCTP stream %d: %w", datachannel.StreamID, err)
	}
	stream.SetReliabilityParams(true, sctp.ReliabilityTypeRexmit, 0)
	c.stream.Store(stream)
	return nil
}

func (c *Channel) newDTLSConn(certificate Certificate, remote datachannel.Fingerprint, role datachannel.Role) (*dtls.Conn, error) {
	pipe := c.pipe
	verifyFingerprint := func(chain [][]byte, _ [][]*x509.Certificate) error {
		if remote != (datachannel.Fingerprint{}) && (len(chain) == 0 || sha256.Sum256(chain[0]) != remote) {
			return fmt.Errorf("the certificate does not have the fingerprint %x", remote)
		}
		return nil
	}
	// The fingerprint replaces a chain of trust. A full ICE agent has validated the address, which replaces the cookie.
	var clientOptions []dtls.ClientOption
	serverOptions := []dtls.ServerOption{dtls.WithClientAuth(dtls.RequireAnyClientCert), dtls.WithInsecureSkipVerifyHello(!c.requiresCookie)}
	for _, option := range []dtls.Option{
		dtls.WithCertificates(certificate.certificate), dtls.WithInsecureSkipVerify(true), dtls.WithVerifyPeerCertificate(verifyFingerprint),
		dtls.WithFlightInterval(flightInterval), dtls.WithLoggerFactory(disabledLoggers),
		// Browsers offer use_srtp even without media, and expect a profile in response.
		dtls.WithSRTPProtectionProfiles(dtls.SRTP_AEAD_AES_128_GCM, dtls.SRTP_AES128_CM_HMAC_SHA1_80),
	} {
		clientOptions = append(clientOptions, option)
		serverOptions = append(serverOptions, option)
	}
	if role == datachannel.DTLSClient {
		return dtls.ClientWithOptions(pipe, pipe.LocalAddr(), clientOptions...)
	}
	return dtls.ServerWithOptions(pipe, pipe.LocalAddr(), serverOptions...)
}

// Read waits for a message and copies it to buffer. It fails before Connect has succeeded, once
// either side has closed the channel, and if the message is longer than buffer.
func (c *Channel) Read(buffer []byte) (int, error) {
	stream := c.stream.Load()
	if stream == nil {
		return 0, errNotOpen
	}
	return stream.Read(buffer)
}

// Write sends message, which has at most [datachannel.MaxMessageSize] bytes, without blocking.
// It drops message if a whole window is unacknowledged.
func (c *Channel) Write(message []byte) (int, error) {
	switch stream := c.stream.Load(); {
	case stream == nil:
		return 0, errNotOpen
	case c.pipe.ctx.Err() != nil:
		return 0, net.ErrClosed
	case stream.BufferedAmount()+uint64(len(message)) > sctpWindow:
		return len(message), nil
	default:
		// pion resets the stream's default payload type when a message arrives.
		return stream.WriteSCTP(message, sctp.PayloadTypeWebRTCBinary)
	}
}

// Close notifies the other side, and ends the calls that wait on the channel. It returns nil.
func (c *Channel) Close() error {
	if secure := c.secure.Load(); secure != nil {
		secure.Close()
	}
	return c.pipe.Close()
}
