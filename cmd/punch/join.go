package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"runtime"
	"strings"

	"github.com/punchthrough-net/punchthrough/internal/client/lan"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/tunnel"
)

type joinCommand struct {
	// A code typed with spaces comes as several arguments.
	Invite     []string    `arg:"" name:"invite" help:"The host's invite, or its code with --server and --listen, or its listed address with --listen."`
	Server     string      `placeholder:"URL" help:"The URL that rendezvousd prints. An invite has its own."`
	Listen     gameAddress `placeholder:"HOST:PORT" help:"Where the game will connect to (default: 127.0.0.1 and the invite's port). The host's other ports move by the same distance."`
	LAN        bool        `help:"Find the code's host on the local network, with no server."`
	Password   string      `placeholder:"TEXT" help:"The host's password, if it has set one."`
	PlayerName string      `placeholder:"TEXT" help:"The name that the host sees."`
	// PUNCH_IDENTITY is the host's key, which a joiner on the same machine must not have.
	Identity string `type:"path" env:"PUNCH_PLAYER_IDENTITY" placeholder:"FILE" blank:"refuse" help:"Keep this player's key, from which the host derives its address, in this file (default: beside punch.json)."`
	lanDiscoveryFlag
	networkFlags

	// invitePort is set by resolveInvite, unless there is only a code.
	invitePort uint16
}

func (c *joinCommand) Run(ctx context.Context, out *console) error {
	useOneThread()
	code, err := c.resolveInvite()
	if err != nil {
		return err
	}
	local, err := c.openLocalPorts()
	if err != nil {
		return addListenHint(err)
	}
	defer local.Close()
	identity, release, err := c.loadIdentity(out)
	if err != nil {
		return err
	}
	defer release()
	endpoint, err := c.openEndpoint(ctx, code, identity, out)
	if err != nil {
		return err
	}
	defer endpoint.Close()
	conn, err := endpoint.DialWithPassword(ctx, code, c.Password)
	if err != nil {
		return err
	}

	host := newEventPrinter(out, "The tunnel works, but the host's game is not answering. Ask the host to start it.")
	if !c.Listen.IsValid() {
		host.relocationText = "The game's usual port is not free on this machine, or is below 1024, so another is used.\n"
	}
	defer host.startPingReports()()
	err = tunnel.JoinWith(ctx, conn, local, tunnel.JoinOptions{Name: c.PlayerName, Discovery: c.Discovery, Report: host.printEvent})
	if errors.Is(err, punch.ErrClosed) && !isRemoval(err) {
		return nil // the host has finished
	}
	return addListenHint(err)
}

func (c *joinCommand) openLocalPorts() (*tunnel.LocalPorts, error) {
	if c.Listen.IsValid() {
		return tunnel.ListenAt(c.Listen.AddrPort)
	}
	return tunnel.Listen(c.invitePort), nil
}

// isRemoval reports whether err says that the host has kicked or banned the player.
func isRemoval(err error) bool {
	return errors.Is(err, tunnel.ErrKicked) || errors.Is(err, tunnel.ErrBanned)
}

// isListenError reports whether err is a failure to bind a local port.
func isListenError(err error) bool {
	failure, ok := errors.AsType[*net.OpError](err)
	return ok && failure.Op == "listen"
}

// addListenHint appends the flag that resolves err, if that is a failure to listen.
func addListenHint(err error) error {
	if isListenError(err) {
		return fmt.Errorf("%w; choose a free port of this machine with --listen, since the game's server or another punch may have this one", err)
	}
	return err
}

// loadIdentity returns the identity of --identity or the default one, which is in use until release
// is called. If the default cannot be saved, it prints a note and returns the zero value.
func (c *joinCommand) loadIdentity(out *console) (identity punch.Identity, release func(), err error) {
	if c.Identity != "" {
		identity, err = punch.LoadIdentity(c.Identity)
		return identity, func() {}, err
	}
	identity, release, err = loadPlayerIdentity()
	if err != nil {
		out.printNote(fmt.Sprintf("Your key cannot be saved, so the host's game will see a new address each time you join: %v", err))
		return punch.Identity{}, func() {}, nil
	}
	return identity, release, nil
}

// useOneThread keeps each datagram on the thread that it woke. Waking a second thread takes longer
// than forwarding the datagram.
func useOneThread() { runtime.GOMAXPROCS(1) }

func (c *joinCommand) openEndpoint(ctx context.Context, code string, identity punch.Identity, out *console) (*punch.Endpoint, error) {
	server := extractServerURL(c.Server)
	config, err := c.buildConfig(out, c.LAN)
	if err == nil && c.LAN {
		server, err = lan.FindCode(ctx, config.Network, code)
	}
	if err != nil {
		return nil, err
	}
	config.Identity = identity
	return punch.Open(server, config)
}

// resolveInvite returns the code or address to dial, and sets the flags that an invite implies.
func (c *joinCommand) resolveInvite() (string, error) {
	text, afterFirst := strings.Join(c.Invite, " "), strings.Join(c.Invite[1:], " ")
	_, urlErr := wire.ParseServerURL(c.Invite[0])
	if _, codeErr := wire.ParseCode(afterFirst); urlErr == nil && codeErr == nil {
		c.Server, text = c.Invite[0], afterFirst
	}
	if address, err := wire.ParseDedicatedAddress(text); err == nil {
		c.Server, c.LAN = punch.NoServer, false
		if !c.Listen.IsValid() {
			return "", errors.New("that address lacks the game's port, which ends an invite; paste the whole invite, or give --listen PORT")
		}
		return address.String(), nil
	}
	if strings.Contains(text, "/") {
		// A URL may be split across several arguments, or followed by other words.
		invite, err := tunnel.ParseInvite(text)
		if err != nil && hasURL(text) {
			invite, err = findURL(text, tunnel.ParseInvite)
		}
		c.Server, c.LAN, c.invitePort = invite.Server(), false, invite.Port()
		return invite.Code(), err
	}
	var missing []string
	if extractServerURL(c.Server) == punch.NoServer && !c.LAN {
		missing = append(missing, "--server URL (or --lan)")
	}
	if !c.Listen.IsValid() {
		missing = append(missing, "--listen and the game's port")
	}
	if missing != nil {
		return "", fmt.Errorf("a code needs %s; or paste the host's whole invite, which starts with punch://", strings.Join(missing, ", and "))
	}
	return text, nil
}
