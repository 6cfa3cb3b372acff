package main

// #include "bridge.h"
import "C"

import (
	"github.com/punchthrough-net/punchthrough/internal/facade"
)

// openRoot calls open with serverURL and the configuration given, and stores the new handle in out.
func openRoot(serverURL *C.const_char, given *C.const_config, out *C.punch_handle, open func(string, facade.Config) (facade.Handle, error)) C.int32_t {
	return storeHandle(out, func() (facade.Handle, error) {
		config, err := parseConfig(given)
		if err != nil {
			return 0, err
		}
		return open(C.GoString(serverURL), config)
	})
}

//export punch_endpoint_open
func punch_endpoint_open(serverURL *C.const_char, given *C.const_config, out *C.punch_handle) C.int32_t {
	return openRoot(serverURL, given, out, registry.OpenEndpoint)
}

//export punch_set_token
func punch_set_token(handle C.punch_handle, token *C.const_char) C.int32_t {
	return withSource(handle, func(root facade.RootSource) error { return root.SetToken(C.GoString(token)) })
}

//export punch_queue_position
func punch_queue_position(handle C.punch_handle) C.int32_t {
	player, err := findSource[facade.QueuedSource](handle)
	if err != nil {
		return reportResult(err)
	}
	return C.int32_t(player.QueuePosition())
}

//export punch_key
func punch_key(handle C.punch_handle, buffer *C.char, capacity C.uint32_t) C.int32_t {
	owner, err := findSource[facade.KeyOwner](handle)
	if err != nil {
		return reportResult(err)
	}
	key, err := owner.PublicKey()
	return writeText(buffer, capacity, key.String(), err)
}

//export punch_admit
func punch_admit(handle C.punch_handle) C.int32_t {
	return reportResult(registry.Admit(facade.Handle(handle)))
}
