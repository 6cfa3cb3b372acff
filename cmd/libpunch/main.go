// Libpunch is the SDK as a C library, which `make libpunch` builds. punch.h is
// its reference, and docs/libpunch.md its guide.
//
// It only converts between C types and those of package facade.
package main

// #include "bridge.h"
import "C"

import (
	"github.com/punchthrough-net/punchthrough/internal/platform/buildinfo"
	_ "github.com/punchthrough-net/punchthrough/pkg/punchweb" // direct paths to browsers
)

func main() {}

var versionText = C.CString(buildinfo.Version())

//export punch_version
func punch_version() *C.const_char { return versionText }
