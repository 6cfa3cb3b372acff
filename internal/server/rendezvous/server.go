// Package rendezvous assembles the rendezvous server: the signaling state machine of package signaling,
// its sockets and metrics, the HTTP session list, and a relay on the same port.
package rendezvous

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/server/access"
	"github.com/punchthrough-net/punchthrough/internal/server/daemon"
	"github.com/punchthrough-net/punchthrough/internal/server/overload"
	"github.com/punchthrough-net/punchthrough/internal/server/quota"
	"github.com/punchthrough-net/punchthrough/internal/server/relay"
	"github.com/punchthrough-net/punchthrough/internal/server/serverkey"
	"github.com/punchthrough-net/punchthrough/internal/server/signaling"
)

// DefaultMaxPerIP allows 200 players behind one address, plus the links of crashed games that have
// yet to expire.
const DefaultMaxPerIP = 1024

// Config describes a server. Network, Listen, and Seed or Keys are required.
type Config struct {
	Network socket.Network
	// Seed is used to derive the keys if Keys is nil.
	Seed serverkey.Seed
	Keys *serverkey.Keys
	// Restarted is true if the keys have served before, so that hosts may reconnect to restore
	// their codes.
	Restarted bool
	// Listen is the UDP and TCP address. The next UDP port is opened too, if it is free.
	Listen netip.AddrPort
	// ListenTLS, if set, is the address for players' streams over TLS.
	ListenTLS netip.AddrPort
	// TLS, if set, has a certificate that browsers trust. ListenTLS then also serves the list of
	// public sessions.
	TLS *tls.Config
	// ListenHTTP, if set, is the address that serves the list of public sessions as JSON.
	ListenHTTP netip.AddrPort
	// TrustedProxies are the reverse proxies whose X-Forwarded-For header gives a WebSocket's client.
	TrustedProxies []netip.Prefix
	// PublicHost is the name or address in the URL. The default is the address in Listen, or else
	// the machine's own.
	PublicHost string
	// Relays are the TURN servers to offer. The default is the built-in relay.
	Relays []Relay
	// Quota, if set, limits the bytes that this server relays, forwards and sends as search
	// results. MaxRate limits each allocation, in bytes per second.
	Quota   *quota.Tracker
	MaxRate int64
	// MaxPerIP limits the clients of one address. Zero disables this and every other per-address
	// limit.
	MaxPerIP int
	// Cluster is nil for a standalone server.
	Cluster *Cluster
	// Tokens is nil if players need no token.
	Tokens access.TokenVerifier
	// RulesFile, if set, is the path at which the operator's rules are saved.
	RulesFile string
	// UnderMemoryPressure, if set, reports whether the server is under memory pressure. While it returns true,
	// new clients, allocations and HTTP connections are refused.
	UnderMemoryPressure func() bool
	// System reports the CPU quota within which the server paces its work. It is nil in a simulation.
	System  overload.System
	Log     *zap.Logger
	Metrics prometheus.Registerer
}

// listOwnHosts returns the configured name or address that best identifies this node, if there is one.
func (c *Config) listOwnHosts() []string {
	switch {
	case c.Cluster != nil && c.Cluster.NodeHost != "":
		return []string{c.Cluster.NodeHost}
	case c.PublicHost != "":
		return []string{c.PublicHost}
	}
	return nil
}

// A Server is a rendezvous service with its sockets.
type Server struct {
	url        wire.ServerURL
	keys       atomic.Pointer[serverkey.Keys]
	signaling  *signaling.Server
	cluster    clusterState
	rules      *ruleStore
	relay      *relay.Server
	relayPool  *relayPool
	udp        socket.Conn
	second     socket.Conn // nil if the next UDP port was in use
	streams    []net.Listener
	listServer *listServer
	alpnMux    *alpnMux // nil without HTTPS
	// getCertificate is that of Config.TLS, or nil.
	getCertificate func(*tls.ClientHelloInfo) (*tls.Certificate, error)
	// demultiplexer queues the link packets that the relay's readers pass on to signaling.
	demultiplexer *overload.Demultiplexer
	system        overload.System
	// startupWarnings last until the server restarts.
	startupWarnings []daemon.Warning
	closed          context.Context
	cancel          context.CancelFunc
}

// Listen opens the sockets that config specifies. The caller must close the server.
func Listen(config Config) (_ *Server, err error) {
	config.Log = cmp.Or(config.Log, zap.NewNop())
	if config.Keys == nil {
		config.Keys = config.Seed.Keys()
	}
	if err := checkExpiry(config.Keys); err != nil {
		return nil, err
	}
	s := &Server{url: wire.ServerURL{Root: config.Keys.Root()}, relayPool: newRelayPool(config)}
	s.rules, err = openRuleStore(config)
	if err != nil {
		return nil, err
	}
	s.keys.Store(config.Keys)
	s.demultiplexer, s.system = overload.NewDemultiplexer(), config.System
	s.listServer = newListServer(config)
	s.closed, s.cancel = context.WithCancel(context.Background())

	s.relay, err = relay.New(relay.Config{
		Network: config.Network, Secret: config.Keys.RelaySecret(), PlayersOnly: true, MaxPerIP: config.MaxPerIP,
		Quota: config.Quota, MaxRate: config.MaxRate, UnderMemoryPressure: config.UnderMemoryPressure, Log: config.Log, Metrics: config.Metrics,
		IsCPULimited: s.demultiplexer.IsCPULimited, OnReadDelay: s.demultiplexer.RecordReadDelay,
		HandshakeDelay: s.demultiplexer.HandshakeDelay, PublicHosts: config.listOwnHosts(),
	})
	if err != nil {
		return nil, err
	}
	err = errors.Join(s.openListeners(config), s.selectURLHost(config))
	if err != nil {
		s.Close()
		return nil, err
	}
	cluster, err := s.joinCluster(config)
	if err != nil {
		s.Close()
		return nil, err
	}
	s.SetRelays(config.Relays)
	s.registerKeyExpiry(config.Metrics)
	if config.Metrics != nil {
		config.Metrics.MustRegister(relayCollector{s}, overloadCollector{s.demultiplexer})
	}
	s.rules.mu.Lock() // rules from other nodes must wait until s.signaling is set
	defer s.rules.mu.Unlock()
	s.signaling = signaling.New(signaling.Config{
		Keys: config.Keys, IsRestarted: config.Restarted, UDP: s.udp, Second: s.second, Load: s.demultiplexer,
		Cluster: cluster, Tokens: config.Tokens, Rules: s.rules.current, UnderMemoryPressure: config.UnderMemoryPressure,
		ListLandmarks: s.listLandmarks,
		Relay:         s.issueRelayGrants, Quota: config.Quota, MaxPerIP: config.MaxPerIP, Counters: newMetrics(config.Metrics, config.Log),
	})
	s.listServer.signaling = s.signaling
	s.listServer.admitWebSocket = func(conn net.Conn, request *http.Request) { s.relay.AdmitWebSocket(conn, request, s.demultiplexer) }
	s.rules.startEnforcing(s.enforceRules, s.cluster.store)
	return s, nil
}

// SetRelays replaces [Config.Relays] with relays. Games on a removed relay move to another within a
// minute.
func (s *Server) SetRelays(relays []Relay) {
	if len(relays) == 0 {
		relays = []Relay{{}}
	}
	s.relayPool.setRelays(s.closed, relays)
}

func (s *Server) openListeners(config Config) error {
	udp, tcp, err := daemon.Listen(config.Network, config.Listen)
	if err != nil {
		return err
	}
	s.streams, s.url.Port = []net.Listener{tcp}, udp.LocalAddr().Port()
	s.udp, err = socket.MakePausable(udp)
	if err != nil {
		return err
	}

	s.second, err = config.Network.ListenUDP(netip.AddrPortFrom(config.Listen.Addr(), s.url.Port+1))
	if err != nil {
		s.second = nil
		s.startupWarnings = append(s.startupWarnings, newSecondPortWarning(err))
	}
	if config.ListenHTTP.IsValid() {
		listener, err := daemon.ListenTCP(config.Network, config.ListenHTTP, "--http-listen")
		if err != nil {
			return err
		}
		s.listServer.addListener(listener, nil)
		config.Log.Info("serving /sessions", zap.Stringer("http", listener.Addr()))
	}
	if config.ListenTLS.IsValid() {
		return s.openTLS(config)
	}
	return nil
}

func (s *Server) openTLS(config Config) error {
	plain, err := daemon.ListenTCP(config.Network, config.ListenTLS, "--tls-listen")
	if err != nil {
		return err
	}
	plain = s.demultiplexer.PaceListener(plain)
	s.url.TLSPort = netip.MustParseAddrPort(plain.Addr().String()).Port()
	if config.TLS == nil {
		tlsListener, err := socket.NewTLSListener(plain)
		if err != nil {
			return errors.Join(err, plain.Close())
		}
		s.streams = append(s.streams, tlsListener)
		return nil
	}
	s.alpnMux, s.getCertificate = newALPNMux(plain, config), config.TLS.GetCertificate
	streamTLS := config.TLS.Clone()
	streamTLS.NextProtos, streamTLS.SessionTicketsDisabled = []string{socket.ALPN}, true // clients never resume
	s.streams = append(s.streams, tls.NewListener(s.alpnMux.streams, streamTLS))
	s.listServer.addListener(s.alpnMux.http, config.TLS)
	config.Log.Info("serving /sessions", zap.Stringer("https", plain.Addr()))
	return nil
}

// selectURLHost sets the URL's host to [Config.PublicHost] or its default.
func (s *Server) selectURLHost(config Config) error {
	s.url.Host = config.PublicHost
	if s.url.Host != "" {
		return nil
	}
	addr := config.Listen.Addr()
	if addr.IsUnspecified() {
		local, err := config.Network.Addrs()
		if err != nil {
			return fmt.Errorf("find this machine's address: %w; give --public-host", err)
		}
		addr = selectBestAddr(local)
	}
	s.url.Host = addr.String()
	return nil
}

// selectBestAddr returns the address in local that the most players can reach, preferring public
// IPv4, or 127.0.0.1 if local is empty.
func selectBestAddr(local []netip.Prefix) netip.Addr {
	best := netip.AddrFrom4([4]byte{127, 0, 0, 1})
	for _, prefix := range local {
		switch addr := prefix.Addr(); {
		case addr.Is4() && socket.IsPublic(addr):
			return addr
		case best.IsLoopback(), best.Is6() && addr.Is4():
			best = addr
		}
	}
	return best
}

// URL returns the server's address and public key, which players need to connect.
func (s *Server) URL() wire.ServerURL { return s.url }

// Signaling returns the signaling server, for the status page and the admin API.
func (s *Server) Signaling() *signaling.Server { return s.signaling }

// Serve runs the server until it is closed or a socket fails.
func (s *Server) Serve() error {
	var loops errgroup.Group
	run := func(loop func() error) {
		loops.Go(func() error {
			defer s.Close()
			return loop()
		})
	}
	run(func() error { return s.relay.ServeUDP(s.udp, s.demultiplexer) })
	run(func() error {
		s.demultiplexer.Run(s.closed, overload.Config{Handler: s.signaling, System: s.system, CountSocketDrops: s.relay.CountSocketDrops})
		return nil
	})
	if s.second != nil {
		run(func() error { return s.relay.ServeSTUN(s.second) })
	}
	for _, listener := range s.streams {
		run(func() error { return s.relay.ServeStreams(listener, s.demultiplexer) })
	}
	if s.alpnMux != nil {
		run(s.alpnMux.acceptConns)
	}
	for _, listener := range s.listServer.listeners {
		run(func() error { return s.listServer.serveListener(listener) })
	}
	s.signaling.RunTimers(s.closed)
	s.relayPool.monitors.Wait()
	return loops.Wait()
}

// Close stops the server. Games on direct paths continue without it.
func (s *Server) Close() error {
	s.cancel()
	err := s.relay.Close()
	for _, conn := range []socket.Conn{s.udp, s.second} {
		if conn != nil {
			conn.Close()
		}
	}
	for _, listener := range s.streams {
		listener.Close()
	}
	s.listServer.closeListeners()
	return errors.Join(err, s.cluster.closeStore())
}
