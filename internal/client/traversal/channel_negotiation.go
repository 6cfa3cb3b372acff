package traversal

import (
	"math"
	"net/netip"
	"time"

	"golang.org/x/time/rate"

	"github.com/punchthrough-net/punchthrough/internal/platform/datachannel"
	"github.com/punchthrough-net/punchthrough/internal/platform/timer"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// ChannelSocket is the Socket of the Direct path that is a data channel.
const ChannelSocket Socket = math.MaxUint32 - 1

const (
	// ChannelGatherTimeout is how long a browser waits for its server-reflexive candidate.
	ChannelGatherTimeout = 2 * time.Second
	// firstAttemptDelay lets the game's first messages go before the page's thread spends tens of ms on an RTCPeerConnection.
	firstAttemptDelay = 50 * time.Millisecond
	// channelExchangeTimeout covers both sides' gathering, one after the other.
	channelExchangeTimeout = 2*ChannelGatherTimeout + time.Second
	// channelConnectTimeout, plus channelConnectRTTs round trips, bounds ICE, DTLS and SCTP with two retransmissions.
	channelConnectTimeout, channelConnectRTTs = 2500 * time.Millisecond, 8
	// channelIdleTimeout is how long an open channel that fails its checks may receive nothing. It exceeds maxRetransmitInterval.
	channelIdleTimeout = 4 * time.Second

	// After immediateAttemptCount failures, or immediateAttemptCountWithoutUDP if a side has no UDP, the delay
	// between attempts doubles from minAttemptInterval to maxAttemptInterval.
	immediateAttemptCount, immediateAttemptCountWithoutUDP = 7, 2
	minAttemptInterval, maxAttemptInterval                 = 10 * time.Second, 160 * time.Second
	// attemptBurst attempts that the peer starts are followed at once, and then one per minAttemptInterval.
	// Each causes checks to addresses that may be a third party's.
	attemptBurst = 2 * immediateAttemptCount
	// staggerDelay is how much later one of two browsers starts ICE in two of every eight attempts.
	staggerDelay = 150 * time.Millisecond
)

// ChannelEnv gives an [Agent] one WebRTC data channel at a time. Its methods return at once.
type ChannelEnv interface {
	// OpenChannel creates a channel. [Agent.HandleChannelParameters] follows, unless [Agent.HandleChannelClose] does.
	OpenChannel()
	// ConnectChannel connects the channel to remote in role. [Agent.HandleChannelOpen] follows on success.
	ConnectChannel(remote datachannel.Parameters, role datachannel.Role)
	// CloseChannel closes the channel. None of its events follows.
	CloseChannel()
}

type channelPhase uint8

const (
	channelIdle channelPhase = iota
	channelGathering
	channelOffered
	channelConnecting
	channelOpen
)

// A channelNegotiator opens a data channel between a browser and its peer, keeps a candidate pair for
// it, and replaces it when it fails. Each attempt has a number and new parameters. Only a
// browser starts one, and the other side follows the highest number.
type channelNegotiator struct {
	// channels is nil if this side has no WebRTC.
	channels  ChannelEnv
	env       Env
	isHost    bool
	timer     *wakeTimer
	addresses *addressSet
	sockets   *socketSet
	checks    *checklist
	selector  *pathSelector
	offers    *offerExchange

	// local is this side's part of the offer, and is replaced instead of modified. It is nil while there is nothing to offer.
	local *wire.ChannelNegotiation
	phase channelPhase
	// phaseSince is when phase began, and phaseDeadline is when it times out, or when an idle browser tries again.
	phaseSince, phaseDeadline time.Time
	// connectAt is when to start ICE. It is zero until both sides have offered parameters.
	connectAt time.Time
	// path is that of the open channel.
	path           Path
	failureCount   int
	attemptLimiter *rate.Limiter
}

// EnableChannels lets the agent open data channels through channels. Call it before Start.
func (p *Agent) EnableChannels(channels ChannelEnv) { p.channel.channels = channels }

// HandleChannelParameters offers local, the parameters of the new channel. The agent adds
// the candidates of a side that is not a browser, since that uses the main socket.
func (p *Agent) HandleChannelParameters(now time.Time, local datachannel.Parameters) {
	p.channel.offerParameters(now, local)
	p.Wake(now)
}

// HandleChannelOpen starts to check the channel, and returns its path. remote is the peer's
// address in the pair that ICE selected, or zero if the browser hides it.
func (p *Agent) HandleChannelOpen(now time.Time, remote netip.AddrPort) Path {
	if !remote.IsValid() {
		remote = p.addresses.remoteReflexive
	}
	p.channel.enterPhase(now, channelOpen, 0)
	p.channel.path = Path{Kind: Direct, Socket: ChannelSocket, Remote: remote}
	p.checks.checkDirectPath(now, ChannelSocket, remote)
	p.Wake(now)
	return p.channel.path
}

// HandleChannelClose ends the attempt whose channel has failed or was closed by the peer.
func (p *Agent) HandleChannelClose(now time.Time) {
	p.channel.endAttempt(now)
	p.Wake(now)
}

// advanceAttempt does what is due at now. It does nothing if either side is relay-only, so no address is gathered or offered.
func (n *channelNegotiator) advanceAttempt(now time.Time) {
	isBrowser := n.addresses.local.IsBrowser
	if !n.addresses.allowsDirect() || !n.involvesBrowser() {
		return
	}
	if n.local == nil {
		n.local = &wire.ChannelNegotiation{IsBrowser: isBrowser, HasNoWebRTC: n.channels == nil}
		n.attemptLimiter = rate.NewLimiter(rate.Every(minAttemptInterval), attemptBurst)
		n.phaseDeadline = now.Add(firstAttemptDelay)
	}
	if n.channels == nil {
		return
	}
	if n.hasFailed(now) {
		n.endAttempt(now)
	}
	switch remote := n.remoteOffer(); {
	case remote.IsBrowser && remote.Attempt > n.local.Attempt && (isBrowser || remote.Parameters != nil):
		n.followAttempt(now, remote.Attempt)
	case isBrowser && n.phase == channelIdle && n.mayRetry() && n.timer.pollDeadline(now, n.phaseDeadline):
		n.startAttempt(now, n.local.Attempt+1)
	case n.phase == channelOffered:
		n.connectIfDue(now)
	}
}

// mayRetry reports whether an attempt can succeed: it is the first, or the peer has shown that it has WebRTC.
func (n *channelNegotiator) mayRetry() bool {
	remote := n.offers.remote.Channel
	return n.local.Attempt == 0 || remote != nil && !remote.HasNoWebRTC
}

// remoteOffer returns the peer's part of its latest offer, or the zero value.
func (n *channelNegotiator) remoteOffer() wire.ChannelNegotiation {
	if remote := n.offers.remote.Channel; remote != nil {
		return *remote
	}
	return wire.ChannelNegotiation{}
}

func (n *channelNegotiator) involvesBrowser() bool {
	return n.addresses.local.IsBrowser || n.remoteOffer().IsBrowser
}

// enterPhase starts phase at now, with a deadline after timeout.
func (n *channelNegotiator) enterPhase(now time.Time, phase channelPhase, timeout time.Duration) {
	n.phase, n.phaseSince, n.phaseDeadline = phase, now, now.Add(timeout)
	n.timer.scheduleAt(n.phaseDeadline)
}

// hasFailed reports whether the attempt has timed out, or its open channel has stopped working.
// It keeps such a channel's pair under check.
func (n *channelNegotiator) hasFailed(now time.Time) bool {
	if n.phase != channelOpen {
		return n.phase != channelIdle && n.timer.pollDeadline(now, n.phaseDeadline)
	}
	pair := n.checks.findPair(n.path)
	if pair == nil || pair.isValid {
		return pair == nil
	}
	if !pair.isChecking() {
		pair.startCheck(now)
	}
	return n.timer.pollDeadline(now, pair.lastActivity().Add(channelIdleTimeout))
}

// followAttempt starts the peer's attempt, if the rate limit allows it.
func (n *channelNegotiator) followAttempt(now time.Time, attempt uint32) {
	if n.attemptLimiter.AllowN(now, 1) {
		n.startAttempt(now, attempt)
	} else {
		n.timer.scheduleAt(now.Add(time.Second))
	}
}

func (n *channelNegotiator) startAttempt(now time.Time, attempt uint32) {
	n.endAttempt(now)
	n.local = &wire.ChannelNegotiation{IsBrowser: n.local.IsBrowser, HasNoUDP: n.local.HasNoUDP, Attempt: attempt}
	n.connectAt = time.Time{}
	n.enterPhase(now, channelGathering, channelExchangeTimeout)
	n.channels.OpenChannel()
}

func (n *channelNegotiator) offerParameters(now time.Time, parameters datachannel.Parameters) {
	offer := *n.local
	offer.HasNoUDP = len(parameters.Candidates) == 0
	if !offer.IsBrowser {
		parameters.Candidates = n.addresses.gatherChannelCandidates()
		offer.HasNoUDP = n.addresses.local.ServerReflexive.Port() == 0
	}
	offer.Parameters = encodeParameters(parameters)
	n.local = &offer
	n.enterPhase(now, channelOffered, channelExchangeTimeout)
}

// connectIfDue starts ICE once the peer has offered valid parameters for this attempt.
func (n *channelNegotiator) connectIfDue(now time.Time) {
	remote := n.remoteOffer()
	if remote.Attempt != n.local.Attempt || remote.Parameters == nil {
		return
	}
	parameters, err := decodeParameters(remote.Parameters)
	if err != nil {
		return // the attempt times out
	}
	if n.connectAt.IsZero() {
		n.connectAt = n.computeConnectTime(now)
	}
	if !n.timer.pollDeadline(now, n.connectAt) {
		return
	}
	parameters.Candidates = n.addresses.filterChannelCandidates(parameters.Candidates)
	role := datachannel.DTLSClient
	if !n.local.IsBrowser || remote.IsBrowser && n.isHost {
		role = datachannel.DTLSServer
	}
	if !n.local.IsBrowser {
		// These precede this side's offer, so the browser's first check finds the local NAT open.
		for _, candidate := range parameters.Candidates {
			n.sockets.sendHolePunch(MainSocket, candidate, holePunchTTL)
		}
	}
	n.enterPhase(now, channelConnecting, channelConnectTimeout+channelConnectRTTs*n.selector.selected.rtt)
	n.channels.ConnectChannel(parameters, role)
}

// computeConnectTime returns when to start ICE, given that the peer's parameters are known at now.
//
// A browser cannot send a hole-punch packet, and a check that arrives before the recipient has sent one
// can occupy its NAT mapping. So two browsers start together, when the later offer arrives.
// The second attempt delays the joiner and the fourth the host, which works where only the other has such a NAT.
func (n *channelNegotiator) computeConnectTime(now time.Time) time.Time {
	if !n.local.IsBrowser || !n.remoteOffer().IsBrowser {
		return now
	}
	rtt := n.selector.selected.rtt
	if _, linkRTT := n.env.AckState(); linkRTT > 0 {
		rtt = min(rtt, linkRTT)
	}
	connectAt := timer.Latest(now, n.phaseSince.Add(rtt/2))
	if attempt := n.local.Attempt; n.isHost && attempt%8 == 4 || !n.isHost && attempt%8 == 2 {
		return connectAt.Add(staggerDelay)
	}
	return connectAt
}

// endAttempt closes the channel, if there is one, removes its pair and schedules the next attempt.
func (n *channelNegotiator) endAttempt(now time.Time) {
	if n.phase == channelIdle {
		return
	}
	n.channels.CloseChannel()
	if pair := n.checks.findPair(n.path); pair != nil {
		if pair.isSelected {
			n.selector.failOver(now)
		}
		if pair.lastValidated.Sub(n.phaseSince) >= directStableTime {
			n.failureCount = 0
		}
		n.checks.removePair(pair)
	}
	n.path = Path{}
	n.failureCount++
	n.enterPhase(now, channelIdle, n.computeRetryDelay())
}

// closeChannel closes the channel, if there is one, when the connection ends.
func (n *channelNegotiator) closeChannel() {
	if n.phase != channelIdle {
		n.channels.CloseChannel()
	}
}

func (n *channelNegotiator) computeRetryDelay() time.Duration {
	excessCount := n.failureCount - immediateAttemptCount
	if n.local.HasNoUDP || n.remoteOffer().HasNoUDP {
		excessCount = n.failureCount - immediateAttemptCountWithoutUDP
	}
	if excessCount < 0 {
		return 0
	}
	return min(minAttemptInterval<<min(excessCount, 8), maxAttemptInterval)
}

// resetBackoff makes the next attempt due at now, after either side's address has changed.
func (n *channelNegotiator) resetBackoff(now time.Time) {
	n.failureCount = 0
	if n.phase == channelIdle {
		n.phaseDeadline = now
	}
}

// explainNoChannel returns why a connection with a browser has no direct path that works.
func (n *channelNegotiator) explainNoChannel() Reason {
	remote := n.remoteOffer()
	// A released peer ignores the offer, so only the timeout of an attempt shows that it has no WebRTC.
	isIgnored := n.failureCount > 0 && n.offers.unackedSince.IsZero() && n.offers.remote.Channel == nil
	switch {
	case n.channels == nil, remote.HasNoWebRTC, isIgnored:
		return NoWebRTC
	case n.local != nil && n.local.HasNoUDP:
		return NoUDP
	case remote.HasNoUDP:
		return PeerNoUDP
	case !n.selector.directSince.IsZero():
		return DirectLost
	case n.failureCount > 0:
		return ICEFailed
	default:
		return StillPunching
	}
}
