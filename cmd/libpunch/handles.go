package main

// #include "bridge.h"
import "C"

import (
	"github.com/punchthrough-net/punchthrough/internal/facade"
)

var registry facade.Registry

// findSource returns the source of type T that handle identifies.
func findSource[T any](handle C.punch_handle) (T, error) {
	return facade.Find[T](&registry, facade.Handle(handle))
}

// withSource calls action on the source of type T that handle identifies, and returns the result code.
func withSource[T any](handle C.punch_handle, action func(T) error) C.int32_t {
	source, err := findSource[T](handle)
	if err != nil {
		return reportResult(err)
	}
	return reportResult(action(source))
}

// storeHandle stores the handle that create returns in out, or 0 if that fails.
func storeHandle(out *C.punch_handle, create func() (facade.Handle, error)) C.int32_t {
	if out == nil {
		return reportResult(errNull("the pointer for the new handle"))
	}
	handle, err := create()
	*out = C.punch_handle(handle)
	return reportResult(err)
}

// startSource calls create on the source of type T that parent identifies, and stores the new handle in out.
func startSource[T any](parent C.punch_handle, out *C.punch_handle, create func(T) (facade.Handle, error)) C.int32_t {
	return storeHandle(out, func() (facade.Handle, error) {
		owner, err := findSource[T](parent)
		if err != nil {
			return 0, err
		}
		return create(owner)
	})
}

//export punch_close
func punch_close(handle C.punch_handle, reason *C.const_char) C.int32_t {
	return reportResult(registry.Close(facade.Handle(handle), C.GoString(reason)))
}

//export punch_finish
func punch_finish(timeoutMS C.uint32_t) C.int32_t {
	return reportResult(registry.Finish(fromMilliseconds(timeoutMS), sleepInCall))
}
