package main

import (
	"context"
	"log"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/peerstore"
)

// runJoiner forwards the packets of a game at listen to gameHost, as punch join does. Each packet takes the
// best open connection, as a QUIC datagram if useDatagrams is set and the connection has them.
func runJoiner(s server, gameHost peer.AddrInfo, listen netip.AddrPort, useDatagrams bool) {
	game := must(net.ListenUDP("udp", net.UDPAddrFromAddrPort(listen)))
	node := newPlayer(s)
	node.Peerstore().AddAddrs(gameHost.ID, gameHost.Addrs, peerstore.PermanentAddrTTL)

	channels := map[network.Conn]channel{}
	packet := make([]byte, 2048)
	for {
		size, client, err := game.ReadFromUDPAddrPort(packet)
		check(err)
		conn := selectConnection(node.Network(), gameHost.ID)
		if channels[conn] == nil {
			opened, err := openChannel(conn, useDatagrams)
			if err != nil {
				log.Print(err)
				continue
			}
			channels[conn] = opened
			go forwardMessages(opened, func(echo []byte) error {
				_, err := game.WriteToUDPAddrPort(echo, client)
				return err
			})
		}
		_ = channels[conn].WriteMsg(packet[:size]) // The game counts the loss.
	}
}

// selectConnection returns a direct connection to id, or else a relayed one. It dials until there is one.
func selectConnection(swarm network.Network, id peer.ID) network.Conn {
	conns := swarm.ConnsToPeer(id)
	if i := slices.IndexFunc(conns, func(c network.Conn) bool { return !isRelayed(c.RemoteMultiaddr()) }); i >= 0 {
		return conns[i]
	}
	for {
		conn, err := swarm.DialPeer(context.Background(), id)
		if err == nil {
			return conn
		}
		log.Print(err)
		time.Sleep(100 * time.Millisecond)
	}
}

func openChannel(conn network.Conn, useDatagrams bool) (channel, error) {
	if datagrams, ok := newDatagramChannel(conn); ok && useDatagrams {
		return datagrams, nil
	}
	return openStreamChannel(conn)
}
