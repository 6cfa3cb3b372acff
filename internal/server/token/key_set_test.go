package token

import (
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/punchthrough-net/punchthrough/internal/server/access"
)

var encodeBase64 = base64.RawURLEncoding.EncodeToString

// deriveKey returns the Ed25519 key that the tests use for keyID.
func deriveKey(keyID string) ed25519.PrivateKey {
	return ed25519.NewKeyFromSeed(fmt.Appendf(nil, "%32s", keyID))
}

// formatJWK returns the public JWK of key, with the JSON members in fields.
func formatJWK(key crypto.Signer, fields string) string {
	switch public := key.Public().(type) {
	case *rsa.PublicKey:
		return fmt.Sprintf(`{"kty":"RSA","n":%q,"e":"AQAB",%s}`, encodeBase64(public.N.Bytes()), fields)
	case *ecdsa.PublicKey:
		point := must(public.Bytes())
		return fmt.Sprintf(`{"kty":"EC","crv":"P-256","x":%q,"y":%q,%s}`, encodeBase64(point[1:33]), encodeBase64(point[33:]), fields)
	default:
		return fmt.Sprintf(`{"kty":"OKP","crv":"Ed25519","x":%q,%s}`, encodeBase64(public.(ed25519.PublicKey)), fields)
	}
}

func formatJWKS(keyIDs ...string) string {
	var entries []string
	for _, keyID := range keyIDs {
		entries = append(entries, formatJWK(deriveKey(keyID), fmt.Sprintf(`"kid":%q`, keyID)))
	}
	return `{"keys":[` + strings.Join(entries, ",") + `]}`
}

func signWithHeader(method jwt.SigningMethod, key any, keyID string) string {
	token := jwt.NewWithClaims(method, jwt.MapClaims{"sub": "1042", "exp": now.Unix() + 60})
	token.Header["kid"] = keyID
	return must(token.SignedString(key))
}

// checkKeyID verifies against keySet a token that is signed with the key of keyID.
func checkKeyID(keySet *KeySet, keyID string) error {
	_, err := must(NewChecker(Config{KeySet: keySet})).Check(time.Now(), signWithHeader(jwt.SigningMethodEdDSA, deriveKey(keyID), keyID))
	return err
}

// A testIssuer serves a JWKS on loopback. An empty document gives status 503.
type testIssuer struct {
	*httptest.Server
	document     atomic.Value
	requestCount atomic.Int32
	// stall delays responses while it is locked.
	stall sync.RWMutex
}

func startIssuer(t *testing.T, document string) *testIssuer {
	issuer := &testIssuer{}
	issuer.document.Store(document)
	issuer.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		issuer.requestCount.Add(1)
		issuer.stall.RLock()
		defer issuer.stall.RUnlock()
		document := issuer.document.Load().(string)
		if document == "" {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		_, _ = io.WriteString(w, document)
	}))
	t.Cleanup(issuer.Close)
	return issuer
}

func runKeySet(t *testing.T, keySet *KeySet) *KeySet {
	var running sync.WaitGroup
	running.Go(func() { keySet.Run(t.Context()) })
	t.Cleanup(running.Wait)
	return keySet
}

func newCachePath(t *testing.T) string { return filepath.Join(t.TempDir(), "state", "jwks.cache") }

func waitUntil(t *testing.T, description string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !condition(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("timed out waiting until ", description)
		}
	}
}

func TestKeySetFollowsKeyRotation(t *testing.T) {
	issuer := startIssuer(t, formatJWKS("old"))
	keySet := runKeySet(t, must(OpenKeySet(t.Context(), " "+issuer.URL+"\r\n", newCachePath(t))))
	if err := checkKeyID(keySet, "old"); err != nil {
		t.Fatal(err)
	}
	issuer.document.Store(formatJWKS("new"))
	waitUntil(t, "the new key is accepted", func() bool { return checkKeyID(keySet, "new") == nil })
	if checkKeyID(keySet, "old") == nil {
		t.Error("a withdrawn key is accepted")
	}
}

func TestUnknownKeyIDsNeitherWaitForNorFloodStalledIssuer(t *testing.T) {
	issuer := startIssuer(t, formatJWKS("known"))
	keySet := runKeySet(t, must(OpenKeySet(t.Context(), issuer.URL, newCachePath(t))))
	issuer.stall.Lock()
	defer issuer.stall.Unlock()
	startedAt := time.Now()
	for i := range 200 {
		err := checkKeyID(keySet, fmt.Sprint(i))
		if _, isPending := errors.AsType[*access.KeyPendingError](err); !isPending {
			t.Fatalf("an unknown key ID gave %v", err)
		}
		waitUntil(t, "the issuer has a refresh request", func() bool { return issuer.requestCount.Load() > 1 })
	}
	if err := checkKeyID(keySet, "known"); err != nil {
		t.Error(err)
	}
	elapsed := time.Since(startedAt)
	if count := issuer.requestCount.Load(); elapsed >= fetchTimeout || count != 2 {
		t.Errorf("the checks took %v and the issuer got %d requests; expected less than one download's timeout, and 2", elapsed, count)
	}
}

func TestKeySetRefreshSchedule(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var loadCount atomic.Int32
		var isDown atomic.Bool
		keySet := runKeySet(t, newKeySet(func(context.Context) (string, error) {
			loadCount.Add(1)
			if isDown.Load() {
				return "", io.EOF
			}
			return formatJWKS("known"), nil
		}))
		expectLoads := func(condition string, expected int32) {
			t.Helper()
			synctest.Wait()
			if actual := loadCount.Swap(0); actual != expected {
				t.Errorf("%s: %d loads, expected %d", condition, actual, expected)
			}
		}
		time.Sleep(time.Hour)
		expectLoads("an idle hour", 12)
		for i := range 240 {
			_ = checkKeyID(keySet, fmt.Sprint(i))
			time.Sleep(250 * time.Millisecond)
		}
		expectLoads("a minute of unknown key IDs", 31)
		isDown.Store(true)
		keySet.RequestRefresh()
		time.Sleep(time.Minute)
		expectLoads("a minute of failures", 7)
		isDown.Store(false)
		time.Sleep(time.Minute)
		expectLoads("a minute after recovery", 1)
	})
}

func TestKeySetKeepsKeysAfterInvalidResponse(t *testing.T) {
	var manyKeyIDs []string
	for i := range maxJWKSKeys + 1 {
		manyKeyIDs = append(manyKeyIDs, fmt.Sprint(i))
	}
	issuer, cachePath := startIssuer(t, formatJWKS("known")), newCachePath(t)
	keySet := must(OpenKeySet(t.Context(), issuer.URL, cachePath))
	for expected, document := range map[string]string{
		"status is 503":      "",
		"not a JWKS":         "<html>",
		"0 signature keys":   formatJWKS(),
		"101 signature keys": formatJWKS(manyKeyIDs...),
		"over 262144 bytes":  formatJWKS("other") + strings.Repeat(" ", maxJWKSSize),
	} {
		issuer.document.Store(document)
		_ = keySet.refreshKeys(t.Context())
		if _, err := keySet.Status(); !strings.Contains(fmt.Sprint(err), expected) || checkKeyID(keySet, "known") != nil {
			t.Errorf("the status is %v, expected %q; the known key gives %v", err, expected, checkKeyID(keySet, "known"))
		}
	}
	issuer.Close()
	if err := checkKeyID(must(OpenKeySet(t.Context(), issuer.URL, cachePath)), "known"); err != nil {
		t.Errorf("after a restart with the issuer down: %v", err)
	}
	if checkKeyID(must(OpenKeySet(t.Context(), issuer.URL+"/other?hunter2", cachePath)), "known") == nil {
		t.Error("the cached keys of another URL are accepted")
	}
}

func TestKeySetRecoversFromIssuerThatIsDownAtStart(t *testing.T) {
	issuer := startIssuer(t, "")
	keySet := runKeySet(t, must(OpenKeySet(t.Context(), issuer.URL, newCachePath(t))))
	if keyCount, err := keySet.Status(); keyCount != 0 || err == nil {
		t.Errorf("the status is %d, %v", keyCount, err)
	}
	issuer.document.Store(formatJWKS("known"))
	waitUntil(t, "the key is accepted", func() bool { return checkKeyID(keySet, "known") == nil })
}

func TestKeySetFileSelectsKeysByIDAlgorithmAndUse(t *testing.T) {
	rsaKey, weakKey := must(rsa.GenerateKey(rand.Reader, 2048)), must(rsa.GenerateKey(rand.Reader, 1024))
	ecdsaKey := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	path := filepath.Join(t.TempDir(), "jwks.json")
	document := "\ufeff{\"keys\":[\r\n" + strings.Join([]string{
		formatJWK(rsaKey, `"kid":"rsa","alg":"RS256","use":"sig"`), formatJWK(ecdsaKey, `"kid":"ecdsa","key_ops":["verify"]`),
		formatJWK(rsaKey, `"kid":"encryption","use":"enc"`), formatJWK(weakKey, `"kid":"weak"`),
		fmt.Sprintf(`{"kty":"oct","kid":"hmac","k":%q}`, encodeBase64([]byte(secret))), `{"kty":"future"}`,
	}, ",\r\n") + "]}"
	if _, err := OpenKeySet(t.Context(), path, ""); err == nil {
		t.Error("a missing file is accepted")
	}
	if err := os.WriteFile(path, []byte(document), 0o600); err != nil {
		t.Fatal(err)
	}
	checker := must(NewChecker(Config{KeySet: must(OpenKeySet(t.Context(), path, ""))}))
	for _, c := range []struct {
		method  jwt.SigningMethod
		key     any
		keyID   string
		isValid bool
	}{
		{jwt.SigningMethodRS256, rsaKey, "rsa", true},
		{jwt.SigningMethodES256, ecdsaKey, "ecdsa", true},
		{jwt.SigningMethodES256, ecdsaKey, "", true},
		{jwt.SigningMethodPS256, rsaKey, "rsa", false},
		{jwt.SigningMethodRS256, rsaKey, "ecdsa", false},
		{jwt.SigningMethodRS256, rsaKey, "encryption", false},
		{jwt.SigningMethodRS256, weakKey, "weak", false},
		{jwt.SigningMethodHS256, []byte(secret), "hmac", false},
		{jwt.SigningMethodNone, jwt.UnsafeAllowNoneSignatureType, "ecdsa", false},
	} {
		if _, err := checker.Check(now, signWithHeader(c.method, c.key, c.keyID)); (err == nil) != c.isValid {
			t.Errorf("%s with key ID %q: %v", c.method.Alg(), c.keyID, err)
		}
	}
}

func TestCheckJWKSURLRequiresHTTPSOrLoopback(t *testing.T) {
	for location, isValid := range map[string]bool{
		"HTTPS://id.test/keys": true, "http://localhost:1": true, "http://[::1]:1": true,
		"http://id.test": false, "http://127.0.0.1.test": false, "ftp://127.0.0.1": false, "https:///keys": false,
	} {
		if err := checkJWKSURL(must(http.NewRequest(http.MethodGet, location, nil)).URL); (err == nil) != isValid {
			t.Errorf("%s: %v", location, err)
		}
	}
}

func TestFetchJWKSLimitsRedirectsAndOmitsURLFromErrors(t *testing.T) {
	for target, expected := range map[string]string{"/?hunter2": "more than 3 redirects", "ftp://127.0.0.1/hunter2": "must start with https"} {
		issuer := httptest.NewServer(http.RedirectHandler(target, http.StatusFound))
		_, err := fetchJWKS(t.Context(), issuer.URL+"/?hunter2")
		if text := fmt.Sprint(err); !strings.Contains(text, expected) || strings.Contains(text, "hunter2") {
			t.Errorf("got %v, expected %q", err, expected)
		}
		issuer.Close()
	}
}

func TestSubjectClaimSelectsSubject(t *testing.T) {
	checker := must(NewChecker(Config{Secrets: []string{secret}, SubjectClaim: "uid"}))
	grant, err := checker.Check(now, signToken(jwt.SigningMethodHS256, []byte(secret), jwt.MapClaims{"uid": "user-7", "sub": 5}))
	if err != nil || grant.Subject != "user-7" {
		t.Errorf("got %+v, %v", grant, err)
	}
	_, err = checker.Check(now, signToken(jwt.SigningMethodHS256, []byte(secret), nil))
	if !strings.Contains(fmt.Sprint(err), `"uid"`) {
		t.Errorf("a token with only sub gave %v", err)
	}
}

func TestPendingKeyWaitsForRefreshThatStartsAfterToken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var document atomic.Value
		var latency atomic.Int64
		document.Store(formatJWKS("old"))
		latency.Store(int64(time.Second))
		keySet := runKeySet(t, newKeySet(func(ctx context.Context) (string, error) {
			response := document.Load().(string)
			select {
			case <-time.After(time.Duration(latency.Load())):
			case <-ctx.Done():
			}
			return response, nil
		}))
		waitForRefresh := func(keyID string) time.Duration {
			startedAt := time.Now()
			pending, _ := errors.AsType[*access.KeyPendingError](checkKeyID(keySet, keyID))
			<-pending.Refresh.Done()
			return time.Since(startedAt)
		}
		_ = checkKeyID(keySet, "unknown")
		synctest.Wait()
		document.Store(formatJWKS("new"))
		if elapsed := waitForRefresh("new"); elapsed != minRefreshInterval+time.Second || checkKeyID(keySet, "new") != nil {
			t.Errorf("after %v, the new key gave %v", elapsed, checkKeyID(keySet, "new"))
		}
		latency.Store(int64(time.Hour))
		if elapsed := waitForRefresh("unknown"); elapsed != refreshWaitTimeout {
			t.Errorf("waited %v for a stalled issuer; expected %v", elapsed, refreshWaitTimeout)
		}
	})
}

func TestHMACTokenNeverWaitsForKeySet(t *testing.T) {
	checker := must(NewChecker(Config{KeySet: newKeySet(nil), Secrets: []string{strings.Repeat("a", minSecretSize)}}))
	_, err := checker.Check(time.Now(), must(jwt.New(jwt.SigningMethodHS256).SignedString([]byte("another secret"))))
	if _, isPending := errors.AsType[*access.KeyPendingError](err); err == nil || isPending {
		t.Errorf("a token with another secret gave %v", err)
	}
}

func TestURLWithoutSchemeGivesErrorThatNamesScheme(t *testing.T) {
	_, err := OpenKeySet(t.Context(), "id.example.com/jwks.json", newCachePath(t))
	if !strings.Contains(fmt.Sprint(err), "must start with https://") {
		t.Errorf("the error is %v", err)
	}
}
