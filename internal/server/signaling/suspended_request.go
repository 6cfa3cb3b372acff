package signaling

import (
	"bytes"
	"errors"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/store"
)

// A storeQueryError is the error of a request handler that needs a response from the cluster's store,
// or from the issuer of tokens.
// Nothing waits for the store under the lock: the handler returns a storeQueryError having changed
// nothing, and runs again from the start once the response has arrived.
//
// Calling it starts the query. It records what it asked in request, and the store later calls done.
type storeQueryError func(request *suspendedRequest, done func(error))

// Error implements the error interface.
func (storeQueryError) Error() string { return "the request needs a response from the store" }

// A suspendedRequest is a request that has returned a storeQueryError, with the store's responses so far.
// The client's later requests stay in its link meanwhile, which preserves their order.
type suspendedRequest struct {
	message []byte
	// isStoreUnavailable is set if the latest query got no response.
	isStoreUnavailable bool

	hasSynced   bool
	matchLeader store.NodeID
	// claimedCode is the code that was last claimed, and isClaimGranted is set if this node got it.
	claimedCode    wire.Code
	isClaimGranted bool
}

// suspendRequest starts query, and runs the request in message again when it completes.
func (s *Server) suspendRequest(c *client, message []byte, query storeQueryError) {
	if c.suspended == nil {
		c.suspended = &suspendedRequest{message: bytes.Clone(message)}
	}
	query(c.suspended, func(err error) {
		s.runLocked(func(now time.Time) { s.continueRequest(now, c, err) })
	})
}

// continueRequest runs the suspended request of c again, after its query has returned queryErr.
func (s *Server) continueRequest(now time.Time, c *client, queryErr error) {
	request := c.suspended
	request.isStoreUnavailable = errors.Is(queryErr, store.ErrUnavailable)
	request.isClaimGranted = request.claimedCode != wire.Code{} && queryErr == nil
	isConnected := s.isConnected(c)
	if isConnected && s.handleRequest(now, c, request.message) {
		return
	}
	c.suspended = nil
	s.codes.releaseUnusedClaim(request)
	if isConnected {
		s.handleRequests(now, c)
	}
}
