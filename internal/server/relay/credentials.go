package relay

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/pion/stun/v4"

	"github.com/punchthrough-net/punchthrough/internal/platform/printable"
)

const (
	// realm is short because it is sent to source addresses that may be spoofed.
	realm = "turn"
	// playerPrefix starts the name in a player's username. The password is a MAC of the username,
	// so a player cannot remove the prefix.
	playerPrefix = "punch-player/"
	// maxUsernameLength is STUN's limit (RFC 8489 §14.3).
	maxUsernameLength = 508
	// maxLabelLength is the number of bytes of a game or user name that accounting uses.
	maxLabelLength = 64
	// nonceLifetime is RFC 8656 §5's recommendation.
	nonceLifetime = time.Hour
)

// PlayerCredentials returns TURN REST credentials, signed with secret, that can allocate until
// expiry. On this relay they reach only other players' allocations; another TURN server with the
// same secret treats them as ordinary credentials.
//
// Traffic is accounted to game, which may be any text, and to player.
func PlayerCredentials(secret, game, player string, expiry time.Time) (username, password string) {
	// Escaped, because coturn refuses a username with a space or a quote.
	username = strconv.FormatInt(expiry.Unix(), 10) + ":" + playerPrefix + player + "/" + url.QueryEscape(sanitizeLabel(game))
	return username, deriveRESTPassword(secret, username)
}

// sanitizeLabel returns text as printable, valid UTF-8 of at most maxLabelLength bytes, for use as
// a metric label.
func sanitizeLabel(text string) string {
	text = printable.Line(strings.ToValidUTF8(text, ""))
	return strings.ToValidUTF8(text[:min(len(text), maxLabelLength)], "")
}

func deriveRESTKey(secret, username string) stun.MessageIntegrity {
	return stun.NewLongTermIntegrity(username, realm, deriveRESTPassword(secret, username))
}

func deriveRESTPassword(secret, username string) string {
	mac := hmac.New(sha1.New, []byte(secret))
	mac.Write([]byte(username))
	return base64.StdEncoding.EncodeToString(mac.Sum(nil))
}

// A user is a parsed TURN REST username, "expiry:name" or "expiry". A player's is
// "expiry:punch-player/player/game", where player may end in claims: see [RevocableCredentials].
type user struct {
	username string
	// name stays the same when credentials are renewed.
	name   string
	game   string // a metric label; empty unless player is true
	expiry int64  // Unix time
	player bool
}

func parseUser(username string) (user, bool) {
	expiryText, name, _ := strings.Cut(username, ":")
	expiry, err := strconv.ParseInt(expiryText, 10, 64)
	if name == "" {
		name = username
	}
	u := user{username: username, name: name, expiry: expiry}
	if rest, isPlayer := strings.CutPrefix(name, playerPrefix); isPlayer {
		player, escaped, _ := strings.Cut(rest, "/")
		player, _, _ = strings.Cut(player, claimsSeparator)
		game, _ := url.QueryUnescape(escaped) // An invalid escape leaves the name empty.
		u.name, u.game, u.player = name[:len(playerPrefix)+len(player)], sanitizeLabel(game), true
	}
	return u, err == nil && len(username) <= maxUsernameLength
}

func (u user) accountKey() account { return account{u.game, sanitizeLabel(u.name)} }

// An authenticator checks long-term credentials (RFC 8489 §9.2.4).
//
// pion's authentication is not used because its nonces are valid from any address: an attacker with
// one nonce could allocate from spoofed addresses and exhaust their quotas. Its nonces also
// lengthen the challenge, which is sent to unvalidated addresses.
type authenticator struct {
	secrets  atomic.Pointer[[]string]
	nonceKey [32]byte
}

func newAuthenticator(secret, other string) *authenticator {
	a := new(authenticator)
	a.setSecrets(secret, other)
	rand.Read(a.nonceKey[:])
	return a
}

// setSecrets replaces the valid secrets. It skips empty ones, which anyone could sign with.
func (a *authenticator) setSecrets(secrets ...string) {
	a.secrets.Store(new(slices.DeleteFunc(secrets, func(secret string) bool { return secret == "" })))
}

// authenticateRequest verifies the MESSAGE-INTEGRITY of r, and sets r's user, secret and key.
func (a *authenticator) authenticateRequest(r *request) stun.ErrorCode {
	m := &r.message
	if !m.Contains(stun.AttrMessageIntegrity) {
		return stun.CodeUnauthorized
	}
	username, err := m.Get(stun.AttrUsername)
	if err != nil || !m.Contains(stun.AttrRealm) || !m.Contains(stun.AttrNonce) {
		return stun.CodeBadRequest
	}
	user, ok := parseUser(string(username))
	if signature, _ := m.Get(stun.AttrMessageIntegrity); !ok || len(signature) != sha1.Size {
		return stun.CodeUnauthorized
	}
	secrets := *a.secrets.Load()
	// An allocation outlives the withdrawal of its secret, as it does the expiry of its
	// credentials.
	if r.allocation != nil && !slices.Contains(secrets, r.allocation.secret) {
		secrets = append(slices.Clip(secrets), r.allocation.secret)
	}
	for _, secret := range secrets {
		if key := deriveRESTKey(secret, user.username); key.Check(m) == nil {
			r.user, r.secret, r.key = user, secret, key
			return codeSuccess
		}
	}
	return stun.CodeUnauthorized
}

// computeNonce returns the nonce for addr in the period that contains now.
func (a *authenticator) computeNonce(now time.Time, addr netip.Addr) stun.Nonce {
	ip := addr.As16()
	mac := hmac.New(sha256.New, a.nonceKey[:])
	mac.Write(binary.BigEndian.AppendUint64(ip[:], uint64(now.Truncate(nonceLifetime/2).Unix())))
	return base64.RawURLEncoding.AppendEncode(nil, mac.Sum(nil)[:9])
}

// hasValidNonce reports whether r's nonce was issued to its source address in the period that
// contains now, or in the previous one.
func (a *authenticator) hasValidNonce(now time.Time, r *request) bool {
	nonce, _ := r.message.Get(stun.AttrNonce)
	addr := r.client.remote.Addr()
	return hmac.Equal(nonce, a.computeNonce(now, addr)) || hmac.Equal(nonce, a.computeNonce(now.Add(-nonceLifetime/2), addr))
}
