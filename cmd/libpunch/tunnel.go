package main

// #include "bridge.h"
import "C"

import (
	"github.com/punchthrough-net/punchthrough/internal/facade"
	"github.com/punchthrough-net/punchthrough/internal/facade/tunnels"
	"github.com/punchthrough-net/punchthrough/pkg/tunnel"
)

//export punch_tunnel_join
func punch_tunnel_join(handle C.punch_handle, code, password *C.const_char, localPort C.uint32_t, out *C.punch_handle) C.int32_t {
	return startSource(handle, out, func(e *facade.Endpoint) (facade.Handle, error) {
		return tunnels.Join(e, C.GoString(code), C.GoString(password), uint32(localPort))
	})
}

//export punch_tunnel_join_as
func punch_tunnel_join_as(handle C.punch_handle, code, password, name *C.const_char, gamePort C.uint32_t, out *C.punch_handle) C.int32_t {
	return startSource(handle, out, func(e *facade.Endpoint) (facade.Handle, error) {
		return tunnels.JoinAs(e, C.GoString(code), C.GoString(password), C.GoString(name), uint32(gamePort))
	})
}

//export punch_tunnel_set_discovery
func punch_tunnel_set_discovery(handle C.punch_handle, list *C.const_char) C.int32_t {
	return withSource(handle, func(e *facade.Endpoint) error { return tunnels.SetDiscovery(e, splitList(list)) })
}

//export punch_tunnel_get_ports
func punch_tunnel_get_ports(handle C.punch_handle, out *C.punch_tunnel_port, capacity C.uint32_t) C.int32_t {
	connection, err := findSource[*tunnels.Connection](handle)
	if err != nil {
		return reportResult(err)
	}
	ports := connection.Ports()
	if ports == nil {
		return 0
	}
	return writePorts(out, capacity, ports)
}

//export punch_tunnel_find_game
func punch_tunnel_find_game(name *C.const_char, out *C.punch_tunnel_port, capacity C.uint32_t) C.int32_t {
	ports, err := tunnels.FindGamePorts(C.GoString(name))
	if err != nil {
		return reportResult(err)
	}
	return writePorts(out, capacity, ports)
}

// writePorts copies ports to the array at out, and returns their count or an error code.
func writePorts(out *C.punch_tunnel_port, capacity C.uint32_t, ports []tunnel.LocalPort) C.int32_t {
	if len(ports) > int(capacity) {
		return reportResult(errBufferTooSmall(len(ports), int(capacity)))
	}
	array, err := structsAt(out, capacity)
	if err != nil {
		return reportResult(err)
	}
	for index, port := range ports {
		array.writeElement(index, &C.punch_tunnel_port{protocol: C.int32_t(port.Protocol), host_port: C.uint32_t(port.HostPort), local_port: C.uint32_t(port.Address.Port())})
	}
	return C.int32_t(len(ports))
}

//export punch_invite_parse
func punch_invite_parse(text *C.const_char, out *C.punch_invite) C.int32_t {
	parsed, err := tunnel.ParseInvite(C.GoString(text))
	if err != nil {
		return reportResult(facade.AsArgumentError(err))
	}
	invite := C.punch_invite{game_port: C.uint32_t(parsed.Port())}
	fillTextField(invite.code[:], parsed.Code())
	fillTextField(invite.server_url[:], parsed.Server())
	return reportResult(writeStruct(out, &invite))
}

//export punch_invite_format
func punch_invite_format(serverURL, code *C.const_char, gamePort C.uint32_t, buffer *C.char, capacity C.uint32_t) C.int32_t {
	invite, err := tunnels.FormatInvite(C.GoString(serverURL), C.GoString(code), uint32(gamePort))
	return writeText(buffer, capacity, invite, err)
}
