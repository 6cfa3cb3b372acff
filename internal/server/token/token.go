// Package token verifies the JWTs that a game's backend issues to its players.
package token

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/punchthrough-net/punchthrough/internal/platform/pemfile"
	"github.com/punchthrough-net/punchthrough/internal/server/access"
)

const (
	// minSecretSize is the minimum for HS256 (RFC 7518 §3.2). Any player can test guesses offline
	// against a token.
	minSecretSize = 32
	// maxKeys bounds the cost of a forged token, which is verified against every key.
	maxKeys = 8
	// clockSkew is how far the backend's clock may be ahead.
	clockSkew = time.Minute
)

// Config specifies which tokens a [Checker] accepts.
type Config struct {
	// Secrets are HMAC keys.
	Secrets []string
	// PublicKeys has RSA, ECDSA or Ed25519 keys or certificates, as PEM.
	PublicKeys []byte
	// KeySet, if not nil, supplies more public keys.
	KeySet *KeySet
	// SubjectClaim names the claim that identifies the player. The default is "sub".
	SubjectClaim string
	// Audience must be one of a token's audiences. If it is empty, a token must have none, since a
	// provider may sign the tokens of all its customers with one key.
	Audience string
	// Issuer, if set, must equal a token's issuer.
	Issuer string
}

// A Checker verifies tokens. It is safe for concurrent use.
type Checker struct {
	keys                           jwt.VerificationKeySet
	keySet                         *KeySet
	subjectClaim, audience, issuer string
}

// NewChecker returns a Checker for config, which must have at most 8 secrets and keys in total, and at least
// one unless it has a KeySet.
func NewChecker(config Config) (*Checker, error) {
	c := &Checker{keySet: config.KeySet, subjectClaim: cmp.Or(config.SubjectClaim, "sub"), audience: config.Audience, issuer: config.Issuer}
	for _, secret := range config.Secrets {
		if len(secret) < minSecretSize {
			return nil, fmt.Errorf("a secret has %d bytes, and needs at least %d; openssl rand -hex 32 makes one", len(secret), minSecretSize)
		}
		c.keys.Keys = append(c.keys.Keys, []byte(secret))
	}
	blocks, err := pemfile.Parse(string(config.PublicKeys))
	if err != nil {
		return nil, err
	}
	for _, block := range blocks {
		key, err := parsePublicKey(block.Block)
		if err != nil {
			return nil, fmt.Errorf("the PEM block at line %d: %w", block.Line, err)
		}
		c.keys.Keys = append(c.keys.Keys, key)
	}
	if config.PublicKeys != nil && len(c.keys.Keys) == len(config.Secrets) {
		return nil, errors.New("the file has no public key in PEM, which starts with -----BEGIN PUBLIC KEY-----")
	}
	if n := len(c.keys.Keys); n == 0 && c.keySet == nil || n > maxKeys {
		return nil, fmt.Errorf("there are %d secrets and keys; expected from 1 to %d", n, maxKeys)
	}
	return c, nil
}

func parsePublicKey(block *pem.Block) (key any, err error) {
	switch block.Type {
	case "PUBLIC KEY":
		key, err = x509.ParsePKIXPublicKey(block.Bytes)
	case "RSA PUBLIC KEY":
		key, err = x509.ParsePKCS1PublicKey(block.Bytes)
	case "CERTIFICATE":
		var certificate *x509.Certificate
		certificate, err = x509.ParseCertificate(block.Bytes)
		if err == nil {
			key = certificate.PublicKey
		}
	}
	switch key.(type) {
	case *rsa.PublicKey, *ecdsa.PublicKey, ed25519.PublicKey:
		return key, err
	}
	return nil, errors.Join(fmt.Errorf("this %.40q is not a valid RSA, ECDSA or Ed25519 public key", block.Type), err)
}

// Check verifies token at now, and returns its subject and expiry. It accepts an expired token,
// which may still restore its holder's sessions, so the caller must check the expiry. Its errors
// are sent to the player.
func (c *Checker) Check(now time.Time, token string) (access.Grant, error) {
	rawClaims, err := c.verifySignature(token)
	if err != nil {
		return access.Grant{}, err
	}
	claims, err := readClaims(rawClaims, c.subjectClaim)
	switch {
	case err != nil:
		return access.Grant{}, err
	case claims.ExpiresAt == nil:
		return access.Grant{}, errors.New("the token has no expiry (exp)")
	case claims.NotBefore != nil && now.Add(clockSkew).Before(claims.NotBefore.Time):
		return access.Grant{}, errors.New("the token is not valid yet (nbf)")
	case (len(claims.Audience) > 0 || c.audience != "") && !slices.Contains(claims.Audience, c.audience):
		return access.Grant{}, errors.New("the token's audience (aud) is not the server's")
	case c.issuer != "" && claims.Issuer != c.issuer:
		return access.Grant{}, errors.New("the token's issuer (iss) is not the one that the server trusts")
	}
	return access.NewGrant(claims.Subject, claims.ExpiresAt.Time)
}

// verifySignature returns the claims of token if one of the keys verifies it. Its error is
// an [*access.KeyPendingError] if a refresh of the key set may supply the token's key.
func (c *Checker) verifySignature(token string) (jwt.MapClaims, error) {
	// Each algorithm accepts only its own key type, so a public key is never used as an HMAC
	// secret.
	var isAsymmetric bool
	parsed, err := jwt.Parse(token, func(unverified *jwt.Token) (any, error) {
		_, isHMAC := unverified.Method.(*jwt.SigningMethodHMAC)
		isAsymmetric = !isHMAC && unverified.Method != jwt.SigningMethodNone
		return jwt.VerificationKeySet{Keys: slices.Concat(c.keySet.findKeys(unverified.Header), c.keys.Keys)}, nil
	}, jwt.WithoutClaimsValidation())
	switch {
	case err == nil:
		return parsed.Claims.(jwt.MapClaims), nil
	case errors.Is(err, jwt.ErrTokenMalformed):
		return nil, errors.New("the token is not a JWT")
	case c.keySet != nil && isAsymmetric:
		// This includes a known key ID, since an issuer may replace a key without changing its ID.
		return nil, &access.KeyPendingError{Refresh: c.keySet.scheduleRefresh()}
	}
	return nil, errors.New("the token is not signed with a key that the server knows")
}

// readClaims converts raw, with the claim subjectClaim as the subject. Its error names a claim of the wrong type, such as a numeric subject.
func readClaims(raw jwt.MapClaims, subjectClaim string) (c jwt.RegisteredClaims, err error) {
	maps.DeleteFunc(raw, func(_ string, value any) bool { return value == nil })
	newTypeError := func(name, expected string) error { return fmt.Errorf("in the token, %q is not %s", name, expected) }
	subject, isString := raw[subjectClaim].(string)
	if !isString {
		return c, fmt.Errorf("in the token, the subject claim %q is missing or is not a string", subjectClaim)
	}
	c.Subject = subject
	c.Issuer, err = raw.GetIssuer()
	if err != nil {
		return c, newTypeError("iss", "a string")
	}
	// GetAudience returns an empty list, and no error, for an audience of another type.
	_, isList := raw["aud"].([]any)
	c.Audience, err = raw.GetAudience()
	if err != nil || raw["aud"] != nil && !isList && len(c.Audience) == 0 {
		return c, newTypeError("aud", "a string or a list of them")
	}
	c.ExpiresAt, err = raw.GetExpirationTime()
	if err != nil {
		return c, newTypeError("exp", "a number of seconds")
	}
	c.NotBefore, err = raw.GetNotBefore()
	if err != nil {
		return c, newTypeError("nbf", "a number of seconds")
	}
	return c, nil
}
