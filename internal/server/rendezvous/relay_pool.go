package rendezvous

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/server/access"
	"github.com/punchthrough-net/punchthrough/internal/server/relay"
	"github.com/punchthrough-net/punchthrough/internal/server/serverkey"
)

const (
	probeInterval = time.Second
	// maxMissedProbes is the number of consecutive unanswered probes that marks a relay unusable.
	maxMissedProbes = 3
	// Credentials are valid for at least credentialTTL, and change only every credentialStep,
	// because coturn binds a client's address to the first username that it sees from there.
	credentialTTL, credentialStep = time.Hour, 30 * time.Minute

	stateUnknown, stateUnresponsive = "unknown", "silent"
)

// A relayPool holds the relays that are offered to players, and the health of each.
type relayPool struct {
	network socket.Network
	log     *zap.Logger
	// bans is nil until the server enforces its rules.
	bans atomic.Pointer[relay.BanList]

	mu       sync.Mutex // serializes changes of entries
	entries  atomic.Pointer[[]*relayEntry]
	monitors sync.WaitGroup
}

// A relayEntry is one configured relay with its last known status.
type relayEntry struct {
	Relay
	status      atomic.Pointer[RelayStatus]
	stopMonitor context.CancelFunc

	// The goroutine that probes the relay owns these.
	banSender  *relay.BanSender
	banWarning rate.Sometimes
}

func (e *relayEntry) isUsable() bool { return e.status.Load().Usable }

// A RelayStatus is the state that a relay last reported.
type RelayStatus struct {
	// Address is [BuiltIn] for the server's own relay.
	Address string `json:"address"`
	// State is a [relay.State], "silent" if the relay is unresponsive, or "unknown" before the
	// first probe ends.
	State  string `json:"state"`
	Usable bool   `json:"usable"`
	// BudgetLeft is in percent of today's allowance.
	BudgetLeft uint8 `json:"budget_left"`
}

// Relays returns the status of each configured relay.
func (s *Server) Relays() (relays []RelayStatus) {
	for _, entry := range *s.relayPool.entries.Load() {
		if entry.isBuiltIn() {
			local := s.relay.Status()
			relays = append(relays, RelayStatus{BuiltIn, local.State.String(), local.State.Usable(), local.QuotaPercentLeft})
		} else {
			relays = append(relays, *entry.status.Load())
		}
	}
	return relays
}

var (
	usableMetric     = prometheus.NewDesc("rendezvous_relay_usable", "Whether a relay responds and accepts new players.", []string{"relay"}, nil)
	budgetLeftMetric = prometheus.NewDesc("rendezvous_relay_budget_left_percent", "How much of today's traffic allowance a relay has left.", []string{"relay"}, nil)
)

// relayCollector exports [Server.Relays] as metrics. It omits values that are not known.
type relayCollector struct{ server *Server }

func (relayCollector) Describe(out chan<- *prometheus.Desc) {
	out <- usableMetric
	out <- budgetLeftMetric
}

func (c relayCollector) Collect(out chan<- prometheus.Metric) {
	for _, r := range c.server.Relays() {
		if r.State == stateUnknown {
			continue
		}
		usable := 0.0
		if r.Usable {
			usable = 1
		}
		out <- prometheus.MustNewConstMetric(usableMetric, prometheus.GaugeValue, usable, r.Address)
		if r.State != stateUnresponsive {
			out <- prometheus.MustNewConstMetric(budgetLeftMetric, prometheus.GaugeValue, float64(r.BudgetLeft), r.Address)
		}
	}
}

func newRelayPool(config Config) *relayPool {
	p := &relayPool{network: config.Network, log: config.Log}
	p.entries.Store(new([]*relayEntry))
	return p
}

// setRelays replaces the pool's entries with relays, and monitors the new ones until ctx ends.
// Unchanged entries keep their status.
func (p *relayPool) setRelays(ctx context.Context, relays []Relay) {
	p.mu.Lock()
	defer p.mu.Unlock()
	previous := *p.entries.Load()
	var entries []*relayEntry
	for _, r := range relays {
		if i := slices.IndexFunc(previous, func(entry *relayEntry) bool { return entry.Relay == r }); i >= 0 {
			entries = append(entries, previous[i])
			continue
		}
		ctx, cancel := context.WithCancel(ctx)
		entry := &relayEntry{Relay: r, stopMonitor: cancel, banSender: relay.NewBanSender(r.Secret), banWarning: rate.Sometimes{Interval: time.Hour}}
		entry.status.Store(&RelayStatus{Address: r.Address, State: stateUnknown, Usable: true})
		entries = append(entries, entry)
		if !entry.isBuiltIn() {
			p.monitors.Go(func() { p.monitorRelay(ctx, entry) })
		}
	}
	p.entries.Store(&entries)
	for _, entry := range previous {
		if !slices.Contains(entries, entry) {
			entry.stopMonitor()
		}
	}
}

// issueGrants returns credentials for player of game on each usable relay, valid from now. keys
// supplies the built-in relay's secret. If no relay is usable it includes all, so that the player
// receives the reason from the relay itself.
func (p *relayPool) issueGrants(now time.Time, keys *serverkey.Keys, game string, player access.Player) []wire.RelayGrant {
	entries := *p.entries.Load()
	anyUsable := slices.ContainsFunc(entries, (*relayEntry).isUsable)
	expiry := now.Truncate(credentialStep).Add(credentialStep + credentialTTL)
	var grants []wire.RelayGrant
	for _, entry := range entries {
		if !anyUsable || entry.isUsable() {
			secret := entry.Secret
			if entry.isBuiltIn() {
				secret = keys.RelaySecret()
			}
			username, password := relay.RevocableCredentials(secret, game, keys.Root(), player, expiry)
			grants = append(grants, wire.RelayGrant{Address: entry.Address, Username: username, Password: password, TLSPort: entry.TLSPort})
		}
	}
	return grants
}

// monitorRelay probes entry every probeInterval until ctx ends, and logs each change of state.
func (p *relayPool) monitorRelay(ctx context.Context, entry *relayEntry) {
	log := p.log.With(zap.String("relay", entry.Address))
	ticker := time.NewTicker(probeInterval)
	defer ticker.Stop()
	for missCount, previousState := 0, ""; ctx.Err() == nil; {
		// A refusal carries no status, so it counts only where the relay would otherwise be unresponsive.
		status, err := p.probeRelay(ctx, entry, missCount+1 >= maxMissedProbes)
		state, usable := status.State.String(), status.State.Usable()
		missCount++
		switch {
		case err == nil:
			missCount = 0
		case errors.Is(err, errOnlyRefusal):
			err = nil
		default:
			state, usable = stateUnresponsive, false
		}
		isConclusive := err == nil || missCount >= maxMissedProbes
		if isConclusive {
			entry.status.Store(&RelayStatus{entry.Address, state, usable, status.QuotaPercentLeft})
		}
		if isConclusive && state != previousState {
			previousState = state
			if usable {
				log.Info("the relay takes players", zap.String("state", state))
			} else {
				log.Warn("the relay takes no players", zap.String("state", state), zap.Error(err))
			}
		}
		select {
		case <-ctx.Done():
		case <-ticker.C:
		}
	}
}

var (
	errUnresponsive = errors.New("no response on its UDP port; check that it runs and that the port is open")
	errOnlyRefusal  = errors.New("a response to the Allocate request, but none to the status request")
)

// probeRelay sends a status request to each address of entry, and returns the first response. If
// that is from a relayd, it then sends the ban list, for at most the rest of probeInterval.
// With sendAllocate it also sends an Allocate request. If only that is answered, it returns the status
// Answering with errOnlyRefusal.
func (p *relayPool) probeRelay(ctx context.Context, entry *relayEntry, sendAllocate bool) (relay.Status, error) {
	ctx, cancel := context.WithTimeout(ctx, probeInterval)
	defer cancel()
	host, portText, _ := net.SplitHostPort(entry.Address)
	port, err := wire.ParsePort(portText)
	if err != nil {
		return relay.Status{}, err
	}
	addrs, err := p.network.Lookup(ctx, host)
	if err != nil {
		return relay.Status{}, err
	}
	conn, err := p.network.ListenUDP(netip.AddrPortFrom(netip.IPv6Unspecified(), 0))
	if err != nil {
		return relay.Status{}, err
	}
	defer conn.Close()
	context.AfterFunc(ctx, func() { conn.Close() })
	probe, allocateProbe := relay.NewProbe(entry.Secret), relay.NewProbe(entry.Secret)
	for _, addr := range addrs {
		conn.Write([]socket.Packet{{Data: probe.Request(), Remote: netip.AddrPortFrom(addr, port)}})
		if sendAllocate {
			conn.Write([]socket.Packet{{Data: allocateProbe.AllocateRequest(), Remote: netip.AddrPortFrom(addr, port)}})
		}
	}
	statusAtTimeout, errAtTimeout := relay.Status{}, errUnresponsive
	for batch := socket.NewBatch(1, wire.MaxDatagram); ; {
		if _, err := conn.Read(batch); err != nil {
			return statusAtTimeout, errAtTimeout
		}
		if allocateProbe.IsRefusal(batch[0].Data) {
			statusAtTimeout, errAtTimeout = relay.Status{State: relay.Answering, QuotaPercentLeft: 100}, errOnlyRefusal
		}
		if status, ok := probe.Status(batch[0].Data); ok {
			if status.State != relay.Answering && status.State != relay.WrongSecret {
				p.sendBans(conn, batch[0].Remote, entry)
			}
			return status, nil
		}
	}
}

// sendBans sends pages of the ban list to entry at remote, until the relay has all of them or conn
// is closed. The next call resumes.
func (p *relayPool) sendBans(conn socket.Conn, remote netip.AddrPort, entry *relayEntry) {
	bans := p.bans.Load()
	batch := socket.NewBatch(1, wire.MaxDatagram)
	for done := bans == nil; !done; done = entry.banSender.Done() {
		conn.Write([]socket.Packet{{Data: entry.banSender.NextRequest(time.Now(), bans), Remote: remote}})
		var refusal error
		for matched := false; !matched; {
			if _, err := conn.Read(batch); err != nil {
				return
			}
			matched, refusal = entry.banSender.HandleResponse(batch[0].Data)
		}
		if refusal != nil {
			entry.banWarning.Do(func() {
				p.log.Warn("bans do not apply on a relay", zap.String("relay", entry.Address), zap.Error(refusal))
			})
			return
		}
	}
}
