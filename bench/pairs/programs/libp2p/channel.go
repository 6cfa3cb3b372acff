package main

import (
	"context"
	"io"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/libp2p/go-msgio"
	"github.com/multiformats/go-multistream"
	"github.com/quic-go/quic-go"
)

const gameProtocol protocol.ID = "/game/1"

// A channel carries a game's packets over one connection.
type channel interface {
	ReadMsg() ([]byte, error)
	WriteMsg([]byte) error
}

// newStreamChannel frames each message with its length.
func newStreamChannel(stream io.ReadWriter) channel { return msgio.NewReadWriter(stream) }

// openStreamChannel opens a stream on conn. Unlike Host.NewStream it waits neither for identify nor for
// protocol negotiation, so the first message leaves at once.
func openStreamChannel(conn network.Conn) (channel, error) {
	stream, err := conn.NewStream(context.Background())
	if err != nil {
		return nil, err
	}
	return newStreamChannel(multistream.NewMSSelect(stream, gameProtocol)), stream.SetProtocol(gameProtocol)
}

// A datagramChannel sends QUIC datagrams. go-libp2p has no API for them, but enables them and exposes the connection.
type datagramChannel struct{ conn *quic.Conn }

// newDatagramChannel reports false unless conn is a direct QUIC connection.
func newDatagramChannel(conn network.Conn) (datagrams datagramChannel, ok bool) {
	ok = conn.As(&datagrams.conn)
	return datagrams, ok
}

func (c datagramChannel) ReadMsg() ([]byte, error) {
	return c.conn.ReceiveDatagram(context.Background())
}

func (c datagramChannel) WriteMsg(message []byte) error { return c.conn.SendDatagram(message) }

// forwardMessages passes each message of source to deliver, until source fails.
func forwardMessages(source channel, deliver func([]byte) error) {
	for {
		message, err := source.ReadMsg()
		if err != nil {
			return
		}
		_ = deliver(message) // The game counts the loss.
	}
}

func echoMessages(c channel) { forwardMessages(c, c.WriteMsg) }
