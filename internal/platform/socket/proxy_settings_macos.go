//go:build darwin && !ios

package socket

import (
	"context"
	"os/exec"
	"time"
)

const scutilTimeout = time.Second

// readProxySettings returns the manual proxy of the primary network service. It runs scutil, because the
// SystemConfiguration framework needs cgo.
func readProxySettings() proxySettings {
	ctx, cancel := context.WithTimeout(context.Background(), scutilTimeout)
	defer cancel()
	output, _ := exec.CommandContext(ctx, "/usr/sbin/scutil", "--proxy").Output() // empty output selects no proxy
	return parseScutilProxy(string(output))
}
