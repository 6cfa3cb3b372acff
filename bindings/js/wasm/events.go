//go:build js

package main

import (
	"syscall/js"
	"unsafe"

	"github.com/punchthrough-net/punchthrough/internal/facade"
	"github.com/punchthrough-net/punchthrough/internal/facade/methods"
)

// An eventHeader describes the event that was read last. JavaScript reads it, and a message's payload, from linear memory.
type eventHeader struct {
	// isMessage is 1 or 0. The other fields are set only for a message.
	isMessage                                       uint32
	source, address, length, channel, member, flags uint32
}

// readEvent reads the next event of the endpoint or client with handle, and returns the address of its [eventHeader], or
// nil at the end of a frame. Events are read one at a time, so that a state which a listener publishes includes exactly
// the messages dispatched.
//
// It is a WebAssembly export, because a js.Func costs many times as much. An export does not run the scheduler, so the
// caller resumes the program after it has read any event.
//
//go:wasmexport readEvent
func readEvent(handle uint32) unsafe.Pointer {
	b := theBridge
	source, err := facade.Find[facade.RootSource](&b.dispatcher.Registry, facade.Handle(handle))
	if err != nil || source.AsRoot().PollEvents(1, b.storeEvent) == 0 {
		return nil // with an error, a listener has closed the root
	}
	return unsafe.Pointer(&b.header)
}

// The linter does not count an export as a use.
var _ = readEvent

// storeEvent describes e in b.header, and encodes it in b.encodedEvent unless it is a message.
func (b *bridge) storeEvent(e *facade.Event) bool {
	if e.Type == facade.EventMessage {
		address := uintptr(unsafe.Pointer(unsafe.SliceData(e.Data))) // valid until the next read
		b.header = eventHeader{1, uint32(e.Source), uint32(address), uint32(len(e.Data)), e.Channel, e.Member, e.Flags}
		return true
	}
	if e.Type == facade.EventJoined {
		b.sessions.addSession(&b.dispatcher.Registry, e.Source)
	}
	b.header, b.encodedEvent = eventHeader{}, methods.EncodeEvent(e)
	return true
}

// setSessionPaused is the method that stops or resumes reading a session's events, as its parameter paused says.
func setSessionPaused(p *methods.Params) methods.Action {
	isPaused := p.Bool("paused")
	return methods.WithSource(p, func(s *facade.Session) (any, error) {
		s.IsPaused.Store(isPaused)
		return nil, nil
	})
}

// getEvent returns the event that was read last, which is not a message.
func (b *bridge) getEvent(js.Value, []js.Value) any { return exportValue(b.encodedEvent) }
