package daemon

import (
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
)

// checkDescriptors is a [Check] for a process that refuses clients for lack of file descriptors.
func checkDescriptors(time.Time) []Warning {
	if !socket.AreDescriptorsLow() {
		return nil
	}
	return []Warning{{Kind: "descriptors_low", Text: "clients hold all the file descriptors that they may, so new TCP connections and relayed ports are refused; " +
		"raise the hard limit on open files (ulimit -Hn, or LimitNOFILE in systemd)"}}
}
