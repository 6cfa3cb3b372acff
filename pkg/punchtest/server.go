package punchtest

import (
	"fmt"
	"net/netip"
	"sync"

	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/internal/server/rendezvous"
)

// A Server runs rendezvousd's services, including the relay, with no per-address limits. Its key is
// not secret. Its methods are not safe for concurrent use.
type Server struct {
	// URL is the server URL that clients open.
	URL string

	config  rendezvous.Config
	running *rendezvous.Server
	serving sync.WaitGroup
}

// NewServer starts a server on a free port of 127.0.0.1. It must be closed.
func NewServer() *Server { return newServer(socket.System, netip.AddrFrom4([4]byte{127, 0, 0, 1})) }

func newServer(network socket.Network, addr netip.Addr) *Server {
	s := &Server{config: rendezvous.Config{Network: network, Listen: netip.AddrPortFrom(addr, 0)}}
	s.startServing()
	s.URL = s.running.URL().String()
	s.config.Listen, s.config.Restarted = netip.AddrPortFrom(addr, s.running.URL().Port), true
	return s
}

func (s *Server) startServing() {
	server, err := rendezvous.Listen(s.config)
	panicOnError(err)
	s.running = server
	s.serving.Go(func() { panicOnError(server.Serve()) })
}

// Close stops the server without notifying its clients, as a crash does.
func (s *Server) Close() {
	s.running.Close()
	s.serving.Wait()
}

// Restart closes the server if it is running, and starts a new one with the same URL and settings and
// no client or session state.
func (s *Server) Restart() {
	s.Close()
	s.startServing()
}

func panicOnError(err error) {
	if err != nil {
		panic(fmt.Errorf("punchtest: %w", err))
	}
}
