package rendezvous_test

import (
	"bytes"
	"context"
	"net/netip"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/pion/stun/v4"

	"github.com/punchthrough-net/punchthrough/internal/platform/datachannel"
	"github.com/punchthrough-net/punchthrough/internal/platform/datachannel/native"
	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/server/quota"
	"github.com/punchthrough-net/punchthrough/internal/testing/testnet"
	"github.com/punchthrough-net/punchthrough/pkg/natsim"
)

// A channelClient does what a browser does to open a data channel.
type channelClient struct {
	*native.Channel
	w     *testnet.World
	conn  socket.Conn
	local datachannel.Parameters
	offer wire.ChannelOffer
	// isSpoofed makes the client discard the DTLS packets that it receives, like the owner of a spoofed address.
	isSpoofed bool

	sentBytes, receivedBytes, receivedWireBytes, checkResponseCount atomic.Int64
}

func fetchOffer(w *testnet.World, from *natsim.Host) wire.ChannelOffer {
	conn, offer, err := dialWebSocket(w, from, wire.DefaultPort)
	must(0, err)
	_ = conn.CloseNow()
	return offer
}

func newChannelClient(w *testnet.World, from *natsim.Host, offer wire.ChannelOffer, isSpoofed bool) *channelClient {
	c := &channelClient{w: w, offer: offer, isSpoofed: isSpoofed, conn: must(from.ListenUDP(netip.AddrPortFrom(netip.IPv4Unspecified(), 0)))}
	c.Channel = native.NewChannel(c.sendPacket)
	c.local.Ufrag, c.local.Password = native.NewCredentials()
	w.T.Cleanup(func() {
		c.Close()
		c.conn.Close()
		time.Sleep(time.Second)
	})
	go socket.ReadEach(c.conn, socket.NewBatch(1, 2048), func(packets []socket.Packet) { //nolint:errcheck // it ends with conn
		packet := packets[0].Data
		c.receivedBytes.Add(int64(len(packet)))
		c.receivedWireBytes.Add(quota.WireSize(len(packet), w.Machine.Addr()))
		message := &stun.Message{Raw: bytes.Clone(packet)}
		if native.IsDTLS(packet) && !c.isSpoofed {
			c.Deliver(packet)
		} else if message.Decode() == nil && stun.NewShortTermIntegrity(offer.Password).Check(message) == nil {
			c.checkResponseCount.Add(1)
		}
	})
	return c
}

func (c *channelClient) sendPacket(packet []byte) {
	c.sentBytes.Add(int64(len(packet)))
	c.conn.Write([]socket.Packet{{Data: packet, Remote: c.offer.Candidates[0]}})
}

// sendCheck reports whether an ICE check gets an authenticated response.
func (c *channelClient) sendCheck() bool {
	previousCount := c.checkResponseCount.Load()
	c.sendPacket(native.BuildCheck(c.local, c.offer.Parameters))
	time.Sleep(testnet.RTT + time.Millisecond)
	return c.checkResponseCount.Load() > previousCount
}

func (c *channelClient) openChannel() error {
	c.sendCheck()
	ctx, cancel := context.WithTimeout(c.w.T.Context(), 15*time.Second)
	defer cancel()
	return c.Connect(ctx, must(native.NewCertificate()), c.offer.Fingerprint, datachannel.DTLSClient)
}

// requestReflexiveAddr sends a Binding request in the channel, and returns the address in the response.
func (c *channelClient) requestReflexiveAddr() string {
	must(c.Write(stun.MustBuild(stun.TransactionID, stun.BindingRequest).Raw))
	buffer := make([]byte, datachannel.MaxMessageSize)
	response := &stun.Message{Raw: buffer[:must(c.Read(buffer))]}
	var mapped stun.XORMappedAddress
	must(0, response.Decode())
	must(0, mapped.GetFrom(response))
	return mapped.IP.String()
}

func expectMetric(w *testnet.World, name string, expected float64) {
	w.T.Helper()
	if actual := w.Metric(name); actual != expected {
		w.T.Errorf("%s is %v, expected %v", name, actual, expected)
	}
}

func TestDataChannelOpensOnTheGamePortAndIsChargedItsOverhead(t *testing.T) {
	testnet.Run(t, 1, func(w *testnet.World) {
		tracker := must(quota.Open(quota.Config{Monthly: 100e9}))
		w.T.Cleanup(func() { tracker.Close() })
		w.Config.Quota = tracker
		w.StartServer()
		machine := w.Site().Host()
		offer := fetchOffer(w, machine)
		if expected := []netip.AddrPort{netip.AddrPortFrom(w.Machine.Addr(), wire.DefaultPort)}; !slices.Equal(offer.Candidates, expected) {
			w.T.Fatalf("the candidates are %v, expected %v", offer.Candidates, expected)
		}
		bytesLeft := tracker.Balance(time.Now()).Left
		client := newChannelClient(w, machine, offer, false)
		must(0, client.openChannel())
		time.Sleep(time.Second)
		for range 300 {
			if addr := client.requestReflexiveAddr(); addr != machine.Addr().String() || !client.sendCheck() {
				w.T.Fatalf("the reflexive address is %s, expected %v and a response to a check", addr, machine.Addr())
			}
		}
		expectMetric(w, "relay_channels", 1)
		time.Sleep(80 * time.Second) // longer than an idle stream lasts
		expectMetric(w, "relay_channels", 0)
		if charged, received := bytesLeft-tracker.Balance(time.Now()).Left, client.receivedWireBytes.Load(); charged < received || charged > 2*received {
			w.T.Errorf("%d bytes were charged for %d", charged, received)
		}
	})
}

func TestDataChannelHandshakeAmplifiesNothing(t *testing.T) {
	testnet.Run(t, 1, func(w *testnet.World) {
		w.StartServer()
		client := newChannelClient(w, w.Home(), fetchOffer(w, w.Home()), true)
		go func() {
			time.Sleep(time.Second)
			for range 40 { // the shortest records that can look like a retransmission
				client.sendPacket([]byte{22, 0xfe, 0xfd, 0, 0, 0, 0, 0, 0, 0, byte(time.Now().UnixMilli() / 100), 0, 12, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0})
				time.Sleep(100 * time.Millisecond)
			}
		}()
		if client.openChannel() == nil || client.checkResponseCount.Load() != 1 {
			w.T.Fatal("expected a response to the check, and no channel")
		}
		if sent, received := client.sentBytes.Load(), client.receivedBytes.Load(); received > sent {
			w.T.Errorf("the server sent %d bytes for %d", received, sent)
		}
		expectMetric(w, "relay_channels_failed_total", 1)
	})
}

func TestDataChannelNeedsAnOfferAndNeverMoves(t *testing.T) {
	testnet.Run(t, 1, func(w *testnet.World) {
		w.StartServer()
		offer := fetchOffer(w, w.Home())
		forged := fetchOffer(w, w.Home())
		forged.Password = offer.Password
		if client := newChannelClient(w, w.Home(), forged, false); client.openChannel() == nil {
			w.T.Error("a channel opened with another address's password")
		}
		owner, other := newChannelClient(w, w.Home(), offer, false), newChannelClient(w, w.Home(), offer, false)
		must(0, owner.openChannel())
		other.local = owner.local
		if other.sendCheck() {
			w.T.Error("the channel's check succeeded from a second address")
		}
		for _, junk := range [][]byte{{22}, {23, 0xfe, 0xfd}, bytes.Repeat([]byte{23}, 1400)} {
			owner.sendPacket(junk)
		}
		owner.requestReflexiveAddr()
		if other.receivedBytes.Load() != 0 {
			w.T.Error("the second address received packets")
		}
	})
}

func TestDataChannelsAreLimitedByTheOffersAddressAndByMemory(t *testing.T) {
	testnet.Run(t, 1, func(w *testnet.World) {
		var isUnderPressure atomic.Bool
		w.Config.MaxPerIP, w.Config.UnderMemoryPressure = 34, isUnderPressure.Load
		w.StartServer()
		offer, otherOffer := fetchOffer(w, w.Home()), fetchOffer(w, w.Home())
		machine := w.Home()
		countAdmitted := func(offer wire.ChannelOffer) (count int) {
			for range 40 {
				if newChannelClient(w, machine, offer, false).sendCheck() {
					count++
				}
			}
			return count
		}
		if count := countAdmitted(offer); count != 32 {
			w.T.Errorf("%d handshakes started for one address, expected 32", count)
		}
		must(0, newChannelClient(w, machine, otherOffer, false).openChannel())
		time.Sleep(11 * time.Second)
		for range 4 {
			must(0, newChannelClient(w, machine, offer, false).openChannel())
		}
		if count := countAdmitted(offer); count != 30 {
			w.T.Errorf("%d handshakes started beside 4 channels, expected 30", count)
		}
		isUnderPressure.Store(true)
		if count := countAdmitted(otherOffer); count != 0 {
			w.T.Errorf("%d handshakes started under memory pressure", count)
		}
	})
}

func TestOfferExpiresButItsOpenChannelAndRenewedOfferWork(t *testing.T) {
	testnet.Run(t, 1, func(w *testnet.World) {
		w.StartServer()
		machine := w.Home()
		conn, firstOffer, err := dialWebSocket(w, machine, wire.DefaultPort)
		must(0, err)
		open := newChannelClient(w, machine, firstOffer, false)
		must(0, open.openChannel())
		latestOffer, request := firstOffer, stun.MustBuild(stun.TransactionID, stun.BindingRequest).Raw
		for range 20 {
			open.requestReflexiveAddr()
			must(0, conn.Write(w.T.Context(), websocket.MessageBinary, request))
			for messageType := websocket.MessageText; messageType == websocket.MessageText; {
				var message []byte
				messageType, message, err = conn.Read(w.T.Context())
				must(0, err)
				if messageType == websocket.MessageText {
					latestOffer = must(wire.ParseChannelOffer(string(message)))
				}
			}
			time.Sleep(time.Minute)
		}
		if newChannelClient(w, w.Home(), firstOffer, false).sendCheck() {
			w.T.Error("an offer opened a channel after 20 minutes")
		}
		if !open.sendCheck() {
			w.T.Error("the consent check of an open channel got no response after its offer expired")
		}
		must(0, newChannelClient(w, machine, latestOffer, false).openChannel())
	})
}
