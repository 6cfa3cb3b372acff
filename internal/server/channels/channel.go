package channels

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/datachannel"
	"github.com/punchthrough-net/punchthrough/internal/platform/datachannel/native"
	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/internal/server/quota"
)

const (
	// handshakeCost approximates the bytes sent for a handshake.
	handshakeCost = 2 << 10
	// chargeThreshold is how many bytes of overhead accumulate before they are charged.
	chargeThreshold = 16 << 10

	// A DTLS handshake record has this content type, and its message's type at this offset (RFC 6347 §4.1).
	contentTypeHandshake, messageTypeOffset = 22, 13
	messageTypeServerHello                  = 2
)

var errOverQuota = errors.New("the address is over its traffic quota")

// A channel is one browser's data channel. Once it is open it is a [socket.Conn] with one remote end.
type channel struct {
	transport *native.Channel
	port      socket.PacketWriter
	tuple     fiveTuple
	username  string
	// account is the address of the WebSocket that received the offer. The channel's limits and overhead count against it.
	account netip.Addr
	charge  func(now time.Time, payer netip.Addr, size int64) bool

	isOpen               atomic.Bool
	handshakePacketCount atomic.Int32
	// isValidated is true once the browser has returned the DTLS cookie. Until then its address may be
	// spoofed, and sendCredit is the bytes received from it less those sent to it.
	isValidated atomic.Bool
	sendCredit  atomic.Int64
	// overhead is the bytes sent, less the cost of their messages as datagrams and what has been charged.
	// The sender of a message charges its cost.
	overhead atomic.Int64
}

func newChannel(port socket.PacketWriter, tuple fiveTuple, username string, account netip.Addr, charge func(time.Time, netip.Addr, int64) bool) *channel {
	c := &channel{port: port, tuple: tuple, username: username, account: account, charge: charge}
	c.transport = native.NewChannel(c.sendPacket)
	c.transport.RequireCookie()
	return c
}

// performHandshake returns nil when the channel is open.
func (c *channel) performHandshake(ctx context.Context, certificate native.Certificate) error {
	if !c.charge(time.Now(), c.account, handshakeCost) {
		return errOverQuota
	}
	if err := c.transport.Connect(ctx, certificate, datachannel.Fingerprint{}, datachannel.DTLSServer); err != nil {
		return err
	}
	c.isOpen.Store(true)
	return nil
}

func (c *channel) deliverHandshakePacket(packet []byte) {
	c.sendCredit.Add(int64(len(packet)))
	c.transport.Deliver(packet)
}

// sendPacket sends a DTLS packet, unless that would amplify traffic to an unvalidated address.
func (c *channel) sendPacket(packet []byte) {
	// DTLS sends a ServerHello only in response to the right cookie.
	if len(packet) > messageTypeOffset && packet[0] == contentTypeHandshake && packet[messageTypeOffset] == messageTypeServerHello {
		c.isValidated.Store(true)
	}
	if !c.isValidated.Load() && c.sendCredit.Add(-int64(len(packet))) < 0 {
		return
	}
	_ = c.port.Write([]socket.Packet{{Data: packet, Remote: c.tuple.remote, Local: c.tuple.local}}) // like a loss on the path
	if c.isOpen.Load() {
		c.recordOverhead(len(packet))
	}
}

// recordOverhead counts a packet of size bytes, and closes the channel if the quota refuses it.
func (c *channel) recordOverhead(size int) {
	if c.overhead.Add(quota.WireSize(size, c.tuple.remote.Addr())) >= chargeThreshold && !c.chargeOverhead() {
		go c.transport.Close() // DTLS may be the caller, and holds its lock
	}
}

// chargeOverhead charges the accumulated overhead, and reports whether more may be sent.
func (c *channel) chargeOverhead() bool {
	size := c.overhead.Swap(0)
	return size <= 0 || c.charge(time.Now(), c.account, size)
}

// Read reads one message. It fails if that is longer than the first packet's capacity.
func (c *channel) Read(batch []socket.Packet) (int, error) {
	buffer := batch[0].Data[:cap(batch[0].Data)]
	size, err := c.transport.Read(buffer)
	if err != nil {
		return 0, err
	}
	batch[0] = socket.Packet{Data: buffer[:size], Remote: c.tuple.remote, Local: c.tuple.local}
	return 1, nil
}

func (c *channel) Write(batch []socket.Packet) error {
	var firstErr error
	for _, packet := range batch {
		c.overhead.Add(-quota.WireSize(len(packet.Data), c.tuple.remote.Addr()))
		_, err := c.transport.Write(packet.Data)
		firstErr = cmp.Or(firstErr, err)
	}
	return firstErr
}

func (c *channel) LocalAddr() netip.AddrPort {
	return netip.AddrPortFrom(c.tuple.local, c.port.LocalAddr().Port())
}

func (c *channel) Close() error {
	c.chargeOverhead()
	return c.transport.Close()
}
