package clients

import (
	"bytes"
	"net"
	"testing"
	"time"

	turn3 "github.com/pion/turn/v3"
	turn5 "github.com/pion/turn/v5"

	"github.com/punchthrough-net/punchthrough/internal/testing/testenv"
	"github.com/punchthrough-net/punchthrough/test/interop"
)

// A pionClient is what both versions have in common.
type pionClient interface {
	Listen() error
	Allocate() (net.PacketConn, error)
	SendBindingRequest() (net.Addr, error)
	CreatePermission(...net.Addr) error
	Close()
}

type version struct {
	frame  func(net.Conn) net.PacketConn
	client func(conn net.PacketConn, server, username, password string) (pionClient, error)
}

var versions = map[string]version{
	"v3": {
		func(conn net.Conn) net.PacketConn { return turn3.NewSTUNConn(conn) },
		func(conn net.PacketConn, server, username, password string) (pionClient, error) {
			return turn3.NewClient(&turn3.ClientConfig{Conn: conn, STUNServerAddr: server, TURNServerAddr: server, Username: username, Password: password})
		},
	},
	"v5": {
		func(conn net.Conn) net.PacketConn { return turn5.NewSTUNConn(conn) },
		func(conn net.PacketConn, server, username, password string) (pionClient, error) {
			return turn5.NewClient(&turn5.ClientConfig{Conn: conn, STUNServerAddr: server, TURNServerAddr: server, Username: username, Password: password})
		},
	},
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newCredentials(name string) (username, password string) {
	username, password, _ = turn5.GenerateLongTermTURNRESTCredentials(interop.Secret, name, time.Hour) // a hash cannot fail
	return username, password
}

func (v version) createAllocation(t *testing.T, relayd *interop.Relayd, transport string) (pionClient, net.PacketConn) {
	var conn net.PacketConn
	if transport == "udp" {
		conn = must(net.ListenPacket("udp", "127.0.0.1:0"))
	} else {
		conn = v.frame(relayd.Dial(t, transport))
	}
	t.Cleanup(func() { conn.Close() })
	username, password := newCredentials("alice")
	client := must(v.client(conn, relayd.Address.String(), username, password))
	t.Cleanup(client.Close)
	if err := client.Listen(); err != nil {
		t.Fatal(err)
	}
	if mapped := must(client.SendBindingRequest()); mapped.String() != conn.LocalAddr().String() {
		t.Fatalf("mapped to %v, expected %v", mapped, conn.LocalAddr())
	}
	relayed := must(client.Allocate())
	t.Cleanup(func() { relayed.Close() })
	return client, relayed
}

// exchangePackets exchanges enough packets between a and b that pion switches from indications to a
// channel.
func exchangePackets(t *testing.T, a, b net.PacketConn) {
	buffer := make([]byte, 1500)
	for size := 5; size <= 1200; size += 5 {
		payload := bytes.Repeat([]byte{byte(size)}, size)
		must(a.WriteTo(payload, b.LocalAddr()))
		_ = b.SetReadDeadline(time.Now().Add(10 * time.Second))
		n, from, err := b.ReadFrom(buffer)
		if err != nil || !bytes.Equal(buffer[:n], payload) || from.String() != a.LocalAddr().String() {
			t.Fatalf("%d bytes from %v arrived as %d from %v: %v", size, a.LocalAddr(), n, from, err)
		}
		a, b = b, a
	}
}

func TestPionClients(t *testing.T) {
	relayd := interop.StartRelayd(t, testenv.Build(t, "cmd/relayd"), "127.0.0.1")
	for name, v := range versions {
		for _, transport := range []string{"udp", "tcp", "tls"} {
			t.Run(name+" over "+transport, func(t *testing.T) {
				_, a := v.createAllocation(t, relayd, transport)
				client, b := v.createAllocation(t, relayd, transport)
				if err := client.CreatePermission(a.LocalAddr()); err != nil {
					t.Fatal(err)
				}
				exchangePackets(t, a, b)
				peer := must(net.ListenPacket("udp", "127.0.0.1:0"))
				defer peer.Close()
				exchangePackets(t, a, peer)
			})
		}
	}
}
