package tunnel_test

import (
	"context"
	"fmt"
	"net"
	"net/netip"

	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/internal/server/rendezvous"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/tunnel"
)

var anyLocalPort = netip.MustParseAddrPort("127.0.0.1:0")

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// startServer stands in for rendezvousd.
func startServer() (url string, stop func() error) {
	server := must(rendezvous.Listen(rendezvous.Config{Network: socket.System, Listen: anyLocalPort}))
	go func() { _ = server.Serve() }()
	return server.URL().String(), server.Close
}

// A game's client reaches its server through a tunnel, and neither knows.
func Example() {
	serverURL, stop := startServer()
	defer func() { _ = stop() }()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()

	// The host shares its game's server.
	gameServer := must(net.ListenUDP("udp", net.UDPAddrFromAddrPort(anyLocalPort)))
	defer gameServer.Close()
	game := gameServer.LocalAddr().(*net.UDPAddr).AddrPort()
	host := must(punch.Open(serverURL, punch.Config{Game: tunnel.Game}))
	defer host.Close()
	listener := must(host.Host(ctx))
	go func() { _ = tunnel.Host(ctx, listener, game, nil) }()
	pasted := must(tunnel.NewInvite(serverURL, listener.Code(), game.Port())).String()

	// A friend joins. On another machine it would listen on invite.Port().
	invite := must(tunnel.ParseInvite(pasted))
	local := must(net.ListenUDP("udp", net.UDPAddrFromAddrPort(anyLocalPort)))
	friend := must(punch.Open(invite.Server(), punch.Config{Game: tunnel.Game}))
	defer friend.Close()
	conn := must(friend.Dial(ctx, invite.Code()))
	go func() { _ = tunnel.Join(ctx, conn, local, nil) }()

	gameClient := must(net.Dial("udp", local.LocalAddr().String()))
	defer gameClient.Close()
	must(gameClient.Write([]byte("let me in")))
	packet := make([]byte, 100)
	fmt.Printf("the game's server got %q\n", packet[:must(gameServer.Read(packet))])
	// Output: the game's server got "let me in"
}
