package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/punchthrough-net/punchthrough/internal/client/lan"
	"github.com/punchthrough-net/punchthrough/internal/platform/cmdline"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/tunnel"
)

type hostCommand struct {
	// A title typed with spaces comes as several arguments.
	Game       []string        `arg:"" optional:"" help:"A game that punch games lists, such as minetest. Its default ports are shared."`
	Server     string          `placeholder:"URL" help:"The URL that rendezvousd prints. Without one, players connect straight to this machine, which needs a public, mapped or forwarded port."`
	LAN        bool            `help:"Use the local network, with no server."`
	PublicHost string          `placeholder:"HOST" blank:"refuse" help:"Have players connect straight to this name or address, at which --port is open or forwarded."`
	UDP        []gameAddresses `placeholder:"ADDRESS" help:"Where the game's server listens for UDP: PORT, HOST:PORT or FIRST-LAST. Can be repeated, for up to 64 ports."`
	TCP        []gameAddresses `placeholder:"ADDRESS" help:"The same for TCP."`

	Name       string            `placeholder:"TEXT" help:"Show the game in punch list under this name. Anyone can then join, unless there is a password."`
	Property   map[string]string `mapsep:"none" placeholder:"KEY=VALUE" help:"Something to list beside the name, such as map=dust. Can be repeated."`
	Password   string            `placeholder:"TEXT" blank:"refuse" help:"Admit only players who give this."`
	MaxPlayers uint16            `placeholder:"N" help:"The most players who may have joined at once, up to 250 with a server (default: no limit)."`
	Identity   string            `type:"path" placeholder:"FILE" blank:"refuse" help:"Keep a key in this file, and so get the same code at each start with the same --name, or with no server the same invite for the same --port."`
	lanDiscoveryFlag
	networkFlags

	// preset is set by Validate if there is a Game.
	preset tunnel.GamePreset
}

func (c *hostCommand) Run(ctx context.Context, out *console) error {
	useOneThread()
	options, err := c.buildOptions()
	if err != nil {
		return err
	}
	players := newEventPrinter(out, fmt.Sprintf("The game at %s is not answering. Start its server, or check the port.", formatPorts(c.listPorts())))
	moderator, err := newModerator(tunnel.ServerConfig{Ports: c.listPorts(), Discovery: c.listDiscoveryAddresses(), Report: players.printEvent}, out)
	if err != nil {
		return err
	}
	game := moderator.game
	players.checkGame = game.CheckGame
	config, err := c.buildConfig(out, c.LAN)
	if err != nil {
		return err
	}
	if options.StableCode {
		config.Identity, err = punch.LoadIdentity(c.Identity)
		if err != nil {
			return err
		}
	}
	server := extractServerURL(c.Server)
	if c.isDirect() && options.Name == "" {
		server = punch.NoServer
	}
	var local *lan.Host
	if c.LAN {
		local, err = lan.Listen(config.Network)
		if err != nil {
			return err
		}
		defer local.Close()
		server = local.URL()
	}
	endpoint, err := punch.Open(server, config)
	if err != nil {
		return err
	}
	defer endpoint.Close()
	listener, err := c.startListener(ctx, out, endpoint, options)
	if err != nil {
		return err
	}
	if c.LAN {
		local.Announce(listener.Code(), wire.Game{Name: tunnel.Game})
	}
	noGame := game.CheckGame() // before the invite, on which a script may start the game
	if err := c.printInvite(out, listener); err != nil {
		return err
	}
	if noGame != nil {
		out.printLine(event{Event: "no-game", Error: noGame.Error()}, fmt.Sprintf("Note: %v. Players can join meanwhile, and the game may start at any time.", noGame))
	}
	defer players.startPingReports()()
	defer moderator.startCommands(ctx)()
	return game.Serve(ctx, listener)
}

// isDirect reports whether players dial this machine's own address. A server then only lists the game.
func (c *hostCommand) isDirect() bool {
	return !c.LAN && (c.PublicHost != "" || extractServerURL(c.Server) == punch.NoServer)
}

func (c *hostCommand) startListener(ctx context.Context, out *console, endpoint *punch.Endpoint, options punch.HostOptions) (*punch.Listener, error) {
	if !c.isDirect() {
		return endpoint.HostWith(ctx, options)
	}
	if c.PublicHost == "" { // A port mapping request may take ten seconds to fail.
		out.printNote("There is no server, so players need a port of this machine. Looking for one that they can reach...")
	}
	listener, err := endpoint.Listen(ctx, punch.ListenOptions{
		PublicHost: cmdline.TrimAddress(c.PublicHost), Password: options.Password, MaxPlayers: options.MaxPlayers, Name: options.Name, Properties: options.Properties,
	})
	if errors.Is(err, punch.ErrNoPublicPort) {
		err = fmt.Errorf("%w: give --port N --public-host ADDRESS for the first, --server URL for the second, or --lan to play on this network", err)
	}
	return listener, err
}

func (c *hostCommand) buildOptions() (punch.HostOptions, error) {
	options := punch.HostOptions{
		Name: strings.TrimSpace(c.Name), Password: c.Password, MaxPlayers: int(c.MaxPlayers), StableCode: c.Identity != "",
		Properties: map[string]string{},
	}
	for key, value := range c.Property {
		options.Properties[strings.TrimSpace(key)] = strings.TrimSpace(value) // Filters are trimmed too.
	}
	// A player who finds the game in the list has no invite to learn its port from.
	_, portGiven := options.Properties["port"]
	if options.Name != "" {
		options.Properties["port"] = strconv.Itoa(int(c.getInvitePort()))
	}
	switch {
	case portGiven:
		return options, errors.New("the property port is always the invite's, from --udp or --tcp; choose another key")
	case options.Name != "" && !c.LAN && extractServerURL(c.Server) == punch.NoServer:
		return options, newNoServerError("--name, which lists the game,")
	case len(c.Property) > 0 && options.Name == "":
		return options, errors.New("--property is shown only in the list; give --name to be listed")
	case c.LAN && c.PublicHost != "":
		return options, errors.New("--public-host is for players elsewhere; leave it out with --lan")
	case c.LAN && options.StableCode:
		return options, errors.New("--identity needs a server to keep the code; on a LAN it is new at each start")
	}
	return options, c.checkPorts()
}

// printInvite prints the command line with which players join listener.
func (c *hostCommand) printInvite(out *console, listener *punch.Listener) error {
	code := listener.Code()
	description := "under the code " + code
	line, arguments := event{Event: "hosting", Code: code}, fmt.Sprintf("%s --lan --listen %d", code, c.getInvitePort())
	if !c.LAN {
		invite, err := tunnel.NewInvite(extractServerURL(c.Server), code, c.getInvitePort())
		if address, notDirect := wire.ParseDedicatedAddress(listener.Address()); notDirect == nil {
			invite, err = tunnel.NewInvite(punch.NoServer, address.String(), c.getInvitePort())
			description = fmt.Sprintf("for players who can reach %s. Any firewall must let in UDP and TCP there", address.URL().Address())
		}
		if err != nil {
			return err
		}
		line.Invite, arguments = invite.String(), invite.String()
		if strings.ContainsAny(arguments, "?[") { // Shells treat these as glob characters.
			arguments = `"` + arguments + `"`
		}
	}
	for _, address := range c.Discovery {
		arguments += fmt.Sprint(" --discovery ", address)
	}
	if c.Password != "" {
		arguments += " --password PASSWORD"
	}
	out.printLine(line, fmt.Sprintf("Hosting the game at %s %s. Send a friend this line:\n\n    punch join %s\n", formatPorts(c.listPorts()), description, arguments))
	return nil
}
