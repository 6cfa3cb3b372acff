package iceagent

import (
	"bytes"
	"context"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/client/endpoint"
	"github.com/punchthrough-net/punchthrough/internal/platform/datachannel"
	"github.com/punchthrough-net/punchthrough/internal/platform/datachannel/native"
	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/pkg/natsim"
)

var (
	browserAddress = netip.MustParseAddrPort("198.51.100.6:4000")
	otherAddress   = netip.MustParseAddrPort("203.0.113.6:4000")
	// dtlsPacket is an application data record of epoch 1.
	dtlsPacket = []byte{23, 0xfe, 0xfd, 0, 1, 0, 0, 0, 0, 0, 1, 0, 1, 0}
)

// A fixture is a driver with one connecting channel. It is also the socket on which packets arrive, and records the responses.
type fixture struct {
	socket.Conn
	driver  *driver
	channel endpoint.DataChannel
	browser datachannel.Parameters
	sent    [][]byte
}

func newFixture(t *testing.T) *fixture {
	internet := natsim.New(1)
	t.Cleanup(internet.Close)
	e, err := endpoint.Open(endpoint.Config{Network: internet.Home()})
	if err != nil {
		t.Fatal(err)
	}
	f := &fixture{driver: NewDriver(e).(*driver)}
	f.browser.Ufrag, f.browser.Password = native.NewCredentials()
	f.channel, err = f.driver.OpenChannel(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	e.Go(func() { _ = f.channel.Connect(t.Context(), f.browser, datachannel.DTLSServer) }) // No handshake follows.
	t.Cleanup(func() {
		f.channel.Close()
		_ = e.Shutdown(context.Background()) // It has no connection.
	})
	synctest.Wait()
	return f
}

func (f *fixture) Write(batch []socket.Packet) error {
	for _, packet := range batch {
		f.sent = append(f.sent, bytes.Clone(packet.Data))
	}
	return nil
}

// deliverPacket reports whether the driver accepts packet, and leaves its responses in f.sent.
func (f *fixture) deliverPacket(from netip.AddrPort, packet []byte) (isAccepted bool) {
	f.sent = nil
	f.driver.endpoint.Do(func(time.Time) { isAccepted = f.driver.Receive(f, &socket.Packet{Data: packet, Remote: from}) })
	return isAccepted
}

func TestCheckWithWrongPasswordGetsNoResponse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		wrong := f.channel.LocalParameters()
		wrong.Password = f.browser.Password
		if f.deliverPacket(browserAddress, native.BuildCheck(f.browser, wrong)) || len(f.sent) > 0 {
			t.Errorf("the check was accepted, or got %d responses", len(f.sent))
		}
	})
}

func TestDTLSIsAcceptedOnlyFromAddressThatAnsweredCheck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		f.deliverPacket(browserAddress, native.BuildCheck(f.browser, f.channel.LocalParameters()))
		triggered, _ := native.ParseCheck(f.sent[0])
		response, _ := triggered.BuildResponse(f.browser.Password, otherAddress)
		if f.deliverPacket(otherAddress, response) || f.deliverPacket(browserAddress, dtlsPacket) {
			t.Error("an address was validated without its own response")
		}
		if !f.deliverPacket(browserAddress, response) || !f.deliverPacket(browserAddress, dtlsPacket) || f.deliverPacket(otherAddress, dtlsPacket) {
			t.Error("expected DTLS to be accepted from the validated address alone")
		}
	})
}

func TestCandidatesAreBoundedAndFreedByClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		for port := range uint16(100) {
			f.deliverPacket(netip.AddrPortFrom(browserAddress.Addr(), port+1), native.BuildCheck(f.browser, f.channel.LocalParameters()))
		}
		d := f.driver
		if len(d.byTransaction) != maxCandidates {
			t.Errorf("the driver holds %d candidates; expected %d", len(d.byTransaction), maxCandidates)
		}
		f.channel.Close()
		if count := len(d.byUfrag) + len(d.byTransaction) + len(d.byAddress); count > 0 {
			t.Errorf("the driver holds %d entries after Close", count)
		}
	})
}
