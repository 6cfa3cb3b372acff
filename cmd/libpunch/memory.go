package main

// #include "bridge.h"
import "C"

import (
	"fmt"
	"slices"
	"strings"
	"unsafe"

	"github.com/punchthrough-net/punchthrough/internal/facade"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

// This file has every read and write of the caller's memory.

func errNull(what string) error { return fmt.Errorf("%w: %s is NULL", session.ErrInvalid, what) }

// borrowArray returns the caller's array as a slice, which is valid until the exported function returns.
func borrowArray[T any](pointer unsafe.Pointer, length C.uint32_t) ([]T, error) {
	if pointer == nil && length != 0 {
		return nil, errNull("a buffer whose size is not 0")
	}
	return unsafe.Slice((*T)(pointer), length), nil
}

// writeArray copies items to the array at pointer and returns their count. If they exceed capacity, it
// copies none and returns PUNCH_E_BUFFER.
func writeArray[T any](pointer unsafe.Pointer, capacity C.uint32_t, items []T) C.int32_t {
	destination, err := borrowArray[T](pointer, capacity)
	if err == nil && len(items) > len(destination) {
		err = errBufferTooSmall(len(items), len(destination))
	}
	if err != nil {
		return reportResult(err)
	}
	return C.int32_t(copy(destination, items))
}

func errBufferTooSmall(required, capacity int) error {
	return fmt.Errorf("%w: its capacity is %d; expected at least %d", facade.ErrBuffer, capacity, required)
}

// cText returns text with a terminating NUL, and every other NUL replaced by "?". Otherwise a player could
// impersonate another whose name is a prefix of its own.
func cText(text string) []byte { return append([]byte(strings.ReplaceAll(text, "\x00", "?")), 0) }

// writeText copies text to buffer and returns its length without the NUL, or the code of err if that is not
// nil.
func writeText(buffer *C.char, capacity C.uint32_t, text string, err error) C.int32_t {
	if err != nil {
		return reportResult(err)
	}
	n := writeArray(unsafe.Pointer(buffer), capacity, cText(text))
	if n < 0 {
		return n
	}
	return n - 1
}

// fillTextField copies text to field, truncated at a character boundary and NUL-terminated.
func fillTextField(field []C.char, text string) {
	text = strings.ToValidUTF8(text[:min(len(text), len(field)-1)], "")
	copy(unsafe.Slice((*byte)(unsafe.Pointer(&field[0])), len(field)), cText(text))
}

func boolToInt(set bool) C.int32_t {
	if set {
		return 1
	}
	return 0
}

// A struct's size field is outside these bounds only if the caller did not set it.
const minStruct, maxStruct = 16, 4096

// A structArray is the caller's array of a punch.h struct. stride is the struct's size in the caller's
// version of the header.
type structArray[T any] struct {
	bytes  []byte
	stride int
}

func structsAt[T any](first *T, count C.uint32_t) (structArray[T], error) {
	if first == nil {
		return structArray[T]{}, errNull("a struct")
	}
	size := *(*C.uint32_t)(unsafe.Pointer(first))
	if size < minStruct || size > maxStruct || uintptr(size)%unsafe.Alignof(*first) != 0 {
		return structArray[T]{}, fmt.Errorf("%w: the struct's size is %d; set it to the struct's sizeof", session.ErrInvalid, size)
	}
	return structArray[T]{unsafe.Slice((*byte)(unsafe.Pointer(first)), int(size)*int(count)), int(size)}, nil
}

func (s structArray[T]) elementBytes(i int) []byte { return s.bytes[i*s.stride:][:s.stride] }

func bytesOf[T any](value *T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(value)), unsafe.Sizeof(*value))
}

// readElement returns element i. Fields that the caller's version lacks are zero. A non-zero field that
// this version lacks is an error.
func (s structArray[T]) readElement(i int) (value T, err error) {
	given := s.elementBytes(i)
	copied := copy(bytesOf(&value), given)
	if unknown := given[copied:]; slices.ContainsFunc(unknown, func(b byte) bool { return b != 0 }) {
		err = fmt.Errorf("%w: the struct sets a field that this libpunch version does not have", session.ErrInvalid)
	}
	return value, err
}

// writeElement writes to element i the fields that both versions have, except size.
func (s structArray[T]) writeElement(i int, value *T) {
	copy(s.elementBytes(i)[C.sizeof_uint32_t:], bytesOf(value)[C.sizeof_uint32_t:])
}

// readStruct returns the struct at pointer, or the zero value if pointer is NULL.
func readStruct[T any](pointer *T) (value T, err error) {
	if pointer == nil {
		return value, nil
	}
	given, err := structsAt(pointer, 1)
	if err != nil {
		return value, err
	}
	return given.readElement(0)
}

func writeStruct[T any](pointer, value *T) error {
	destination, err := structsAt(pointer, 1)
	if err == nil {
		destination.writeElement(0, value)
	}
	return err
}
