package relay

import (
	"context"
	"encoding/binary"
	"net/netip"
	"slices"
	"strconv"
	"time"

	"github.com/pion/stun/v4"
	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
)

const (
	// requestQueueSize is the capacity of each request queue: one for unvalidated addresses and one
	// for validated ones. Requests beyond it are dropped, and their clients retransmit them.
	requestQueueSize = 4096

	// codeSuccess stands in for the error code of a valid request.
	codeSuccess stun.ErrorCode = 0

	// RFC 5766's range, which is wider than RFC 8656's and still in use.
	firstChannel, lastChannel = 0x4000, 0x7FFF
)

// A request is a TURN request with the state that the control plane derives from it.
type request struct {
	transport  *clientTransport
	client     clientAddress
	message    stun.Message
	allocation *allocation
	reason     string // the reason phrase of a rejection, if the code's default is too vague

	// These are set once MESSAGE-INTEGRITY is verified.
	user   user
	secret string
	key    stun.MessageIntegrity
	// ownsAllocation is true from when this request creates the allocation until pion takes it
	// over.
	ownsAllocation bool
}

// A controlPlane authenticates and validates TURN requests, one at a time, on pion's goroutine.
type controlPlane struct {
	log         *zap.Logger
	metrics     *metrics
	table       *allocationTable
	host        *hostAddresses
	ports       *portAllocator // nil if only players are served
	auth        *authenticator
	bans        banTable
	allowPeers  []netip.Prefix
	playersOnly bool

	unvalidatedRequests, validatedRequests chan *request
	closing                                <-chan struct{}
	stopped                                chan struct{}
	// A receive from idle succeeds only between requests.
	idle chan struct{}

	handleCount uint64 // the number of allocation handles issued
	portWarning rate.Sometimes
}

// newControlPlane starts a control plane that runs until ctx is done.
func newControlPlane(ctx context.Context, config Config, host *hostAddresses, table *allocationTable, metrics *metrics) (*controlPlane, error) {
	c := &controlPlane{
		log:                 config.Log,
		metrics:             metrics,
		table:               table,
		host:                host,
		auth:                newAuthenticator(config.Secret, config.OtherSecret),
		allowPeers:          config.AllowPeers,
		playersOnly:         config.PlayersOnly,
		unvalidatedRequests: make(chan *request, requestQueueSize),
		validatedRequests:   make(chan *request, requestQueueSize),
		closing:             ctx.Done(),
		stopped:             make(chan struct{}),
		idle:                make(chan struct{}),
		portWarning:         rate.Sometimes{Interval: time.Minute},
	}
	if !config.PlayersOnly {
		var err error
		c.ports, err = newPortAllocator(config, table)
		if err != nil {
			return nil, err
		}
	}
	if err := startPion(c); err != nil {
		close(c.stopped)
		return c, err
	}
	return c, nil
}

// close waits for the control plane to stop. Every clientTransport must be closed first.
func (c *controlPlane) close() {
	<-c.stopped
	if c.ports != nil {
		c.ports.pool.Close()
	}
}

// nextValidRequest blocks until a request passes validateRequest, and sends error responses to
// those that fail. It returns nil when the server closes.
func (c *controlPlane) nextValidRequest() *request {
	for {
		var r *request
		select {
		case r = <-c.validatedRequests:
		case r = <-c.unvalidatedRequests:
		case c.idle <- struct{}{}:
			continue
		case <-c.closing:
			close(c.stopped)
			return nil
		}
		_ = r.message.Decode() // The reader has already decoded it once.
		now := time.Now()
		if c.handleBanPage(now, r) {
			continue
		}
		code := c.validateRequest(now, r)
		if code == codeSuccess {
			return r
		}
		c.sendErrorResponse(now, r, code)
	}
}

// validateRequest applies to r the rules that pion lacks or implements incorrectly, and creates the
// allocation for a valid Allocate. It returns codeSuccess or an error code.
func (c *controlPlane) validateRequest(now time.Time, r *request) stun.ErrorCode {
	method := r.message.Type.Method
	lifetime, hasLifetime := r.message.Attributes.Get(stun.AttrLifetime)
	known := slices.Contains([]stun.Method{stun.MethodAllocate, stun.MethodRefresh, stun.MethodCreatePermission, stun.MethodChannelBind}, method)
	r.allocation = c.table.findAllocation(r.transport, r.client)
	switch code := c.auth.authenticateRequest(r); {
	case !known, code == codeSuccess && hasLifetime && len(lifetime.Value) != 4:
		return stun.CodeBadRequest
	case code != codeSuccess:
		return code
	case r.allocation == nil && method != stun.MethodAllocate:
		// This precedes the nonce check, because a restart or a new client address also invalidates
		// the nonce. The client learns of the lost allocation a round trip sooner.
		return stun.CodeAllocMismatch
	case !c.auth.hasValidNonce(now, r):
		return stun.CodeStaleNonce
	case r.allocation == nil:
		return c.handleAllocateRequest(now, r)
	case r.allocation.user.name != r.user.name && method == stun.MethodAllocate:
		return stun.CodeAllocMismatch
	case r.allocation.user.name != r.user.name:
		return stun.CodeWrongCredentials
	case method == stun.MethodCreatePermission:
		return c.validateCreatePermission(r)
	case method == stun.MethodChannelBind:
		return c.validateChannelBind(r)
	case hasLifetime && [4]byte(lifetime.Value) == [4]byte{}:
		return codeSuccess // A zero lifetime deletes the allocation.
	}
	// A client whose packets are dropped sends a Refresh, and this response tells it the cause.
	if err := c.table.accountant.quota.Charge(now, r.client.remote.Addr(), 0); err != nil {
		return r.recordRejection(newQuotaRejection(err))
	}
	return codeSuccess
}

// validateCreatePermission accepts r only if all of its peers are allowed (RFC 8656 §10.2).
func (c *controlPlane) validateCreatePermission(r *request) stun.ErrorCode {
	c.table.mu.RLock()
	defer c.table.mu.RUnlock()
	added := 0
	for _, attribute := range r.message.Attributes {
		if attribute.Type != stun.AttrXORPeerAddress {
			continue
		}
		peer, code := c.validatePeerAddress(r, attribute.Value)
		if code != codeSuccess {
			return code
		}
		if r.allocation.permissionFor(peer.Addr()) == scopeNone {
			added++
		}
	}
	if !c.table.canAddRoutes(r.allocation, added) {
		return stun.CodeInsufficientCapacity
	}
	return codeSuccess
}

// validateChannelBind checks the channel number and peer of r (RFC 8656 §12.2).
func (c *controlPlane) validateChannelBind(r *request) stun.ErrorCode {
	number, _ := r.message.Get(stun.AttrChannelNumber)
	if len(number) != 4 || binary.BigEndian.Uint16(number) < firstChannel || binary.BigEndian.Uint16(number) > lastChannel {
		return stun.CodeBadRequest
	}
	c.table.mu.RLock()
	defer c.table.mu.RUnlock()
	address, _ := r.message.Get(stun.AttrXORPeerAddress)
	peer, code := c.validatePeerAddress(r, address)
	if code != codeSuccess {
		return code
	}
	a := r.allocation
	switch _, bound := a.channels.get(peer); {
	case bound:
		return codeSuccess
	case !a.user.player && c.scopeForPeer(a, peer.Addr()) == scopeAllocations && c.table.byRelayed[peer] == nil:
		return stun.CodeForbidden // The peer is a port of this machine that is not an allocation.
	case !c.table.canAddRoutes(a, 2):
		return stun.CodeInsufficientCapacity
	default:
		return codeSuccess
	}
}

// validatePeerAddress parses value, an XOR-PEER-ADDRESS of r, and checks that r's allocation may
// send to it. The caller holds the table's lock.
func (c *controlPlane) validatePeerAddress(r *request, value []byte) (netip.AddrPort, stun.ErrorCode) {
	peer, ok := parseXORAddress(value, r.message.TransactionID)
	switch {
	case !ok:
		return peer, stun.CodeBadRequest
	case peer.Addr().Is4() != r.allocation.relayed.Addr().Is4():
		return peer, stun.CodePeerAddrFamilyMismatch
	case c.scopeForPeer(r.allocation, peer.Addr()) == scopeNone:
		return peer, stun.CodeForbidden
	default:
		return peer, codeSuccess
	}
}

// sendErrorResponse responds to r with code. Only an authenticated client gets a reason phrase, so
// that responses to unvalidated addresses stay short.
func (c *controlPlane) sendErrorResponse(now time.Time, r *request, code stun.ErrorCode) {
	attributes := []stun.Setter{stun.ErrorCodeAttribute{Code: code}}
	switch {
	case code == stun.CodeUnauthorized || code == stun.CodeStaleNonce:
		r.key = nil
		attributes = append(attributes, stun.NewRealm(realm), c.auth.computeNonce(now, r.client.remote.Addr()))
	case r.reason != "":
		attributes[0] = stun.ErrorCodeAttribute{Code: code, Reason: []byte(r.reason)}
	case r.key != nil:
		attributes[0] = code
	}
	c.sendResponse(r, code, attributes)
}

// sendResponse responds to r with code and attributes, and adds MESSAGE-INTEGRITY if r has a key.
func (c *controlPlane) sendResponse(r *request, code stun.ErrorCode, attributes []stun.Setter) {
	class, result := stun.ClassSuccessResponse, "ok"
	if code != codeSuccess {
		class, result = stun.ClassErrorResponse, strconv.Itoa(int(code))
	}
	c.metrics.requests.WithLabelValues(result).Inc()

	setters := append([]stun.Setter{&r.message, stun.NewType(r.message.Type.Method, class)}, attributes...)
	if r.key != nil {
		setters = append(setters, r.key)
	}
	if r.message.Contains(stun.AttrFingerprint) {
		setters = append(setters, stun.Fingerprint)
	}
	if r.transport.conn.Write([]socket.Packet{r.client.newPacket(stun.MustBuild(setters...).Raw)}) != nil {
		c.metrics.writeErrors.Inc()
	}
}
