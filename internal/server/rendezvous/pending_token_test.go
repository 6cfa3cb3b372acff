package rendezvous_test

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/server/access"
	"github.com/punchthrough-net/punchthrough/internal/testing/testnet"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
)

// The refresh of the keys never ends, so a request that waited for it would time out.
func TestPendingTokenIsNeitherAwaitedNorVerifiedAgainWhileEarlierTokenIsValid(t *testing.T) {
	testnet.Run(t, 1, func(w *testnet.World) {
		var pendingCount atomic.Int32
		var isPublished atomic.Bool
		w.Config.Tokens = func(now time.Time, token string) (access.Grant, error) {
			if token == "rotated" && !isPublished.Load() {
				pendingCount.Add(1)
				return access.Grant{}, &access.KeyPendingError{Refresh: w.T.Context()}
			}
			return access.NewGrant("alice", now.Add(time.Minute))
		}
		w.StartServer()
		endpoint := openEndpoint(w, punch.Config{Token: "first"})
		must(endpoint.Host(w.T.Context()))
		must(0, endpoint.SetToken("rotated"))
		for range 3 {
			must(endpoint.Host(w.T.Context())).Close()
		}
		if count := pendingCount.Load(); count != 1 {
			w.T.Errorf("the pending token was verified %d times; expected 1", count)
		}
		isPublished.Store(true)
		time.Sleep(2 * time.Minute)
		if _, err := endpoint.Host(w.T.Context()); err != nil {
			w.T.Errorf("after the first token expired, Host returned %v", err)
		}
	})
}
