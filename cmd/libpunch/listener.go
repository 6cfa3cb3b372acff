package main

// #include "bridge.h"
import "C"

import (
	"cmp"

	"github.com/punchthrough-net/punchthrough/internal/facade"
	"github.com/punchthrough-net/punchthrough/internal/facade/tunnels"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
)

//export punch_host
func punch_host(handle C.punch_handle, given *C.const_host_options, out *C.punch_handle) C.int32_t {
	return startSource(handle, out, func(e *facade.Endpoint) (facade.Handle, error) {
		o, structErr := readStruct(given)
		properties, propertiesErr := parseProperties(o.properties)
		startTunnel, err := tunnels.ShareUDPPort(uint32(o.tunnel_port))
		if err := cmp.Or(structErr, propertiesErr, err); err != nil {
			return 0, err
		}
		return e.Host(punch.HostOptions{
			Name: C.GoString(o.name), Properties: properties, Password: C.GoString(o.password),
			MaxPlayers: int(o.max_players), StableCode: o.stable_code != 0,
		}, startTunnel)
	})
}

//export punch_listen
func punch_listen(handle C.punch_handle, given *C.const_listen_options, out *C.punch_handle) C.int32_t {
	return startSource(handle, out, func(e *facade.Endpoint) (facade.Handle, error) {
		o, structErr := readStruct(given)
		properties, propertiesErr := parseProperties(o.properties)
		startTunnel, err := tunnels.ShareUDPPort(uint32(o.tunnel_port))
		if err := cmp.Or(structErr, propertiesErr, err); err != nil {
			return 0, err
		}
		return e.Listen(punch.ListenOptions{
			PublicHost: C.GoString(o.public_host), Name: C.GoString(o.name), Properties: properties, Password: C.GoString(o.password),
			MaxPlayers: int(o.max_players), MaxPerIP: int(o.max_per_ip),
		}, startTunnel)
	})
}
