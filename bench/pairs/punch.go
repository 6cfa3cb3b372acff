//go:build linux

package main

import "github.com/punchthrough-net/punchthrough/test/natlab"

// punch is rendezvousd, punch host and punch join, with every default.
var punch = &contender{name: "Punchthrough", deploy: func(m machines) deployment {
	return punchDeployment{m.server.Serve(m.server.IPv4.String()).Host(m.host), m.joiner}
}}

type punchDeployment struct {
	host   *natlab.Host
	joiner *natlab.Machine
}

// waitUntilReady returns at once, since [natlab.Server.Host] has waited.
func (punchDeployment) waitUntilReady() {}

func (d punchDeployment) join() *natlab.Game { return d.host.Join(d.joiner).Game }
