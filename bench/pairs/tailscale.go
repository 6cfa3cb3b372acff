//go:build linux

package main

import (
	"fmt"
	"net/netip"
	"path/filepath"

	"github.com/punchthrough-net/punchthrough/test/natlab"
)

const (
	controlPort, derpPort = 8080, 443
	// derpConnectedPattern matches the line that tailscaled logs when it can be reached through its relay.
	derpConnectedPattern = `derp-1 connected`
)

// tailscaleGameAddr is the game's server. testcontrol assigns that IP address to the first node, which is the host.
var tailscaleGameAddr = netip.AddrPortFrom(netip.MustParseAddr("100.64.0.1"), natlab.GameAddr.Port())

// A tailscaleDeployment carries the game as plain UDP through each player's TUN device.
type tailscaleDeployment struct {
	control netip.AddrPort
	joiner  *natlab.Machine
	host    *natlab.Process
}

func deployTailscale(m machines) deployment { return newTailscaleDeployment(m) }

func newTailscaleDeployment(m machines) tailscaleDeployment {
	d := tailscaleDeployment{control: netip.AddrPortFrom(m.server.IPv4, controlPort), joiner: m.joiner}
	stateDirectory := m.server.TempDir()
	m.server.Start(filepath.Join(buildTailscale(), "derper"), "-hostname", m.server.IPv4.String(), "-certmode", "manual",
		"-certdir", stateDirectory, "-c", filepath.Join(stateDirectory, "derper.key"))
	m.server.Start(filepath.Join(buildTailscale(), "testcontrol"), d.control.String()).WaitForOutput("ready")
	m.server.AwaitTCP(netip.AddrPortFrom(m.server.IPv4, derpPort))
	m.host.Echo(netip.AddrPortFrom(netip.IPv4Unspecified(), tailscaleGameAddr.Port()))
	d.host = d.startDaemon(m.host)
	return d
}

// startDaemon starts tailscaled on m. It logs in by itself, as a new node.
func (d tailscaleDeployment) startDaemon(m *natlab.Machine) *natlab.Process {
	const format = `{"version": "alpha0", "serverURL": "http://%v", "authKey": "unchecked", "acceptDNS": false, "netfilterMode": "off"}`
	// No router here maps ports, and probing for that would delay each address discovery by up to 250 ms.
	m.Env = append(m.Env, "TS_DISABLE_PORTMAPPER=true")
	// The control server speaks Noise over plain HTTP. Trying HTTPS first would waste three round trips.
	m.Env = append(m.Env, "TS_DISABLE_NOISE_PQ_HTTPS=true")
	stateDirectory := m.TempDir()
	// tailscaled looks for its TUN device in /sys, so it needs the sysfs of its own network namespace.
	return m.Start("unshare", "--mount", "sh", "-c", `mount -t sysfs sysfs /sys && exec "$0" "$@"`,
		filepath.Join(buildTailscale(), "tailscaled"), "--no-logs-no-support", "--port", "41641",
		"--config", m.WriteFile("tailscaled.json", fmt.Sprintf(format, d.control)),
		"--state", "mem:", "--statedir", stateDirectory, "--socket", filepath.Join(stateDirectory, "socket"))
}

func (d tailscaleDeployment) waitUntilReady() { d.host.WaitForLog(derpConnectedPattern) }

func (d tailscaleDeployment) join() *natlab.Game {
	game := d.joiner.Game(tailscaleGameAddr)
	d.startDaemon(d.joiner)
	return game
}

// A runningTailscaleDeployment has the joiner's daemon logged in before the join, as on a machine where
// Tailscale is a system service.
type runningTailscaleDeployment struct{ tailscaleDeployment }

func deployRunningTailscale(m machines) deployment {
	return runningTailscaleDeployment{newTailscaleDeployment(m)}
}

func (d runningTailscaleDeployment) waitUntilReady() {
	d.tailscaleDeployment.waitUntilReady()
	var daemon *natlab.Process
	withSetupLock(func() { daemon = d.startDaemon(d.joiner) })
	daemon.WaitForLog(derpConnectedPattern)
}

func (d runningTailscaleDeployment) join() *natlab.Game { return d.joiner.Game(tailscaleGameAddr) }
