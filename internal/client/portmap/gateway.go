package portmap

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
)

// A gateway is the router's address and the ports of its mapping services.
type gateway struct {
	addr  netip.Addr
	local netip.Addr // this machine's address on the router's LAN

	pcpPort, ssdpPort uint16 // NAT-PMP uses pcpPort too
	ssdpGroup         netip.AddrPort
}

// defaultGateway reads the IPv4 default gateway from the routing table. Its errors match
// ErrNoRouter.
func defaultGateway() (gateway, error) {
	route, err := socket.FindDefaultRoute()
	if err != nil {
		return gateway{}, fmt.Errorf("%w: find the default route: %w", ErrNoRouter, err)
	}
	return newPrivateGateway(route.Gateway, route.Source)
}

// newPrivateGateway returns the gateway at addr, reached from local. Both must be private
// addresses, so that no request is sent to a hosting provider's or a carrier's router.
func newPrivateGateway(addr, local netip.Addr) (gateway, error) {
	switch {
	case !addr.IsValid():
		return gateway{}, fmt.Errorf("%w: the default route has no IPv4 gateway", ErrNoRouter)
	case !addr.IsPrivate() || !local.IsPrivate():
		return gateway{}, fmt.Errorf("%w: this machine (%v) or its gateway (%v) is not on a private network", ErrNoRouter, local, addr)
	}
	return gateway{addr, local, 5351, 1900, netip.MustParseAddrPort("239.255.255.250:1900")}, nil
}

func (g gateway) listenUDP() (*net.UDPConn, error) {
	return socket.ListenUDPConn("udp4", netip.AddrPortFrom(g.local, 0))
}

const (
	// A request is sent up to maxTransmissions times, and its timeout doubles from
	// initialResponseTimeout. That is the start of the schedule in RFC 6886, section 3.1.
	initialResponseTimeout = 250 * time.Millisecond
	maxTransmissions       = 3
	// maxDatagram exceeds PCP's limit of 1,100 bytes and any SSDP response.
	maxDatagram = 2048
)

var (
	errNoResponse = errors.New("no answer")
	// errUnrelated is returned by a parser for a packet that is not a response to the request.
	errUnrelated = errors.New("not a response to the request")
)

// sendMappingRequest sends a PCP or NAT-PMP request to g, and returns the result of parse on the
// response.
func sendMappingRequest[T any](ctx context.Context, g gateway, request []byte, parse func([]byte) (T, error)) (response T, err error) {
	// A connected socket receives only from g, and reports an ICMP port-unreachable error immediately.
	conn, err := socket.DialUDPConn(ctx, "udp4", netip.AddrPortFrom(g.local, 0), netip.AddrPortFrom(g.addr, g.pcpPort))
	if err != nil {
		return response, err
	}
	defer conn.Close()
	parsePacket := func(_ netip.Addr, packet []byte) (T, error) { return parse(packet) }
	return retransmitUntilResponse(ctx, conn, parsePacket, func() error {
		_, err := conn.Write(request)
		return err
	})
}

// retransmitUntilResponse calls send until parse accepts a packet on conn, at most
// maxTransmissions times. It closes conn if ctx is cancelled.
func retransmitUntilResponse[T any](ctx context.Context, conn *net.UDPConn, parse func(sender netip.Addr, packet []byte) (T, error), send func() error) (response T, err error) {
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	for attempt := range maxTransmissions {
		err = errors.Join(conn.SetReadDeadline(time.Now().Add(initialResponseTimeout<<attempt)), send())
		if err == nil {
			response, err = readResponse(conn, parse)
		}
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return response, unwrapSocketError(ctx, err)
		}
	}
	return response, errNoResponse
}

// readResponse reads conn until parse returns anything but errUnrelated.
func readResponse[T any](conn *net.UDPConn, parse func(sender netip.Addr, packet []byte) (T, error)) (response T, err error) {
	packet := make([]byte, maxDatagram)
	for {
		size, from, err := conn.ReadFromUDPAddrPort(packet)
		if err != nil {
			return response, err
		}
		if response, err := parse(from.Addr().Unmap(), packet[:size]); !errors.Is(err, errUnrelated) {
			return response, err
		}
	}
}

// unwrapSocketError returns the cause of err: the error of ctx if that is cancelled, or else the
// system call's error.
func unwrapSocketError(ctx context.Context, err error) error {
	if err != nil && ctx.Err() != nil {
		return ctx.Err()
	}
	if call, ok := errors.AsType[*os.SyscallError](err); ok {
		return call.Err
	}
	return err
}

// resultCodeError returns the error for a router's result code, with its text from reasons if there
// is one.
func resultCodeError(code int, reasons map[int]string) error {
	if reason, known := reasons[code]; known {
		return fmt.Errorf("refused: %s (code %d)", reason, code)
	}
	return fmt.Errorf("refused with code %d", code)
}

// The failure reasons that the three protocols share.
const (
	reasonNotAuthorized     = "the router's settings forbid it"
	reasonNoExternalAddress = "the router has no usable Internet address"
	reasonNoResources       = "the router has no room for another mapping"
)
