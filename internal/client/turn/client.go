// Package turn is the client side of one TURN allocation (RFC 8656). It relays through
// channels only.
//
// The package does no I/O and is not safe for concurrent use. The owner passes in packets and the
// time, and sends what [Client.Pack] returns. It calls Pack after every call that changes state,
// and at [Client.Deadline].
package turn

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/timer"
	"github.com/punchthrough-net/punchthrough/internal/protocol/stun"
)

const (
	// maxRefreshInterval is the longest interval between Refresh requests. They also keep the NAT
	// mapping alive, without which the allocation is unreachable.
	maxRefreshInterval = 15 * time.Second
	// minRefreshInterval is the shortest interval, however often [Client.CheckLiveness] is called.
	minRefreshInterval = 500 * time.Millisecond
	// noResponseTimeout is how long an Allocate may go unanswered before Err reports it.
	noResponseTimeout = time.Second
	// allocationLostTimeout, about a dozen transmissions, is how long a request may go unanswered
	// before the allocation counts as lost. Some relays ignore requests for an unknown allocation.
	allocationLostTimeout = 3 * time.Second
	// releaseTimeout is how long Release retransmits its request.
	releaseTimeout = 4 * minRetransmitInterval
	// maxUsernameLength is STUN's limit, in bytes (RFC 8489 §14.3).
	maxUsernameLength = 508
)

// The address family and transport protocol values of an Allocate request.
const (
	familyIPv4  = 1
	familyIPv6  = 2
	protocolUDP = 17
)

// Credentials are STUN's long-term credentials.
type Credentials struct{ Username, Password string }

type phase uint8

const (
	allocating phase = iota
	evicting         // releasing a stale allocation that occupies this client's 5-tuple
	allocated
	releasing
	released
)

// A Client keeps one allocation, and its channels, alive until it is released.
type Client struct {
	phase   phase
	request transaction // the Allocate or Refresh of the current phase
	auth    authChallenge

	latestCredentials Credentials // for the next Allocate
	activeCredentials Credentials // sign the current requests
	// allocationCredentials created the last allocation, which the relay may still hold.
	allocationCredentials      *Credentials
	reuseAllocationCredentials bool // the next Allocate uses allocationCredentials

	family       byte
	relayed      netip.AddrPort
	allocatedAt  time.Time
	confirmedAt  time.Time // when an Allocate or Refresh last succeeded
	draining     bool
	evicted      bool // this allocation attempt has already released a stale allocation
	failureCount int  // consecutive failed Allocate requests
	err          error

	channels channelTable
}

// New returns a client that sends an Allocate with credentials at the first Pack.
func New(credentials Credentials) *Client {
	// Every client requests IPv4, whichever family it reaches the relay by, so that any two can
	// exchange data.
	c := &Client{latestCredentials: credentials, family: familyIPv4, channels: newChannelTable()}
	c.enterPhase(allocating, immediately)
	return c
}

// SetCredentials sets the credentials for the next Allocate. If they differ from the previous ones,
// any backoff after an error is cancelled. An existing allocation keeps the credentials that
// created it.
func (c *Client) SetCredentials(credentials Credentials) {
	if credentials == c.latestCredentials {
		return
	}
	c.latestCredentials = credentials
	if errors.Is(c.err, ErrCredentials) {
		c.err = nil
	}
	if c.phase == allocating && !c.request.isPending() {
		c.request.due = immediately
	}
}

// RelayedAddress returns the allocation's relayed address, or zero while there is no allocation. A
// replacement for a lost allocation has a new address.
func (c *Client) RelayedAddress() netip.AddrPort { return c.relayed }

// Err returns why there is no allocation: [ErrNoResponse], or a [*RefusedError], which may match
// [ErrCredentials]. It is nil while there is an allocation, and until an attempt to create or
// replace one fails. The client retries in every case.
func (c *Client) Err() error { return c.err }

// CheckAllocation schedules a Refresh to verify that the allocation still exists. Call it when the relayed
// path is unresponsive. At most two such requests are sent per second.
func (c *Client) CheckAllocation(now time.Time) {
	if c.phase == allocated && !c.request.isPending() {
		c.request.due = timer.Earliest(c.request.due, timer.Latest(now, c.confirmedAt.Add(minRefreshInterval)))
	}
}

// Release deletes the allocation on the relay and stops the client.
func (c *Client) Release() {
	switch {
	case c.phase >= releasing:
		return
	case c.phase == allocating && c.request.isPending() && c.request.key != nil:
		c.enterPhase(releasing, immediately) // the Allocate may have succeeded
	case c.allocationCredentials != nil:
		c.activeCredentials = *c.allocationCredentials
		c.enterPhase(releasing, immediately)
	default:
		c.enterPhase(released, time.Time{})
	}
	c.dropAllocation(nil)
}

// Released reports whether Release has received its response or timed out.
func (c *Client) Released() bool { return c.phase == released }

// Deadline returns when Pack must next be called, which may be in the past. It is zero once the
// client is released.
func (c *Client) Deadline() time.Time {
	if c.phase == allocated {
		return c.channels.nextDeadline(c.request.due)
	}
	return c.request.due
}

// Pack appends the next request that is due to buf and returns the result, or
// nil if none is. Call it until it returns nil.
func (c *Client) Pack(now time.Time, buf []byte) []byte {
	if c.phase == allocated {
		if packet := c.packChannelBind(now, buf); packet != nil {
			return packet
		}
	}
	if c.phase == released || c.request.due.After(now) || !c.prepareRequest(now) {
		return nil
	}
	return c.request.appendRequest(now, buf)
}

// prepareRequest applies the timeouts that have expired at now, builds the current phase's request
// if none is pending, and reports whether there is a request to send.
func (c *Client) prepareRequest(now time.Time) bool {
	switch elapsed := c.request.pendingDuration(now); {
	case c.phase == releasing && elapsed >= releaseTimeout:
		c.enterPhase(released, time.Time{})
		return false
	case (c.phase == allocated || c.phase == evicting) && elapsed >= allocationLostTimeout:
		c.dropAllocation(ErrNoResponse)
		c.evicted = false
		c.enterPhase(allocating, now)
	case c.phase == allocating && elapsed >= noResponseTimeout:
		c.err = ErrNoResponse
	}
	if c.request.isPending() {
		return true
	}
	var request stun.Message
	switch c.phase {
	case allocating:
		c.activeCredentials = c.latestCredentials
		if c.reuseAllocationCredentials {
			c.activeCredentials = *c.allocationCredentials
		}
		if len(c.activeCredentials.Username) > maxUsernameLength {
			c.retryAllocateWithBackoff(now, fmt.Errorf("%w: the username is %d bytes; expected at most %d", ErrCredentials, len(c.activeCredentials.Username), maxUsernameLength))
			return false
		}
		request = stun.NewRequest(stun.MethodAllocate, stun.NewTransactionID())
		request.AddUint32(stun.AttrRequestedTransport, protocolUDP<<24)
		request.AddUint32(stun.AttrRequestedAddressFamily, uint32(c.family)<<24)
	case allocated:
		request = stun.NewRequest(stun.MethodRefresh, stun.NewTransactionID())
	default:
		request = stun.NewRequest(stun.MethodRefresh, stun.NewTransactionID())
		request.AddUint32(stun.AttrLifetime, 0)
	}
	c.request.startRequest(now, c.auth, c.activeCredentials, request)
	return true
}

// Receive handles packet, a STUN message from the relay. It reports whether packet is an authentic
// response to a pending request or a drain indication. It does not retain packet.
func (c *Client) Receive(now time.Time, packet []byte) bool {
	request, bind := &c.request, c.channels.findByResponse(packet)
	if bind != nil {
		request = &bind.request
	}
	response, ok := request.parseResponse(packet)
	if !ok {
		c.handleRestartNotice(now, packet)
		return c.handleDrainIndication(packet)
	}
	if errors.Is(c.err, ErrNoResponse) {
		c.err = nil
	}
	switch errorResponse := parseErrorResponse(response); {
	case errorResponse != nil && request.handleChallenge(now, &c.auth, errorResponse.Code, response):
	case bind != nil:
		c.handleChannelBindResponse(now, bind, errorResponse)
	case c.phase == allocating:
		c.handleAllocateResponse(now, response, errorResponse)
	case c.phase == evicting:
		c.handleEvictionResponse(now, errorResponse)
	case c.phase == releasing:
		c.enterPhase(released, time.Time{})
	case errorResponse != nil:
		// An allocation that cannot be refreshed is unusable, whatever the error code.
		c.replaceLostAllocation(now)
	default:
		c.scheduleRefresh(now, response)
	}
	return true
}

// handleAllocateResponse handles the response to an Allocate. errorResponse is nil on success.
func (c *Client) handleAllocateResponse(now time.Time, response stun.Message, errorResponse *RefusedError) {
	c.reuseAllocationCredentials = false
	switch {
	case errorResponse == nil:
		relayed, ok := response.XORAddress(stun.AttrXORRelayedAddress)
		c.allocationCredentials = new(c.activeCredentials)
		if !ok {
			c.retryAllocateWithBackoff(now, errNoAddress)
			return
		}
		c.relayed, c.err, c.evicted, c.failureCount = relayed, nil, false, 0
		c.confirmedAt, c.allocatedAt = now, now
		c.scheduleRefresh(now, response)
	case errorResponse.Code == stun.CodeAllocMismatch && !c.evicted:
		if c.allocationCredentials != nil {
			c.activeCredentials = *c.allocationCredentials
		}
		c.evicted = true
		c.enterPhase(evicting, now)
	case errors.Is(errorResponse, ErrCredentials) && c.activeCredentials != c.latestCredentials:
		c.enterPhase(allocating, now)
	case errorResponse.Code == stun.CodeAddrFamilyNotSupported:
		c.family ^= familyIPv4 ^ familyIPv6
		fallthrough
	default:
		c.retryAllocateWithBackoff(now, errorResponse)
	}
}

// handleEvictionResponse handles the response to the release of a stale allocation, and allocates
// again. errorResponse is nil on success.
func (c *Client) handleEvictionResponse(now time.Time, errorResponse *RefusedError) {
	switch {
	case errorResponse == nil:
	case errorResponse.Code == stun.CodeAllocMismatch:
		// There was no allocation to release. coturn associates a client address with the first
		// username that it sees from it, for one minute. That was the username of
		// allocationCredentials, in the request that found the allocation gone.
		c.reuseAllocationCredentials = c.allocationCredentials != nil
	default:
		c.allocationCredentials = nil // the stale allocation was created with other credentials
	}
	c.enterPhase(allocating, now)
}

// scheduleRefresh schedules the Refresh that follows response, the success of an Allocate or Refresh.
func (c *Client) scheduleRefresh(now time.Time, response stun.Message) {
	interval := maxRefreshInterval
	if value := response.Attribute(stun.AttrLifetime); len(value) == 4 {
		lifetime := time.Duration(binary.BigEndian.Uint32(value)) * time.Second
		interval = min(max(lifetime/2, minRefreshInterval), maxRefreshInterval)
	}
	// Permissions expire sooner than the allocation, so they may have expired while the machine was
	// suspended. Only the wall clock counts that time.
	if now.Round(0).Sub(c.confirmedAt.Round(0)) > permissionLifetime-channelRefreshInterval {
		c.channels.rebindAll()
	}
	c.confirmedAt = now
	c.enterPhase(allocated, now.Add(interval))
}

// replaceLostAllocation allocates again after the relay has rejected the allocation: at now, or
// minRefreshInterval after its creation if that is later.
func (c *Client) replaceLostAllocation(now time.Time) {
	c.dropAllocation(nil)
	c.enterPhase(allocating, timer.Latest(now, c.allocatedAt.Add(minRefreshInterval)))
}

// retryAllocateWithBackoff records err and schedules the next Allocate after a backoff.
func (c *Client) retryAllocateWithBackoff(now time.Time, err error) {
	c.err, c.evicted = err, false
	c.failureCount++
	c.enterPhase(allocating, now.Add(backoffDelay(c.failureCount)))
}

// dropAllocation clears the allocation's state and sets the error that Err returns to err.
func (c *Client) dropAllocation(err error) {
	c.relayed, c.draining, c.err = netip.AddrPort{}, false, err
	c.channels.rebindAll()
}

// enterPhase switches to the phase next, whose request is first sent at due.
func (c *Client) enterPhase(next phase, due time.Time) {
	c.phase, c.request = next, transaction{due: due}
}
