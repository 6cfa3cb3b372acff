package interop

import (
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/pion/stun/v4"
	"github.com/pion/turn/v5"

	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
)

// A rawClient sends arbitrary STUN requests.
type rawClient struct {
	t       *testing.T
	conn    socket.Conn
	server  netip.AddrPort
	arrived chan []byte

	username, password string
	realm              stun.Realm
	nonce              stun.Nonce
}

func newRawClient(t *testing.T, conn socket.Conn, server netip.AddrPort) *rawClient {
	c := &rawClient{t: t, conn: conn, server: server, arrived: make(chan []byte, 64)}
	t.Cleanup(func() { conn.Close() })
	go func() {
		for {
			batch := socket.NewBatch(1, 2048)
			if _, err := conn.Read(batch); err != nil {
				return
			}
			c.arrived <- batch[0].Data
		}
	}()
	return c.setCredentials(Secret, "alice", time.Hour)
}

func udpClient(t *testing.T, server netip.AddrPort) *rawClient {
	conn, err := socket.System.ListenUDP(netip.AddrPortFrom(server.Addr(), 0))
	requireNoError(t, err)
	return newRawClient(t, conn, server)
}

func (c *rawClient) setCredentials(secret, name string, ttl time.Duration) *rawClient {
	var err error
	c.username, c.password, err = turn.GenerateLongTermTURNRESTCredentials(secret, name, ttl)
	requireNoError(c.t, err)
	return c
}

func (c *rawClient) writePacket(packet []byte) {
	c.conn.Write([]socket.Packet{{Data: packet, Remote: c.server}})
}

// readPacket returns the next packet, or nil after timeout.
func (c *rawClient) readPacket(timeout time.Duration) []byte {
	select {
	case packet := <-c.arrived:
		return packet
	case <-time.After(timeout):
		return nil
	}
}

func buildRequest(method stun.Method, attributes ...stun.Setter) *stun.Message {
	return stun.MustBuild(append([]stun.Setter{stun.TransactionID, stun.NewType(method, stun.ClassRequest)}, attributes...)...)
}

func (c *rawClient) integrityKey() stun.MessageIntegrity {
	return stun.NewLongTermIntegrity(c.username, c.realm.String(), c.password)
}

// buildSignedRequest returns an authenticated request. It first obtains a challenge if it has no
// nonce.
func (c *rawClient) buildSignedRequest(method stun.Method, attributes ...stun.Setter) *stun.Message {
	c.t.Helper()
	if c.nonce == nil {
		requireNoError(c.t, c.roundTrip(buildRequest(stun.MethodAllocate, overUDP)).Parse(&c.nonce, &c.realm))
	}
	return buildRequest(method, append(attributes, stun.NewUsername(c.username), c.realm, c.nonce, c.integrityKey())...)
}

func (c *rawClient) roundTrip(m *stun.Message) *stun.Message {
	c.t.Helper()
	c.writePacket(m.Raw)
	answer := &stun.Message{Raw: c.readPacket(20 * time.Second)}
	requireNoError(c.t, answer.Decode())
	return answer
}

// expectCode sends a request and requires the error code, or a success response if code is 0.
func (c *rawClient) expectCode(code stun.ErrorCode, method stun.Method, attributes ...stun.Setter) *stun.Message {
	c.t.Helper()
	answer := c.roundTrip(c.buildSignedRequest(method, attributes...))
	if got := parseErrorCode(answer); got.Code != code {
		c.t.Fatalf("%v returned %v, expected code %d", method, got, code)
	}
	return answer
}

func (c *rawClient) createAllocation() *rawClient {
	c.t.Helper()
	c.expectCode(0, stun.MethodAllocate, overUDP)
	return c
}

func parseErrorCode(answer *stun.Message) (failure stun.ErrorCodeAttribute) {
	_ = failure.GetFrom(answer) // a success has none
	return failure
}

var overUDP = rawAttribute(stun.AttrRequestedTransport, 17, 0, 0, 0)

func rawAttribute(t stun.AttrType, value ...byte) stun.Setter {
	return stun.RawAttribute{Type: t, Value: value}
}

func lifetimeAttribute(seconds int) stun.Setter {
	return rawAttribute(stun.AttrLifetime, byte(seconds>>24), byte(seconds>>16), byte(seconds>>8), byte(seconds))
}

func channelAttribute(number uint16) stun.Setter {
	return rawAttribute(stun.AttrChannelNumber, byte(number>>8), byte(number), 0, 0)
}

// A peer is an XOR-PEER-ADDRESS.
type peer string

func (p peer) AddTo(m *stun.Message) error {
	address := netip.MustParseAddrPort(string(p))
	return stun.XORMappedAddress{IP: net.IP(address.Addr().AsSlice()), Port: int(address.Port())}.AddToAs(m, stun.AttrXORPeerAddress)
}
