package main

// #include "bridge.h"
import "C"

import (
	"unsafe"

	"github.com/punchthrough-net/punchthrough/internal/facade"
)

// reportResult returns the result code for err, and stores its text for punch_last_error. It must run on
// the goroutine of an exported function, which is on the caller's thread.
func reportResult(err error) C.int32_t {
	if err == nil {
		return C.PUNCH_OK
	}
	fillTextField(unsafe.Slice(C.thread_error_text(), C.ERROR_TEXT_SIZE), err.Error())
	return C.int32_t(facade.CodeOf(err))
}

//export punch_last_error
func punch_last_error() *C.const_char { return C.thread_error_text() }

var codeTexts = func() map[C.int32_t]*C.char {
	texts := map[C.int32_t]*C.char{C.PUNCH_OK: C.CString("no error")}
	for code, description := range facade.ListCodes() {
		texts[C.int32_t(code)] = C.CString(description)
	}
	return texts
}()

var unknownCodeText = C.CString("unknown error code")

//export punch_strerror
func punch_strerror(code C.int32_t) *C.const_char {
	if text, known := codeTexts[code]; known {
		return text
	}
	return unknownCodeText
}
