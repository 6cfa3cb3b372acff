package main

// #include "bridge.h"
import "C"

import (
	"encoding/binary"
	"fmt"
	"unsafe"

	"github.com/punchthrough-net/punchthrough/internal/facade"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

// dataAlignment lets a game cast each message of a batch to a struct.
const dataAlignment = 8

// encodeData returns the data of e as C receives it, and its length without the NUL that follows text.
func encodeData(e *facade.Event) (data []byte, length int) {
	if e.HasText {
		return cText(e.Text), len(e.Text)
	}
	data = e.Data
	if loaded, ok := e.Detail.(session.AllLoaded); ok {
		for _, id := range loaded.Late {
			data = binary.NativeEndian.AppendUint32(data, uint32(id))
		}
	}
	return data, len(data)
}

// pollEvents writes up to count events of root to out and their data to buffer, and returns the number of events.
// If the first event's data does not fit, it writes that event's fields and returns [facade.ErrBuffer].
func pollEvents(root *facade.Root, out structArray[C.punch_event], count int, buffer []byte) (n int, err error) {
	root.PollEvents(count, func(e *facade.Event) bool {
		data, length := encodeData(e)
		out.writeElement(n, &C.punch_event{
			_type: C.int32_t(e.Type), source: C.punch_handle(e.Source), other: C.punch_handle(e.Other), length: C.uint32_t(length),
			channel: C.uint32_t(e.Channel), member: C.uint32_t(e.Member), flags: C.uint32_t(e.Flags), error: C.int32_t(e.Error),
			round: C.uint32_t(e.Round), value: C.int64_t(e.Value), data: unsafe.Pointer(unsafe.SliceData(buffer)),
			transfer: C.uint32_t(e.Transfer), remaining: C.uint32_t(e.Remaining), total: C.int64_t(e.Total),
		})
		if len(data) > len(buffer) {
			if n == 0 {
				err = errBufferTooSmall(len(data), len(buffer))
			}
			return false
		}
		used := (copy(buffer, data) + dataAlignment - 1) &^ (dataAlignment - 1)
		buffer = buffer[min(used, len(buffer)):]
		n++
		return true
	})
	return n, err
}

//export punch_poll
func punch_poll(handle C.punch_handle, out *C.punch_event, buffer unsafe.Pointer, capacity C.uint32_t) C.int32_t {
	return punch_poll_many(handle, out, 1, buffer, capacity)
}

//export punch_poll_many
func punch_poll_many(handle C.punch_handle, out *C.punch_event, count C.uint32_t, buffer unsafe.Pointer, capacity C.uint32_t) C.int32_t {
	owner, err := findSource[facade.RootSource](handle)
	if err != nil {
		return reportResult(err)
	}
	if count == 0 {
		return reportResult(fmt.Errorf("%w: count is 0; expected at least 1", session.ErrInvalid))
	}
	events, err := structsAt(out, count)
	if err != nil {
		return reportResult(err)
	}
	destination, err := borrowArray[byte](buffer, capacity)
	if err != nil {
		return reportResult(err)
	}
	n, err := pollEvents(owner.AsRoot(), events, int(count), destination)
	if err != nil {
		return reportResult(err)
	}
	return C.int32_t(n)
}
