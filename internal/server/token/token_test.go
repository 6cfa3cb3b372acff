package token

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"
)

var (
	now    = time.Unix(1_800_000_000, 0)
	secret = strings.Repeat("s", minSecretSize)
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func signToken(method jwt.SigningMethod, key any, changes jwt.MapClaims) string {
	claims := jwt.MapClaims{"sub": "1042", "exp": now.Unix() + 60}
	maps.Copy(claims, changes)
	return must(jwt.NewWithClaims(method, claims).SignedString(key))
}

func encodePublicKey(key crypto.Signer) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: must(x509.MarshalPKIXPublicKey(key.Public()))})
}

func TestCheckAcceptsEachKeyTypeAndRejectsForgeries(t *testing.T) {
	keys := map[jwt.SigningMethod]crypto.Signer{
		jwt.SigningMethodRS256: must(rsa.GenerateKey(rand.Reader, 2048)),
		jwt.SigningMethodES256: must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)),
		jwt.SigningMethodEdDSA: ed25519.NewKeyFromSeed(make([]byte, 32)),
	}
	var file []byte
	for _, key := range keys {
		file = append(file, strings.ReplaceAll(string(encodePublicKey(key)), "\n", "\r\n")...)
	}
	checker := must(NewChecker(Config{PublicKeys: file}))
	for method, key := range keys {
		if grant, err := checker.Check(now, signToken(method, key, nil)); err != nil || grant.Subject != "1042" || grant.Expires.Sub(now) != time.Minute {
			t.Errorf("%s: %+v, %v", method.Alg(), grant, err)
		}
	}
	public := keys[jwt.SigningMethodEdDSA].Public().(ed25519.PublicKey)
	for name, forged := range map[string]string{
		"unsigned":                 signToken(jwt.SigningMethodNone, jwt.UnsafeAllowNoneSignatureType, nil),
		"the file as a secret":     signToken(jwt.SigningMethodHS256, file, nil),
		"a public key as a secret": signToken(jwt.SigningMethodHS256, []byte(public), nil),
	} {
		if _, err := checker.Check(now, forged); err == nil {
			t.Errorf("%s passed", name)
		}
	}
}

func TestClaims(t *testing.T) {
	for name, c := range map[string]struct {
		config   Config
		claims   jwt.MapClaims
		expected string
	}{
		"plain":                 {},
		"expired":               {claims: jwt.MapClaims{"exp": 1}},
		"a clock a little fast": {claims: jwt.MapClaims{"nbf": now.Unix() + 30}},
		"ours":                  {Config{Audience: "game", Issuer: "us"}, jwt.MapClaims{"aud": []string{"shop", "game"}, "iss": "us"}, ""},
		"everlasting":           {claims: jwt.MapClaims{"exp": nil}, expected: "(exp)"},
		"early":                 {claims: jwt.MapClaims{"nbf": now.Unix() + 600}, expected: "(nbf)"},
		"nobody's":              {claims: jwt.MapClaims{"sub": ""}, expected: "subject"},
		"a number for a name":   {claims: jwt.MapClaims{"sub": 1042}, expected: `"sub"`},
		"a date for an expiry":  {claims: jwt.MapClaims{"exp": "2030-01-01"}, expected: `"exp"`},
		"a date for a start":    {claims: jwt.MapClaims{"nbf": "2000-01-01"}, expected: `"nbf"`},
		"a numbered issuer":     {claims: jwt.MapClaims{"iss": 7}, expected: `"iss"`},
		"a numbered audience":   {claims: jwt.MapClaims{"aud": 7}, expected: `"aud"`},
		"a numbered token":      {claims: jwt.MapClaims{"jti": 7}},
		"a long subject":        {claims: jwt.MapClaims{"sub": strings.Repeat("x", 65)}, expected: "subject"},
		"another customer's":    {claims: jwt.MapClaims{"aud": "shop"}, expected: "(aud)"},
		"without an audience":   {config: Config{Audience: "game"}, expected: "(aud)"},
		"another issuer's":      {config: Config{Issuer: "us"}, expected: "(iss)"},
	} {
		c.config.Secrets = []string{strings.ToUpper(secret), secret}
		_, err := must(NewChecker(c.config)).Check(now, signToken(jwt.SigningMethodHS256, []byte(secret), c.claims))
		if (err == nil) != (c.expected == "") || err != nil && !strings.Contains(err.Error(), c.expected) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestNewCheckerErrorsNameInvalidKeys(t *testing.T) {
	for expected, config := range map[string]Config{
		"at least 32":   {Secrets: []string{"hunter2"}},
		"no public key": {Secrets: []string{secret}, PublicKeys: []byte("{}")},
		"PRIVATE KEY":   {PublicKeys: pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY"})},
		"from 1 to":     {},
	} {
		if _, err := NewChecker(config); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("got %v, expected %q", err, expected)
		}
	}
}
