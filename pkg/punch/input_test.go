package punch_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/punchthrough-net/punchthrough/pkg/punch"
)

func TestErrorsNameTheInvalidArgument(t *testing.T) {
	runWithServer(t, 1, func(t *testing.T, w world) {
		ctx, endpoint := t.Context(), w.openEndpoint(w.Home(), punch.Config{Game: "Pong"})
		properties := map[string]string{"map": "dust"}
		says := func(words string) func(any, error) {
			return func(_ any, err error) {
				t.Helper()
				if err == nil || !strings.Contains(err.Error(), words) {
					t.Errorf("got %v, expected an error that says %q", err, words)
				}
			}
		}
		says("JoinTimeout is 10ns")(punch.Open(w.URL, punch.Config{Network: w.Home(), JoinTimeout: 10}))
		says("PeerTimeout is 30ns")(punch.Open(w.URL, punch.Config{Network: w.Home(), PeerTimeout: 30}))
		says("only in the same game")(endpoint.Dial(ctx, w.startListener(w.Home(), punch.Config{Game: "pong"}).Code()))
		says("saved identity")(endpoint.HostWith(ctx, punch.HostOptions{StableCode: true}))
		says("give a name")(endpoint.HostWith(ctx, punch.HostOptions{Name: "\n", Properties: properties}))
		says("give a name")(endpoint.Listen(ctx, punch.ListenOptions{Name: "\n", Properties: properties}))

		endpoint.Close()
		if err := endpoint.SetToken("late"); !errors.Is(err, punch.ErrClosed) {
			t.Errorf("SetToken after Close: %v", err)
		}
	})
}

func TestWhitespaceAroundInputIsIgnored(t *testing.T) {
	runWithServer(t, 1, func(t *testing.T, w world) {
		host, joiner := w.openEndpoint(w.Home(), punch.Config{}), w.openEndpoint(w.Home(), punch.Config{})
		for set, given := range map[string]string{"open sesame": " open sesame\r\n", "sesame\n": "sesame", "\n": ""} {
			code := must(host.HostWith(t.Context(), punch.HostOptions{Password: set})).Code()
			if _, err := joiner.DialWithPassword(t.Context(), code, given); err != nil {
				t.Errorf("the password %q, given as %q: %v", set, given, err)
			}
		}
		var key punch.Key
		if err := key.UnmarshalText([]byte(" " + strings.ToUpper(host.Key().String()) + "\r\n")); err != nil || key != host.Key() {
			t.Errorf("read the key %v as %v: %v", host.Key(), key, err)
		}
	})
}
