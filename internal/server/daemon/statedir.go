package daemon

import (
	"cmp"

	"github.com/punchthrough-net/punchthrough/internal/platform/cmdline"
)

// StateDir returns flag, the value of --state-dir, or if that is empty the default for the program
// named daemon.
func StateDir(flag, daemon string) string {
	return cmp.Or(flag, cmdline.ExpandPath("~/.punchthrough/"+daemon))
}
