//go:build linux

package main

import (
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"

	"github.com/punchthrough-net/punchthrough/bench/internal/measure"
)

// programsModule is the directory, relative to bench, of the module that links the peers' libraries and
// pins their versions. It is separate because go-libp2p needs older versions of pion than bench uses.
const programsModule = "pairs/programs"

// omittedTailscaleFeatures are compiled out of tailscaled: those that upload logs, or that read or change
// the machine outside a network namespace, such as its DNS configuration. None is on a packet's path.
const omittedTailscaleFeatures = "logtail netlog dns resolved networkmanager linuxdnsfight dbus systray iptables portlist " +
	"aws kube cloud identityfederation tpm clientupdate ssh drive webclient"

// buildLibp2p returns the path of programs/libp2p, which the first call builds.
var buildLibp2p = sync.OnceValue(func() string {
	directory := measure.TempDir()
	runGo(directory, "install", "./libp2p")
	return filepath.Join(directory, "libp2p")
})

// buildTailscale returns a directory with tailscaled, derper and testcontrol, which the first call builds.
var buildTailscale = sync.OnceValue(func() string {
	directory := measure.TempDir()
	version := runGo(directory, "list", "-m", "-f", "{{.Version}}", "tailscale.com")
	tags := "ts_omit_" + strings.ReplaceAll(omittedTailscaleFeatures, " ", ",ts_omit_")
	runGo(directory, "install", "-tags", tags, "tailscale.com/cmd/tailscaled@"+version, "tailscale.com/cmd/derper@"+version)
	runGo(directory, "install", "./testcontrol")
	return directory
})

// runGo runs the go command in programsModule with GOBIN set to outputDirectory, and returns its output.
func runGo(outputDirectory string, args ...string) string {
	command := exec.Command("go", append([]string{"-C", programsModule}, args...)...)
	command.Env, command.Stderr = append(os.Environ(), "GOBIN="+outputDirectory), log.Writer()
	return strings.TrimSpace(string(measure.Must(command.Output())))
}
