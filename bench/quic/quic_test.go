package quic_test

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"io"
	"sync"
	"testing"
	"time"

	"github.com/quic-go/quic-go"

	"github.com/punchthrough-net/punchthrough/pkg/natsim"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/punchnet"
	"github.com/punchthrough-net/punchthrough/pkg/punchtest"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func selfSigned() (server, client *tls.Config) {
	public, private, _ := ed25519.GenerateKey(nil)
	template := &x509.Certificate{DNSNames: []string{"host"}, NotAfter: time.Now().Add(time.Hour)}
	certificate, roots := must(x509.CreateCertificate(rand.Reader, template, template, public, private)), x509.NewCertPool()
	roots.AddCert(must(x509.ParseCertificate(certificate)))
	protocols := []string{"echo"}
	return &tls.Config{NextProtos: protocols, Certificates: []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: private}}},
		&tls.Config{NextProtos: protocols, RootCAs: roots, ServerName: "host"}
}

func TestStreamsSurvivePathChange(t *testing.T) {
	for name, config := range map[string]*quic.Config{"defaults": nil, "one packet each": {InitialPacketSize: 1200}} {
		t.Run(name, func(t *testing.T) {
			punchtest.Run(t, func(t *testing.T, w *punchtest.World) { echoAcrossACut(t, w, config) })
		})
	}
}

// echoAcrossACut has three clients echo through one server's PacketConn, on a
// direct path and then on the relay.
func echoAcrossACut(t *testing.T, w *punchtest.World, config *quic.Config) {
	w.SetConditions(natsim.Conditions{Delay: 25 * time.Millisecond, Loss: 0.01})
	serverTLS, clientTLS := selfSigned()
	home := w.Home(natsim.PortRestricted)
	host := w.Endpoint(home, punch.Config{})
	code, packets := must(host.Host(t.Context())), punchnet.NewPacketConn(host, punch.Unreliable)
	defer packets.Close()
	packets.AddListener(code)
	listener := must(quic.Listen(packets, serverTLS, config))
	defer listener.Close()

	var clients sync.WaitGroup
	defer clients.Wait()
	for _, nat := range []natsim.Kind{natsim.FullCone, natsim.PortRestricted, natsim.Leaky} {
		machine := w.Home(nat)
		guest := w.Endpoint(machine, punch.Config{})
		conn, packets := must(guest.Dial(t.Context(), code.Code())), punchnet.NewPacketConn(guest, punch.Unreliable)
		client := must(quic.Dial(t.Context(), packets, packets.Add(conn), clientTLS, config))
		server := must(listener.Accept(t.Context()))
		if server.RemoteAddr() != packets.LocalAddr() {
			t.Errorf("the server sees %v, expected %v", server.RemoteAddr(), packets.LocalAddr())
		}
		go func() {
			stream := must(server.AcceptStream(t.Context()))
			_, _ = io.Copy(stream, stream) // the client notices what is missing
		}()
		clients.Go(func() {
			defer packets.Close()
			defer func() { _ = client.CloseWithError(0, "") }()
			stream := must(client.OpenStream())
			for _, path := range []punch.Path{punch.Direct, punch.Relay} {
				sent, got := make([]byte, 1<<20), make([]byte, 1<<20)
				rand.Read(sent)
				go func() { _, _ = stream.Write(sent) }()
				if _, err := io.ReadFull(stream, got); err != nil || !bytes.Equal(got, sent) || conn.Path() != path {
					t.Errorf("%v: the echo on the path %v, expected %v: equal %v, error %v", nat, conn.Path(), path, bytes.Equal(got, sent), err)
				}
				w.Partition(home.Site(), machine.Site())
			}
		})
	}
}
