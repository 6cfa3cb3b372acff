package appgamekit

import (
	"errors"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"golang.org/x/time/rate"

	"github.com/punchthrough-net/punchthrough/internal/platform/ratelimit"
	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/internal/server/quota"
)

// The protocol does not validate source addresses, so any request may be spoofed to reflect the
// response at a victim. These limits bound that traffic.
const (
	// lease is how long a host stays listed. It outlasts two lost +Server messages, which are sent every
	// 7.6 s.
	lease = 30 * time.Second
	// maxHosts limits a complete list to 22 KB, or 10 KB with typical names.
	maxHosts           = 100
	maxHostsPerAddress = 8

	// A player who refreshes the list waits 2.8 s for it. A network is a /24 or a /48.
	listsPerAddress, listBurstPerAddress = 1, 8
	listsPerNetwork, listBurstPerNetwork = 2, 16
	// A joiner repeats its request 5 times a second.
	joinsPerAddress, joinBurstPerAddress = 40, 80
	joinsPerHost, joinBurstPerHost       = 100, 200

	// The total send rate in bytes a second, which is also the burst size. Lists and joins have separate
	// limits, so that a flood of list requests cannot block joins.
	listBytes = 256 << 10
	joinBytes = 256 << 10
)

// Config configures [Serve]. The zero value is suitable for a public server.
type Config struct {
	// NoAddressLimits lifts the limits by address and network, for load tests.
	NoAddressLimits bool
	// Quota, if set, is charged for all that is sent.
	Quota   *quota.Tracker
	Metrics prometheus.Registerer
}

// An outcome is the result of a request, and its label in the metrics.
type outcome string

const (
	registered  outcome = "registered"
	listed      outcome = "listed"
	introduced  outcome = "introduced"
	malformed   outcome = "malformed"
	full        outcome = "full"
	unknownHost outcome = "unknown_host"
	rateLimited outcome = "rate_limited"
)

type host struct {
	player
	// local is the server address that the host sent to, and so the one that its NAT accepts.
	local   netip.Addr
	expires time.Time
	joins   *rate.Limiter
}

// A server is owned by the goroutine that runs Serve.
type server struct {
	conn  socket.Conn
	quota *quota.Tracker
	hosts []host // in order of registration

	hostsPerAddress          *ratelimit.ConcurrencyLimit
	lists, networkLists      *ratelimit.PerAddress
	joins                    *ratelimit.PerAddress
	listTraffic, joinTraffic *rate.Limiter

	batchWriter socket.BatchWriter
	scratch     []byte
}

// Serve handles requests on conn until conn is closed, and then returns nil.
func Serve(conn socket.Conn, config Config) error {
	s := server{
		conn: conn, quota: config.Quota,
		listTraffic: rate.NewLimiter(listBytes, listBytes), joinTraffic: rate.NewLimiter(joinBytes, joinBytes),
	}
	if !config.NoAddressLimits {
		s.hostsPerAddress, s.joins = ratelimit.NewConcurrencyLimit(maxHostsPerAddress), ratelimit.NewPerAddress(joinsPerAddress, joinBurstPerAddress)
		s.lists, s.networkLists = ratelimit.NewPerAddress(listsPerAddress, listBurstPerAddress), ratelimit.NewPerAddress(listsPerNetwork, listBurstPerNetwork)
	}
	requests := promauto.With(config.Metrics).NewCounterVec(prometheus.CounterOpts{
		Name: "appgamekit_requests_total", Help: "Datagrams to the AppGameKit exchange, by outcome.",
	}, []string{"outcome"})

	// The buffers have one extra byte, to detect a datagram longer than maxMessage.
	for batch := socket.NewBatch(16, maxMessage+1); ; {
		count, err := conn.Read(batch)
		if errors.Is(err, net.ErrClosed) {
			return nil
		} else if err != nil {
			return err
		}
		now := time.Now()
		s.expireHosts(now)
		for _, packet := range batch[:count] {
			requests.WithLabelValues(string(s.handleRequest(now, packet))).Inc()
		}
		s.batchWriter.Flush()
	}
}

func (s *server) expireHosts(now time.Time) {
	s.hosts = slices.DeleteFunc(s.hosts, func(h host) bool {
		if now.Before(h.expires) {
			return false
		}
		s.hostsPerAddress.Release(h.observed.Addr())
		return true
	})
}

func (s *server) handleRequest(now time.Time, packet socket.Packet) outcome {
	switch r, err := parseRequest(packet.Data, packet.Remote); {
	case err != nil:
		return malformed
	case r.tag == tagServer:
		return s.registerHost(now, r.sender, packet.Local)
	case r.tag == tagList:
		return s.sendList(now, packet.Remote, packet.Local)
	default:
		return s.introduceJoiner(now, r.sender, r.target)
	}
}

// registerHost adds p to the list, or renews its lease. A new host never evicts another.
func (s *server) registerHost(now time.Time, p player, local netip.Addr) outcome {
	i := slices.IndexFunc(s.hosts, func(h host) bool { return h.observed == p.observed })
	if i < 0 {
		if len(s.hosts) == maxHosts || !s.hostsPerAddress.Acquire(p.observed.Addr()) {
			return full
		}
		i, s.hosts = len(s.hosts), append(s.hosts, host{joins: rate.NewLimiter(joinsPerHost, joinBurstPerHost)})
	}
	s.hosts[i].player, s.hosts[i].local, s.hosts[i].expires = p, local, now.Add(lease)
	return registered
}

// sendList sends the complete list or nothing, since a client cannot detect a partial list.
func (s *server) sendList(now time.Time, to netip.AddrPort, local netip.Addr) outcome {
	requester := to.Addr()
	if !s.lists.Allow(now, requester) || !s.networkLists.Allow(now, ratelimit.Network(requester).Addr()) ||
		s.listTraffic.TokensAt(now) <= 0 || s.quota.ChargeList(now, requester, 0) != nil {
		return rateLimited
	}
	for i, h := range s.hosts {
		s.scratch = appendPlayer(appendInteger(appendString(s.scratch[:0], tagServers), i+1), h.player)
		s.sendScratch(now, s.listTraffic, requester, to, local)
	}
	s.scratch = appendString(s.scratch[:0], tagServersDone)
	s.sendScratch(now, s.listTraffic, requester, to, local)
	return listed
}

// introduceJoiner sends joiner's details to each host that matches target. Several hosts behind one
// NAT may have the same game port, and the request does not distinguish them.
func (s *server) introduceJoiner(now time.Time, joiner player, target netip.AddrPort) outcome {
	requester := joiner.observed.Addr()
	if !s.joins.Allow(now, requester) || s.quota.Admit(now, requester) != nil {
		return rateLimited
	}
	result := unknownHost
	s.scratch = appendPlayer(appendString(s.scratch[:0], tagClientConnect), joiner)
	for _, h := range s.hosts {
		switch {
		case netip.AddrPortFrom(h.observed.Addr(), h.gamePort) != target:
		case s.joinTraffic.TokensAt(now) > 0 && h.joins.AllowN(now, 1):
			s.sendScratch(now, s.joinTraffic, requester, h.observed, h.local)
			result = introduced
		case result == unknownHost:
			result = rateLimited
		}
	}
	return result
}

// sendScratch queues s.scratch and charges its size to traffic and payer. It may overdraw traffic,
// which then rejects the next request.
func (s *server) sendScratch(now time.Time, traffic *rate.Limiter, payer netip.Addr, to netip.AddrPort, local netip.Addr) {
	size := quota.WireSize(len(s.scratch), to.Addr())
	traffic.ReserveN(now, int(size))
	charge := s.quota.Charge
	if traffic == s.listTraffic {
		charge = s.quota.ChargeList
	}
	_ = charge(now, payer, size) // the next request acts on the result
	s.batchWriter.Add(s.conn, to, nil, s.scratch).Local = local
}
