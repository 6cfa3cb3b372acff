package main

import (
	"errors"
	"log/slog"
	"net/netip"

	"github.com/punchthrough-net/punchthrough/internal/client/lan"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/tunnel"
)

// discoveryFlags select a server or the LAN. --lan takes precedence, because PUNCH_SERVER may be
// set permanently.
type discoveryFlags struct {
	Server string `placeholder:"URL" help:"The URL that rendezvousd prints."`
	LAN    bool   `help:"Use the local network, with no server."`
}

// Validate requires --server or --lan. Kong calls it.
func (f discoveryFlags) Validate() error {
	if f.Server == "" && !f.LAN {
		return errors.New("missing flags: --server=URL, or --lan for the local network")
	}
	return nil
}

type proxyFlag struct {
	Proxy string `placeholder:"URL" help:"A socks5:// or http:// proxy for where UDP is blocked (default: from HTTPS_PROXY or ALL_PROXY)."`
}

type tokenFlag struct {
	Token string `placeholder:"JWT" help:"The token from the game's backend, for a server that wants one. PUNCH_TOKEN keeps it out of the list of processes."`
}

// socketFlags configure how this machine reaches the Internet.
type socketFlags struct {
	Port          uint16 `placeholder:"N" help:"The UDP port to use, if you forward or allow one by hand."`
	NoPortMapping bool   `help:"Do not ask the router to forward a port by PCP, NAT-PMP or UPnP."`
	proxyFlag
}

// networkFlags configure how to reach other players.
type networkFlags struct {
	RelayOnly         bool `help:"Keep this machine's address from other players, at the price of a relay's delay."`
	NoQualityRelaying bool `help:"Keep a direct path that works, even if a relay has less loss or delay."`
	tokenFlag
	socketFlags
	Verbose bool `short:"v" help:"Log what happens underneath to standard error."`
}

func (f networkFlags) buildConfig(out *console, onLAN bool) (punch.Config, error) {
	config := punch.Config{Game: tunnel.Game, Token: f.Token, RelayOnly: f.RelayOnly, Port: f.Port, NoPortMapping: f.NoPortMapping, Proxy: f.Proxy}
	config.NoQualityRelaying = f.NoQualityRelaying
	if f.Verbose {
		config.Log = slog.New(slog.NewTextHandler(out.stderr, &slog.HandlerOptions{Level: slog.LevelDebug}))
	}
	var err error
	if onLAN {
		config.NoPortMapping, config.Proxy = true, ""
		config.Network, err = lan.RestrictNetwork(nil, config.RelayOnly)
	}
	return config, err
}

type lanDiscoveryFlag struct {
	Discovery []netip.AddrPort `placeholder:"GROUP:PORT" help:"A multicast group, or 255.255.255.255, with the port at which the game looks for servers on a LAN. Host and joiner both give it. Can be repeated. Broadcasts to shared ports, and Minecraft's, need none."`
}
