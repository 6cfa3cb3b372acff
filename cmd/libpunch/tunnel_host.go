package main

// #include "bridge.h"
import "C"

import (
	"fmt"

	"github.com/punchthrough-net/punchthrough/internal/facade"
	"github.com/punchthrough-net/punchthrough/internal/facade/tunnels"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/tunnel"
)

// readSharedPorts returns the count ports at first.
func readSharedPorts(first *C.const_tunnel_port, count C.uint32_t) (ports []tunnel.SharedPort, err error) {
	if count == 0 || count > 2*tunnel.MaxPorts {
		return nil, fmt.Errorf("%w: count is %d; expected 1 to %d", punch.ErrInvalid, count, 2*tunnel.MaxPorts)
	}
	array, err := structsAt(first, count)
	if err != nil {
		return nil, err
	}
	for index := range int(count) {
		port, err := array.readElement(index)
		if err != nil {
			return nil, err
		}
		if port.protocol != C.PUNCH_UDP && port.protocol != C.PUNCH_TCP {
			return nil, fmt.Errorf("%w: protocol is %d; expected PUNCH_UDP or PUNCH_TCP", punch.ErrInvalid, port.protocol)
		}
		shared, err := tunnels.NewSharedPort(tunnel.Protocol(port.protocol), uint32(port.host_port))
		if err != nil {
			return nil, err
		}
		ports = append(ports, shared)
	}
	return ports, nil
}

//export punch_tunnel_share
func punch_tunnel_share(handle C.punch_handle, given *C.const_tunnel_port, count C.uint32_t) C.int32_t {
	return withSource(handle, func(l *facade.Listener) error {
		ports, err := readSharedPorts(given, count)
		if err != nil {
			return err
		}
		return l.StartTunnel(tunnels.SharePorts(ports))
	})
}

//export punch_tunnel_get_player
func punch_tunnel_get_player(handle C.punch_handle, out *C.punch_tunnel_player) C.int32_t {
	connection, err := tunnels.FindPlayer(&registry, facade.Handle(handle))
	if err != nil {
		return reportResult(err)
	}
	number, name, address := connection.Player()
	player := C.punch_tunnel_player{number: C.uint32_t(number)}
	fillTextField(player.name[:], name)
	fillTextField(player.address[:], address)
	return reportResult(writeStruct(out, &player))
}

//export punch_tunnel_kick
func punch_tunnel_kick(handle C.punch_handle, reason *C.const_char, ban C.int32_t) C.int32_t {
	connection, err := tunnels.FindPlayer(&registry, facade.Handle(handle))
	if err == nil {
		connection.Kick(C.GoString(reason), ban != 0)
	}
	return reportResult(err)
}

//export punch_tunnel_set_ban
func punch_tunnel_set_ban(handle C.punch_handle, key, subject *C.const_char, isBanned C.int32_t) C.int32_t {
	host, err := tunnels.FindHost(&registry, facade.Handle(handle))
	if err != nil {
		return reportResult(err)
	}
	return reportResult(host.SetBan(C.GoString(key), C.GoString(subject), isBanned != 0))
}

//export punch_tunnel_check_game
func punch_tunnel_check_game(handle C.punch_handle) C.int32_t {
	host, err := tunnels.FindHost(&registry, facade.Handle(handle))
	if err != nil {
		return reportResult(err)
	}
	return reportResult(host.CheckGame())
}
