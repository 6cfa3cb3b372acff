package rendezvous

import (
	"fmt"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/server/daemon"
	"github.com/punchthrough-net/punchthrough/internal/server/serverkey"
)

// Keys returns the server's current keys.
func (s *Server) Keys() *serverkey.Keys { return s.keys.Load() }

// SetKeys installs keys, which must have the server's root and must not have expired. No client is
// disconnected.
func (s *Server) SetKeys(keys *serverkey.Keys) error {
	if keys.Root() != s.url.Root {
		return fmt.Errorf("the key is for the URL with %s, and this server's has %s", wire.FormatKey(keys.Root()), wire.FormatKey(s.url.Root))
	}
	if err := checkExpiry(keys); err != nil {
		return err
	}
	s.relay.SetSecrets(keys.RelaySecret(), "")
	s.signaling.SetKeys(keys)
	s.keys.Store(keys)
	return nil
}

func checkExpiry(keys *serverkey.Keys) error {
	if expires := keys.Expires(); !expires.IsZero() && !time.Now().Before(expires) {
		return fmt.Errorf("the working key expired at %s, so players would refuse it; make another with rendezvousd issue", expires.Format(time.RFC3339))
	}
	return nil
}

func (s *Server) registerKeyExpiry(registerer prometheus.Registerer) {
	daemon.RegisterExpiry(registerer, "rendezvous_key_expiry_timestamp_seconds", "the working key", func() time.Time { return s.Keys().Expires() })
}
