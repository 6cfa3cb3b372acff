package relay

import (
	"crypto/rand"
	"errors"
	"time"

	"github.com/pion/stun/v4"
	"go.uber.org/zap"

	"github.com/punchthrough-net/punchthrough/internal/server/quota"
)

const (
	protocolUDP = 17
	reserveNext = 0x80 // EVEN-PORT's R bit
	tokenSize   = 8
)

// A rejection is a STUN error code with a reason phrase that a game can show its player.
type rejection struct {
	code   stun.ErrorCode
	reason string
}

var (
	rejectDraining     = &rejection{stun.CodeInsufficientCapacity, "the relay is shutting down; try again in a moment"}
	rejectBanned       = &rejection{stun.CodeForbidden, "you are banned from the relay"}
	rejectFull         = &rejection{stun.CodeInsufficientCapacity, "the relay is full; try again later"}
	rejectUserQuota    = &rejection{stun.CodeAllocQuotaReached, "you have too many connections to the relay"}
	rejectAddressQuota = &rejection{stun.CodeAllocQuotaReached, "your network has too many connections to the relay"}
)

// newQuotaRejection converts err, an error from the traffic quota, to a rejection.
func newQuotaRejection(err error) *rejection {
	if errors.Is(err, quota.ErrShareSpent) {
		return &rejection{stun.CodeAllocQuotaReached, err.Error()}
	}
	return &rejection{stun.CodeInsufficientCapacity, err.Error()}
}

// recordRejection stores the reason phrase of rejection for the response to r, and returns its
// code.
func (r *request) recordRejection(rejection *rejection) stun.ErrorCode {
	r.reason = rejection.reason
	return rejection.code
}

// allocateOptions are an Allocate request's constraints on its relayed address. Each field is the
// value of an attribute, or nil if that is absent.
type allocateOptions struct{ family, evenPort, token []byte }

// handleAllocateRequest creates an allocation for r (RFC 8656 §7.2) and stores it in r.allocation.
// It returns codeSuccess or the error code for the response.
func (c *controlPlane) handleAllocateRequest(now time.Time, r *request) stun.ErrorCode {
	if now.Unix() > r.user.expiry {
		return stun.CodeUnauthorized
	}
	if c.playersOnly && !r.user.player {
		return stun.CodeForbidden
	}
	options, code := parseAllocateOptions(&r.message)
	if code != codeSuccess {
		return code
	}
	if err := c.table.accountant.quota.Admit(now, r.client.remote.Addr()); err != nil {
		return r.recordRejection(newQuotaRejection(err))
	}
	port, next, code := c.openRelayedPorts(r, options)
	if code != codeSuccess {
		return code
	}
	c.handleCount++
	a := &allocation{
		transport: r.transport,
		client:    r.client,
		user:      r.user,
		secret:    r.secret,
		relayed:   port.relayed,
		socket:    port.socket,
		handle:    newHandle(c.handleCount, port.relayed.Addr().Is4()),
	}
	if next.socket != nil {
		var token [tokenSize]byte
		rand.Read(token[:])
		a.token = string(token[:])
	}
	if rejection := c.table.insertAllocation(a, next); rejection != nil {
		port.socket.close()
		next.socket.close()
		return r.recordRejection(rejection)
	}
	// The check follows the insertion, so that a concurrent SetBans either finds a in the table or
	// has already published its list.
	if c.bans.isBanned(a) {
		c.table.removeAllocation(a)
		return r.recordRejection(rejectBanned)
	}
	r.allocation, r.ownsAllocation = a, true
	c.log.Debug("allocated", zap.Stringer("relayed", a.relayed), zap.Stringer("client", a.client.remote), zap.String("user", a.user.name))
	return codeSuccess
}

// parseAllocateOptions validates the attributes of the Allocate request m.
func parseAllocateOptions(m *stun.Message) (allocateOptions, stun.ErrorCode) {
	valid := true
	get := func(t stun.AttrType, size int) []byte {
		value, err := m.Get(t)
		valid = valid && (err != nil || len(value) == size)
		return value
	}
	transport := get(stun.AttrRequestedTransport, 4)
	options := allocateOptions{get(stun.AttrRequestedAddressFamily, 4), get(stun.AttrEvenPort, 1), get(stun.AttrReservationToken, tokenSize)}
	switch {
	case !valid || transport == nil:
		return options, stun.CodeBadRequest
	case transport[0] != protocolUDP:
		return options, stun.CodeUnsupportedTransProto
	case options.token != nil && (options.family != nil || options.evenPort != nil):
		return options, stun.CodeBadRequest
	case options.family != nil && options.family[0] != familyIPv4 && options.family[0] != familyIPv6:
		return options, stun.CodeAddrFamilyNotSupported
	default:
		return options, codeSuccess
	}
}

// openRelayedPorts returns a relayed address that satisfies options for the request r. If options
// asks for a reservation, next is the port above it.
func (c *controlPlane) openRelayedPorts(r *request, options allocateOptions) (port, next reservation, code stun.ErrorCode) {
	switch {
	case r.user.player && (options.evenPort != nil || options.token != nil):
		return port, next, stun.CodeInsufficientCapacity
	case r.user.player:
		return reservation{relayed: c.table.selectPlayerAddress(r)}, next, codeSuccess
	case options.token != nil:
		reserved, ok := c.table.claimReservation(string(options.token))
		if !ok {
			return port, next, stun.CodeInsufficientCapacity
		}
		return reserved, next, codeSuccess
	}

	requestIP := r.client.local
	if !requestIP.IsValid() {
		requestIP = r.transport.conn.LocalAddr().Addr()
	}
	address, ok := c.host.selectBindAddress(options.family == nil || options.family[0] == familyIPv4, requestIP)
	if !ok && options.family == nil {
		address, ok = c.host.selectBindAddress(false, requestIP) // The machine has only IPv6.
	}
	if !ok {
		return port, next, stun.CodeAddrFamilyNotSupported
	}
	var err error
	if options.evenPort == nil {
		port, err = c.ports.listenOnFreePort(address)
	} else {
		port, next, err = c.ports.listenOnEvenPort(address, options.evenPort[0]&reserveNext != 0)
	}
	if err != nil {
		c.portWarning.Do(func() { c.log.Warn("refusing allocations because no port is available", zap.Error(err)) })
		return port, next, r.recordRejection(rejectFull)
	}
	return port, next, codeSuccess
}
