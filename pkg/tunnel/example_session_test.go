package tunnel_test

import (
	"context"
	"fmt"
	"net"

	"github.com/punchthrough-net/punchthrough/pkg/session"
	"github.com/punchthrough-net/punchthrough/pkg/tunnel"
)

// A game keeps its own UDP transport, and a session leads it to whoever hosts.
func ExampleAttach() {
	serverURL, stop := startServer()
	defer func() { _ = stop() }()
	host := must(session.Host(context.Background(), serverURL, session.Options{}))
	defer host.Close()
	guest := must(session.Join(context.Background(), serverURL, host.Code(), session.Options{}))
	defer guest.Close()

	// Every member runs the same loop.
	received := make(chan string, 1)
	play := func(s *session.Session, carried *tunnel.SessionTunnel) {
		var socket *net.UDPConn
		for event := range s.Events() {
			switch e := event.(type) {
			case tunnel.StartServer: // a game first loads e.State
				server := must(net.ListenUDP("udp", net.UDPAddrFromAddrPort(e.Address)))
				socket = server
				_ = carried.Serve(e.Address.Port()) // if the host has changed again, Disconnected follows
				go func() {
					packet := make([]byte, 100)
					if size, source, err := server.ReadFromUDPAddrPort(packet); err == nil {
						member, _ := carried.FindMember(tunnel.UDP, source)
						received <- fmt.Sprintf("member %d sent %q", member, packet[:size])
					}
				}()
			case tunnel.JoinServer:
				if address, err := carried.Connect(); err == nil {
					socket = must(net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(address)))
					must(socket.Write([]byte("hello")))
				}
			case tunnel.Disconnected, session.Ended:
				if socket != nil {
					socket.Close()
				}
			}
		}
	}
	go play(host, must(tunnel.Attach(host)))
	go play(guest, must(tunnel.Attach(guest)))
	fmt.Println(<-received)
	// Output: member 2 sent "hello"
}
