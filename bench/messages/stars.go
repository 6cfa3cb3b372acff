//go:build linux

package main

import (
	"context"
	"net"
	"sync/atomic"

	"github.com/punchthrough-net/punchthrough/bench/internal/measure"
	"github.com/punchthrough-net/punchthrough/bench/internal/peer"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
)

var loopback = &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)}

// A star is a host with one socket, and peers that each have their own.
type star struct {
	// down holds the host's send to each peer, and up each peer's to the host.
	down, up []func(message []byte) error
	// batch runs the host's sends of one tick.
	batch func(sends func())
	// polled has the connections that are polled. The readers of the others increment received.
	polled   []*punch.Conn
	received atomic.Int64
}

var stars = map[string]func(peers int) *star{"punch": punchStar, "quic-go": quicStar, "pion": pionStar, "UDP": udpStar}

func newStar() *star { return &star{batch: func(sends func()) { sends() }} }

func (s *star) addPeer(down, up func([]byte) error) {
	s.down, s.up = append(s.down, down), append(s.up, up)
}

func (s *star) sendToPeers(message []byte) { s.batch(func() { sendAll(s.down, message) }) }

func (s *star) sendToHost(message []byte) { sendAll(s.up, message) }

func sendAll(sends []func([]byte) error, message []byte) {
	for _, send := range sends {
		measure.Check(send(message))
	}
}

// drainMessages counts the messages that have arrived anywhere since the last call.
func (s *star) drainMessages() int {
	count := int(s.received.Swap(0))
	for _, conn := range s.polled {
		for _, ok := conn.Poll(); ok; _, ok = conn.Poll() {
			count++
		}
	}
	return count
}

// countReads counts each successful read, until the program exits.
func (s *star) countReads(read func([]byte) (int, error)) {
	for buffer := make([]byte, 1500); ; s.received.Add(1) {
		measure.Must(read(buffer))
	}
}

// punchStar has peers join a player's code, and go direct.
func punchStar(peers int) *star {
	ctx, s, endpoint := context.Background(), newStar(), peer.Open(*server)
	listener := measure.Must(endpoint.Host(ctx))
	s.batch = endpoint.Batch
	for range peers {
		guest := measure.Must(peer.Open(*server).Dial(ctx, listener.Code()))
		host := measure.Must(listener.Accept(ctx))
		for _, conn := range []*punch.Conn{guest, host} {
			for conn.Path() != punch.Direct {
				<-conn.Changes()
				measure.Check(conn.Err())
			}
		}
		s.polled = append(s.polled, host, guest)
		s.addPeer(peer.PunchConn{Conn: host}.Send, func(message []byte) (err error) {
			guest.Endpoint().Batch(func() { err = guest.TrySend(message, punch.Unreliable) })
			return err
		})
	}
	return s
}

func quicStar(peers int) *star {
	s := newStar()
	address, accept := peer.QUIC{}.Listen(loopback.IP.String())
	for range peers {
		guest := peer.QUIC{}.Dial(address)
		host := accept()
		for _, conn := range []peer.Conn{host, guest} {
			conn.Deliver(nil, func([]byte) { s.received.Add(1) })
		}
		s.addPeer(host.Send, guest.Send)
	}
	return s
}

// udpStar makes one call of package net for each datagram, and encrypts nothing.
func udpStar(peers int) *star {
	s, host := newStar(), listenUDP()
	go s.countReads(host.Read)
	for range peers {
		guest := listenUDP()
		go s.countReads(guest.Read)
		s.addPeer(newSender(host, guest), newSender(guest, host))
	}
	return s
}

func listenUDP() *net.UDPConn {
	conn := measure.Must(net.ListenUDP("udp4", loopback))
	measure.Check(conn.SetReadBuffer(4 << 20))
	return conn
}

func newSender(from, to *net.UDPConn) func([]byte) error {
	address := to.LocalAddr().(*net.UDPAddr).AddrPort()
	return func(message []byte) error {
		_, err := from.WriteToUDPAddrPort(message, address)
		return err
	}
}
