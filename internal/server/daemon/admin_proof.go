package daemon

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net"
	"net/http"
)

// Any local user can listen on the admin port while the daemon does not. A client therefore sends
// a nonce in a request for /healthz, and sends the token, on the same connection, only if the
// response has the proof for that nonce.
const (
	nonceHeader = "Punchthrough-Nonce"
	proofHeader = "Punchthrough-Proof"
)

// computeMAC returns the HMAC-SHA-256 of message under token, truncated to 128 bits, in hexadecimal.
func computeMAC(token, message string) string {
	mac := hmac.New(sha256.New, []byte(token))
	mac.Write([]byte(message))
	return hex.EncodeToString(mac.Sum(nil)[:16])
}

// computeProof returns the proof that the server at serverAddr has token. It covers serverAddr so
// that a program on another port cannot obtain it by forwarding nonce to the daemon.
func computeProof(token string, serverAddr net.Addr, nonce string) string {
	return computeMAC(token, fmt.Sprintf("punchthrough admin proof %v %s", serverAddr, nonce))
}

// addProof sets the proof header of w, if r has a nonce and the daemon has a token.
func (t *adminToken) addProof(w http.ResponseWriter, r *http.Request) {
	token, _ := t.currentToken()
	if nonce := r.Header.Get(nonceHeader); nonce != "" && token != "" {
		w.Header().Set(proofHeader, computeProof(token, r.Context().Value(http.LocalAddrContextKey).(net.Addr), nonce))
	}
}

// verifyProof returns an error unless the server at the other end of conn proves that it has token.
func verifyProof(ctx context.Context, conn adminConn, token string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodHead, "http://"+conn.serverAddr.String()+"/healthz", nil)
	if err != nil {
		return err
	}
	nonce := rand.Text()
	request.Header.Set(nonceHeader, nonce)
	response, err := conn.RoundTrip(request)
	if err != nil {
		return explainConnectionError(err)
	}
	response.Body.Close()
	if !secretsEqual(response.Header.Get(proofHeader), computeProof(token, conn.serverAddr, nonce)) {
		return fmt.Errorf("the server at %v did not prove that it has the admin token, so the token was not sent; "+
			"check that --admin is the address on which the daemon listens, and that --state-dir is its state directory", conn.serverAddr)
	}
	return nil
}
