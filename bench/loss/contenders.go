//go:build linux

package main

import (
	_ "embed"
	"errors"
	"io"
	"net"
	"os/exec"
	"strconv"

	"github.com/xtaci/kcp-go/v5"

	"github.com/punchthrough-net/punchthrough/bench/internal/measure"
	"github.com/punchthrough-net/punchthrough/bench/internal/peer"
)

func newContender(transport peer.Transport) contender {
	return func(via func(string) string) (io.Writer, io.Reader) {
		address, accept := transport.Listen(loopback)
		sender := transport.Dial(via(address))
		receiver, stream := io.Pipe()
		accept().Deliver(stream, nil)
		return sender, receiver
	}
}

// connectKCP uses the fastest mode, with no encryption and no error correction.
func connectKCP(via func(string) string) (io.Writer, io.Reader) {
	listener := measure.Must(kcp.ListenWithOptions(loopback+":0", nil, 0, 0))
	sender := enableFastMode(measure.Must(kcp.DialWithOptions(via(listener.Addr().String()), nil, 0, 0)))
	measure.Must(sender.Write([]byte{0})) // there is no handshake
	receiver := enableFastMode(measure.Must(listener.AcceptKCP()))
	measure.Must(receiver.Read([]byte{0}))
	return sender, receiver
}

func enableFastMode(session *kcp.UDPSession) *kcp.UDPSession {
	session.SetNoDelay(1, 10, 2, 1)
	session.SetACKNoDelay(true)
	session.SetWindowSize(1024, 1024)
	return session
}

//go:embed c/enet.c
var enetSource string

// buildENet compiles c/enet.c, which needs libenet-dev.
func buildENet() contender {
	program := measure.Compile(enetSource, "-lenet")
	start := func(args ...string) (in io.Writer, out io.Reader, port string) {
		process := measure.Start(exec.Command(program, args...))
		go func() { measure.Check(errors.Join(errors.New("ENet ended"), process.Wait())) }()
		return process.In, process.Out, process.Line()
	}
	return func(via func(string) string) (io.Writer, io.Reader) {
		_, receiver, port := start()
		_, port, err := net.SplitHostPort(via(net.JoinHostPort(loopback, port)))
		measure.Check(err)
		sender, _, _ := start(port, strconv.Itoa(*size))
		return sender, receiver
	}
}
