//go:build linux

package main

import "github.com/punchthrough-net/punchthrough/test/natlab"

// multiaddressPattern matches the line that programs/libp2p prints when it is ready.
const multiaddressPattern = `^/ip4/\S+`

// A libp2pCarrier is what carries the game on a direct QUIC connection: "datagrams" or "streams".
type libp2pCarrier string

type libp2pDeployment struct {
	carrier         libp2pCarrier
	joiner          *natlab.Machine
	serverAddresses string
	host            *natlab.Process
}

func (c libp2pCarrier) deploy(m machines) deployment {
	serverAddresses := m.server.Start(buildLibp2p(), "serve", m.server.IPv4.String()).WaitForOutput(multiaddressPattern)
	return libp2pDeployment{c, m.joiner, serverAddresses, m.host.Start(buildLibp2p(), "host", serverAddresses)}
}

func (d libp2pDeployment) waitUntilReady() { d.host.WaitForOutput(multiaddressPattern) }

func (d libp2pDeployment) join() *natlab.Game {
	hostAddresses := d.host.WaitForOutput(multiaddressPattern)
	game := d.joiner.Game(natlab.GameAddr)
	d.joiner.Start(buildLibp2p(), "join", d.serverAddresses, hostAddresses, natlab.GameAddr.String(), string(d.carrier))
	return game
}
