//go:build linux

package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/pion/ice/v4"
	"github.com/pion/stun/v4"
	"github.com/pion/turn/v5"

	"github.com/punchthrough-net/punchthrough/bench/internal/lab"
	"github.com/punchthrough-net/punchthrough/bench/internal/measure"
	"github.com/punchthrough-net/punchthrough/test/natlab"
)

const (
	turnPort, signalPort = 4478, "4480"
	user, password       = "player", "secret"
	realm                = "bench"
)

// A setup is a way to use pion/ice.
type setup struct {
	name string
	// tuned accepts any candidate without waiting for a better one, and checks every 20 ms.
	tuned bool
	// trickle sends each candidate as it is found, and has the host gather before
	// anyone joins. Otherwise one offer and one answer hold them all.
	trickle bool
}

var setups = []setup{{"default, trickled", false, true}, {"tuned", true, false}, {"tuned, trickled", true, true}}

func setupNamed(name string) setup {
	return setups[slices.IndexFunc(setups, func(s setup) bool { return s.name == name })]
}

// An iceDeployment runs this program again for each role.
type iceDeployment struct {
	setup    setup
	serverIP string
	joiner   *natlab.Machine
	host     *natlab.Process
}

func (s setup) deploy(m machines) deployment {
	serverIP := m.server.IPv4.String()
	lab.Start(m.server, "serve", serverIP).WaitForOutput("ready")
	return iceDeployment{s, serverIP, m.joiner, lab.Start(m.host, "host", s.name, serverIP)}
}

func (d iceDeployment) waitUntilReady() { d.host.WaitForOutput("ready") }

func (d iceDeployment) join() *natlab.Game {
	game := d.joiner.Game(natlab.GameAddr)
	lab.Start(d.joiner, "join", d.setup.name, d.serverIP, natlab.GameAddr.String())
	return game
}

// serveSignaling runs STUN and TURN at ip, and a minimal signaling server, which pairs consecutive TCP
// connections.
func serveSignaling(ip string) {
	measure.Must(turn.NewServer(turn.ServerConfig{
		Realm: realm,
		AuthHandler: func(*turn.RequestAttributes) (string, []byte, bool) {
			return user, turn.GenerateAuthKey(user, realm, password), true
		},
		PacketConnConfigs: []turn.PacketConnConfig{{
			PacketConn:            measure.Must(net.ListenUDP("udp4", &net.UDPAddr{Port: turnPort})),
			RelayAddressGenerator: &turn.RelayAddressGeneratorStatic{RelayAddress: net.ParseIP(ip), Address: ip},
		}},
	}))
	listener := measure.Must(net.Listen("tcp", ":"+signalPort))
	fmt.Println("ready")
	for {
		host, joiner := measure.Must(listener.Accept()), measure.Must(listener.Accept())
		// Each ends when a player is killed.
		go func() { _, _ = io.Copy(host, joiner) }()
		go func() { _, _ = io.Copy(joiner, host) }()
	}
}

// A player is an agent with its signalling, which is lines: the credentials, then the candidates.
type player struct {
	setup
	agent *ice.Agent
	// outgoing is closed when gathering ends.
	outgoing chan string
	server   net.Conn
}

func newPlayer(s setup, server string) *player {
	options := []ice.AgentOption{
		ice.WithNetworkTypes([]ice.NetworkType{ice.NetworkTypeUDP4}),
		ice.WithMulticastDNSMode(ice.MulticastDNSModeDisabled),
		ice.WithUrls([]*stun.URI{
			{Scheme: stun.SchemeTypeSTUN, Host: server, Port: turnPort, Proto: stun.ProtoTypeUDP},
			{Scheme: stun.SchemeTypeTURN, Host: server, Port: turnPort, Proto: stun.ProtoTypeUDP, Username: user, Password: password},
		}),
	}
	if s.tuned {
		// The default of seven checks for a pair would be spent in 140 ms.
		options = append(options, ice.WithCheckInterval(20*time.Millisecond), ice.WithMaxBindingRequests(70),
			ice.WithSrflxAcceptanceMinWait(0), ice.WithPrflxAcceptanceMinWait(0), ice.WithRelayAcceptanceMinWait(0))
	}
	p := &player{setup: s, agent: measure.Must(ice.NewAgentWithOptions(options...)), outgoing: make(chan string, 64)}
	fragment, secret, err := p.agent.GetLocalUserCredentials()
	measure.Check(err)
	p.outgoing <- fragment + " " + secret + "\n"
	measure.Check(p.agent.OnCandidate(func(c ice.Candidate) {
		if c == nil {
			close(p.outgoing)
		} else {
			p.outgoing <- c.Marshal() + "\n"
		}
	}))
	return p
}

func (p *player) dialServer(server string) {
	p.server = measure.Must(net.Dial("tcp", net.JoinHostPort(server, signalPort)))
}

// sendCandidates sends the peer our credentials and candidates.
func (p *player) sendCandidates() {
	var held string
	for line := range p.outgoing {
		held += line
		if p.trickle {
			measure.Must(io.WriteString(p.server, held))
			held = ""
		}
	}
	measure.Must(io.WriteString(p.server, held))
}

// receiveCandidates returns the peer's credentials, and adds its candidates in the background.
func (p *player) receiveCandidates() (fragment, secret string) {
	lines := bufio.NewScanner(p.server)
	lines.Scan()
	fragment, secret, _ = strings.Cut(lines.Text(), " ")
	go func() {
		for lines.Scan() {
			measure.Check(p.agent.AddRemoteCandidate(measure.Must(ice.UnmarshalCandidate(lines.Text()))))
		}
	}()
	return fragment, secret
}

// runHost echoes for one joiner.
func runHost(s setup, server string) {
	p := newPlayer(s, server)
	if s.trickle {
		measure.Check(p.agent.GatherCandidates())
	}
	p.dialServer(server)
	if s.trickle {
		p.sendCandidates() // the server buffers them for the joiner
	}
	fmt.Println("ready")
	fragment, secret := p.receiveCandidates()
	if !s.trickle {
		measure.Check(p.agent.GatherCandidates())
		p.sendCandidates()
	}
	conn := measure.Must(p.agent.Accept(context.Background(), fragment, secret))
	measure.Must(io.Copy(conn, conn))
}

// runJoiner carries a game's packets as punch join does.
func runJoiner(s setup, server string, listen netip.AddrPort) {
	game := measure.Must(net.ListenUDP("udp", net.UDPAddrFromAddrPort(listen)))
	p := newPlayer(s, server)
	measure.Check(p.agent.GatherCandidates())
	p.dialServer(server)
	go p.sendCandidates()
	fragment, secret := p.receiveCandidates()
	conn := measure.Must(p.agent.Dial(context.Background(), fragment, secret))

	packet := make([]byte, 2048)
	_, client, err := game.ReadFromUDPAddrPort(packet)
	measure.Check(err)
	go func() { measure.Must(io.Copy(conn, game)) }()
	for {
		measure.Must(game.WriteToUDPAddrPort(packet[:measure.Must(conn.Read(packet))], client))
	}
}
