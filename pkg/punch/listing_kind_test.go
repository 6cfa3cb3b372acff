package punch_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

func TestListingHasItsKindAndTheWrongCallNamesTheRightOne(t *testing.T) {
	runWithServer(t, 1, func(t *testing.T, w world) {
		newOptions := func() session.Options {
			return session.Options{Name: "session", Public: true, Endpoint: punch.Config{Network: w.Home()}}
		}
		listener := w.hostListed(punch.Config{}, punch.HostOptions{Name: "listener"})
		host := must(session.Host(t.Context(), w.URL, newOptions()))
		defer host.Close()
		isListener := map[string]bool{}
		for _, listing := range w.listSessions() {
			isListener[listing.Name] = listing.IsListener
		}
		if len(isListener) != 2 || !isListener["listener"] || isListener["session"] {
			t.Errorf("IsListener by name is %v", isListener)
		}

		_, joinErr := session.Join(t.Context(), w.URL, listener.Code(), newOptions())
		for expected, err := range map[string]error{
			"punch.Endpoint.Dial":          joinErr,
			"session.Join":                 w.dialCode(punch.Config{}, host.Code()),
			"check the code with the host": w.dialCode(punch.Config{Game: "another"}, host.Code()),
		} {
			if !errors.Is(err, punch.ErrUnknownCode) || !strings.Contains(err.Error(), expected) {
				t.Errorf("got %v; expected ErrUnknownCode with %q", err, expected)
			}
		}
	})
}
