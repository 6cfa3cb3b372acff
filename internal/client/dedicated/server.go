package dedicated

import (
	"time"

	"github.com/punchthrough-net/punchthrough/internal/client/endpoint"
)

// ListenOptions are those of punch.ListenOptions.
type ListenOptions struct {
	PublicHost string
	Password   string
	MaxPlayers int
	MaxPerIP   int
	Name       string
	Properties map[string]string
}

// A Server lets an endpoint be a dedicated server, with one listener at a time.
type Server struct {
	endpoint *endpoint.Endpoint
	// acceptor is nil until the first listener starts.
	acceptor *serverPort
}

// NewServer returns e's server, which opens nothing until StartListen. It needs no lock.
func NewServer(e *endpoint.Endpoint) *Server { return &Server{endpoint: e} }

// StartListen returns a listener that becomes ready once its public address is known. It takes the lock itself.
func (s *Server) StartListen(options ListenOptions) *endpoint.Listener {
	return s.endpoint.StartListener(func(now time.Time, queue *endpoint.Listener) error {
		if s.acceptor != nil && s.acceptor.listener.queue.Err() == nil {
			return endpoint.Invalidf("the endpoint is already listening; close that listener, or open another endpoint")
		}
		l, err := newListener(s.endpoint, queue, options)
		if err == nil && s.acceptor == nil {
			s.acceptor, err = startAcceptor(s.endpoint)
		}
		if err != nil {
			return err
		}
		queue.SetRegistration(l)
		s.acceptor.setListener(l, options.MaxPerIP)
		if err := l.discoverAddress(); err != nil {
			return err
		}
		l.advanceListing(now)
		return nil
	})
}
