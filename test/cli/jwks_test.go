//go:build unix

package cli

import (
	"crypto/ed25519"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/punchthrough-net/punchthrough/pkg/punch"
)

func deriveIssuerKey(keyID string) ed25519.PrivateKey {
	return ed25519.NewKeyFromSeed(fmt.Appendf(nil, "%32s", keyID))
}

// openWithIssuedToken opens an endpoint on server with a token for subject that the key of keyID signed.
func openWithIssuedToken(server *process, keyID, subject string) *punch.Endpoint {
	token := jwt.NewWithClaims(jwt.SigningMethodEdDSA, jwt.MapClaims{"uid": subject, "exp": time.Now().Add(time.Hour).Unix()})
	token.Header["kid"] = keyID
	endpoint := must(punch.Open(server.serverURL(), punch.Config{Token: must(token.SignedString(deriveIssuerKey(keyID)))}))
	server.t.Cleanup(func() { endpoint.Close() })
	return endpoint
}

// hostAfterRefresh hosts on endpoint, and retries while the server refuses its token.
func hostAfterRefresh(t *testing.T, endpoint *punch.Endpoint) *punch.Listener {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(250 * time.Millisecond) {
		listener, err := endpoint.Host(t.Context())
		if err == nil {
			return listener
		}
		if !errors.Is(err, punch.ErrToken) || time.Now().After(deadline) {
			t.Fatal(err)
		}
	}
}

func TestJWKSIssuerOutageAndKeyRotation(t *testing.T) {
	t.Parallel()
	var publishedKeyID atomic.Value
	issuer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		keyID, isUp := publishedKeyID.Load().(string)
		if !isUp {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		publicKey := base64.RawURLEncoding.EncodeToString(deriveIssuerKey(keyID).Public().(ed25519.PublicKey))
		fmt.Fprintf(w, `{"keys":[{"kty":"OKP","crv":"Ed25519","kid":%q,"x":%q}]}`, keyID, publicKey)
	}))
	defer issuer.Close()
	flags := []string{"--state-dir", t.TempDir(), "--jwt-jwks", issuer.URL, "--jwt-subject-claim", "uid"}

	t.Log("the issuer is down at start, and the refused endpoint is admitted after it recovers")
	server := serverCommand(t, flags...).startProcess()
	server.waitForStderr("refresh of --jwt-jwks failed, and 0 of its keys are in use")
	host := openWithIssuedToken(server, "first", "alice")
	if _, err := host.Host(t.Context()); !errors.Is(err, punch.ErrToken) {
		t.Fatalf("without keys, Host returned %v", err)
	}
	publishedKeyID.Store("first")
	must(0, server.Process.Signal(syscall.SIGHUP))
	listener := hostAfterRefresh(t, host)
	if subject := must(openWithIssuedToken(server, "first", "bob").Dial(t.Context(), listener.Code())).Subject(); subject != "alice" {
		t.Errorf("the host's subject is %q, expected alice", subject)
	}
	server.stopWithSignal(syscall.SIGTERM)

	t.Log("the issuer rotates its key")
	server = serverCommand(t, flags...).startProcess()
	must(openWithIssuedToken(server, "first", "alice").Host(t.Context()))
	publishedKeyID.Store("interim")
	must(openWithIssuedToken(server, "interim", "alice").Host(t.Context()))
	if _, err := openWithIssuedToken(server, "first", "bob").Host(t.Context()); !errors.Is(err, punch.ErrToken) {
		t.Errorf("with a withdrawn key, Host returned %v", err)
	}

	t.Log("the issuer rotates its key directly after a refresh")
	publishedKeyID.Store("second")
	must(openWithIssuedToken(server, "second", "alice").Host(t.Context()))
	server.stopWithSignal(syscall.SIGTERM)

	t.Log("the server restarts while the issuer is down")
	issuer.Close()
	must(openWithIssuedToken(serverCommand(t, flags...).startProcess(), "second", "alice").Host(t.Context()))
}
