//go:build lab && linux

package soak

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net"
	"time"

	"github.com/punchthrough-net/punchthrough/test/natlab"
)

// A tcpTunnel is one TCP connection through punch host and punch join, which must last for the whole run.
type tcpTunnel struct {
	host, joiner *program
	client       *net.TCPConn
	// stopSending ends the stream, and sentSize then delivers its length.
	stopSending chan struct{}
	sentSize    chan int64
	// echoed delivers everything that came back, once the stream has ended.
	echoed chan []byte
}

// newStreamData returns the bytes that the tunnel carries.
func newStreamData() io.Reader { return rand.NewChaCha8([32]byte{}) }

// startTunnel starts a connection that sends 2 KiB every 100 ms to an echo server.
func (w *cluster) startTunnel() {
	tunnel := &tcpTunnel{
		host: w.addProgram("punch host", natlab.PortRestricted), joiner: w.addProgram("punch join", natlab.Leaky),
		stopSending: make(chan struct{}), sentSize: make(chan int64, 1), echoed: make(chan []byte, 1),
	}
	w.resolveService(tunnel.host.machine)
	w.resolveService(tunnel.joiner.machine)
	service := w.nodes[0].machine.WrapServerProcess(w.nodes[0].Process)
	programs := service.StartTunnel(tunnel.host.machine, tunnel.joiner.machine, natlab.Direct)
	tunnel.host.Process, tunnel.joiner.Process = programs.Host.Process, programs.Joiner.Process
	client, server := natlab.ConnectTCP(tunnel.joiner.machine, tunnel.host.machine, natlab.GameAddr)
	tunnel.client, w.tunnel = client.(*net.TCPConn), tunnel

	// An error in any of these goroutines shortens the echo, which requireIntactTunnel reports.
	go func() {
		_, _ = io.Copy(server, server)
		server.Close()
	}()
	go func() {
		echoed, _ := io.ReadAll(client)
		tunnel.echoed <- echoed
	}()
	go tunnel.sendUntilStopped()
}

func (t *tcpTunnel) sendUntilStopped() {
	const chunkSize = 2 << 10
	data, ticks := newStreamData(), time.Tick(100*time.Millisecond)
	for size := int64(chunkSize); ; size += chunkSize {
		_, _ = io.CopyN(t.client, data, chunkSize)
		select {
		case <-ticks:
		case <-t.stopSending:
			_ = t.client.CloseWrite()
			t.sentSize <- size
			return
		}
	}
}

// requireIntactTunnel ends the tunnel's stream, and fails the test unless all of it has been echoed unchanged.
func (w *cluster) requireIntactTunnel() {
	panicOnError(w.tunnel.client.SetDeadline(time.Now().Add(w.scale.timeout)))
	close(w.tunnel.stopSending)
	sent := must(io.ReadAll(io.LimitReader(newStreamData(), <-w.tunnel.sentSize)))
	echoed := <-w.tunnel.echoed
	w.logf("the tunnel echoed %d bytes", len(echoed))
	if !bytes.Equal(echoed, sent) {
		w.t.Errorf("the tunnel's echo of %d bytes differs from the %d bytes sent", len(echoed), len(sent))
	}
}
