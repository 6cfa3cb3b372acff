package main

// #include "bridge.h"
import "C"

import (
	"fmt"
	"strings"

	"github.com/punchthrough-net/punchthrough/internal/facade"
	"github.com/punchthrough-net/punchthrough/internal/facade/tunnels"
	"github.com/punchthrough-net/punchthrough/pkg/session"
	"github.com/punchthrough-net/punchthrough/pkg/tunnel"
)

// withSessionTunnel calls action on the tunnel of the session that handle identifies, and returns the result code.
func withSessionTunnel(handle C.punch_handle, action func(tunnels.SessionTunnel) error) C.int32_t {
	t, err := tunnels.FindSessionTunnel(&registry, facade.Handle(handle))
	if err != nil {
		return reportResult(err)
	}
	return reportResult(action(t))
}

// withTunnelProtocol is withSessionTunnel for an action on protocol, which must be PUNCH_UDP or PUNCH_TCP.
func withTunnelProtocol(handle C.punch_handle, protocol C.int32_t, action func(tunnels.SessionTunnel, tunnel.Protocol) error) C.int32_t {
	if protocol != C.PUNCH_UDP && protocol != C.PUNCH_TCP {
		return reportResult(fmt.Errorf("%w: protocol is %d; expected PUNCH_UDP or PUNCH_TCP", session.ErrInvalid, protocol))
	}
	return withSessionTunnel(handle, func(t tunnels.SessionTunnel) error { return action(t, tunnel.Protocol(protocol)) })
}

//export punch_session_tunnel_attach
func punch_session_tunnel_attach(handle C.punch_handle) C.int32_t {
	return withSource(handle, tunnels.Attach)
}

//export punch_session_tunnel_serve
func punch_session_tunnel_serve(handle C.punch_handle, port C.uint32_t, protocol C.int32_t) C.int32_t {
	if protocol == C.PUNCH_UDP_AND_TCP {
		return withSessionTunnel(handle, func(t tunnels.SessionTunnel) error { return t.Serve(uint32(port), tunnel.UDP, tunnel.TCP) })
	}
	return withTunnelProtocol(handle, protocol, func(t tunnels.SessionTunnel, checked tunnel.Protocol) error { return t.Serve(uint32(port), checked) })
}

//export punch_session_tunnel_connect
func punch_session_tunnel_connect(handle C.punch_handle) C.int32_t {
	var port uint16
	result := withSessionTunnel(handle, func(t tunnels.SessionTunnel) (err error) {
		port, err = t.Connect()
		return err
	})
	if result != C.PUNCH_OK {
		return result
	}
	return C.int32_t(port)
}

//export punch_session_tunnel_find_member
func punch_session_tunnel_find_member(handle C.punch_handle, protocol C.int32_t, address *C.const_char, port C.uint32_t, out *C.uint32_t) C.int32_t {
	if out == nil {
		return reportResult(errNull("member"))
	}
	*out = 0
	return withTunnelProtocol(handle, protocol, func(t tunnels.SessionTunnel, checked tunnel.Protocol) error {
		member, err := t.FindMember(checked, C.GoString(address), uint32(port))
		*out = C.uint32_t(member)
		return err
	})
}

//export punch_session_tunnel_addresses
func punch_session_tunnel_addresses(handle C.punch_handle, protocol C.int32_t, member C.uint32_t, buffer *C.char, capacity C.uint32_t) C.int32_t {
	var lines []string
	result := withTunnelProtocol(handle, protocol, func(t tunnels.SessionTunnel, checked tunnel.Protocol) error {
		for _, address := range t.SDK.ListAddresses(checked, session.MemberID(member)) {
			lines = append(lines, address.String())
		}
		return nil
	})
	if result != C.PUNCH_OK {
		return result
	}
	return writeText(buffer, capacity, strings.Join(lines, "\n"), nil)
}

//export punch_session_tunnel_close
func punch_session_tunnel_close(handle C.punch_handle) C.int32_t {
	return withSessionTunnel(handle, func(t tunnels.SessionTunnel) error { return t.SDK.Close() })
}
