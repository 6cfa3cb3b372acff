package turn

import (
	"strings"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/stun"
)

const (
	// The retransmission interval is a quarter of the time since the first transmission, within
	// these bounds, which gives seven transmissions in the first second. Requests on streams are
	// retransmitted too, because the stream's queue and the relay's rate limiter can drop them.
	minRetransmitInterval = 150 * time.Millisecond
	maxRetransmitInterval = 3 * time.Second

	// The delay after an error response doubles between these bounds.
	minBackoff = 250 * time.Millisecond
	maxBackoff = 4 * time.Second

	// maxChallenges is how many new nonces one request accepts before it fails.
	maxChallenges = 3
	// maxTextLength is the most bytes in a realm, nonce or reason phrase (RFC 8489 §14).
	maxTextLength = 763
)

// immediately is a deadline that is always in the past.
var immediately = time.Unix(0, 0)

// backoffDelay returns the delay after failureCount consecutive failures, which must be at least 1.
func backoffDelay(failureCount int) time.Duration {
	return min(minBackoff<<min(failureCount-1, 8), maxBackoff)
}

// An authChallenge is the realm and nonce of the relay's latest challenge.
type authChallenge struct{ realm, nonce string }

// A transaction is one STUN request, retransmitted until it has a response.
type transaction struct {
	due            time.Time // of the next transmission
	message        stun.Message
	key            stun.Key // nil if message is unsigned
	realm          string   // from which key was derived
	startedAt      time.Time
	challengeCount int
	// hasRetransmittedEarly is set once a restart notice has brought due forward.
	hasRetransmittedEarly bool
}

func (t *transaction) isPending() bool { return t.message != nil }

func (t *transaction) pendingDuration(now time.Time) time.Duration {
	if !t.isPending() {
		return 0
	}
	return now.Sub(t.startedAt)
}

// startRequest starts the transaction at now with request, which it signs as user if auth holds a challenge.
func (t *transaction) startRequest(now time.Time, auth authChallenge, user Credentials, request stun.Message) {
	if auth.nonce != "" {
		t.key, t.realm = stun.NewLongTermKey(user.Username, auth.realm, user.Password), auth.realm
		request.Add(stun.AttrUsername, []byte(user.Username))
		request.Add(stun.AttrRealm, []byte(auth.realm))
		request.Add(stun.AttrNonce, []byte(auth.nonce))
		request.Sign(t.key)
	}
	t.message, t.startedAt = request, now
}

// appendRequest appends the request to buf and schedules its retransmission.
func (t *transaction) appendRequest(now time.Time, buf []byte) []byte {
	t.due = now.Add(min(max(t.pendingDuration(now)/4, minRetransmitInterval), maxRetransmitInterval))
	return append(buf, t.message...)
}

func (t *transaction) matchesID(packet []byte) bool {
	return t.isPending() && stun.HasID(packet, t.message.ID())
}

// parseResponse returns the message in packet, and whether it is an authentic response to t.
//
// A success response must be signed if the request was. An error response need not be, because a
// relay that has lost the allocation may have no key. Forging one requires the transaction ID,
// which only an on-path attacker knows, who could equally drop the packets.
func (t *transaction) parseResponse(packet []byte) (stun.Message, bool) {
	response, ok := stun.Parse(packet)
	if !ok || !t.matchesID(packet) || response.Method() != t.message.Method() {
		return nil, false
	}
	switch response.Class() {
	case stun.ClassSuccessResponse:
		return response, t.key == nil || response.IsSignedWith(t.key)
	case stun.ClassErrorResponse:
		return response, t.key == nil || response.Attribute(stun.AttrMessageIntegrity) == nil || response.IsSignedWith(t.key)
	}
	return nil, false
}

// parseErrorResponse returns the error in response, or nil for a success response.
func parseErrorResponse(response stun.Message) *RefusedError {
	if response.Class() == stun.ClassSuccessResponse {
		return nil
	}
	code, reason := response.ErrorCode() // an error response without a code is still an error
	reason = reason[:min(len(reason), maxTextLength)]
	return &RefusedError{Code: code, Reason: strings.TrimRight(string(reason), "\x00")}
}

// handleChallenge reports whether response, an error with the given code, only demands
// authentication or a new nonce. If so, it updates auth and resets t, so that the request is
// rebuilt and sent at now.
func (t *transaction) handleChallenge(now time.Time, auth *authChallenge, code int, response stun.Message) bool {
	if code != stun.CodeUnauthorized && code != stun.CodeStaleNonce {
		return false
	}
	nonce := response.Attribute(stun.AttrNonce)
	realm := response.Attribute(stun.AttrRealm)
	if len(nonce) == 0 || len(nonce) > maxTextLength || len(realm) > maxTextLength {
		return false
	}
	auth.nonce = string(nonce)
	if len(realm) > 0 {
		auth.realm = string(realm)
	}
	wrongKey := code == stun.CodeUnauthorized && t.key != nil && t.realm == auth.realm
	if wrongKey || t.challengeCount == maxChallenges {
		return false
	}
	*t = transaction{due: now, challengeCount: t.challengeCount + 1}
	return true
}
