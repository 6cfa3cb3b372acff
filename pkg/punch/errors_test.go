package punch_test

import (
	"context"
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/pkg/natsim"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
)

func errorOf[T any](_ T, err error) error { return err }

func TestEveryArgumentErrorMatchesAnExportedError(t *testing.T) {
	corruptFile := filepath.Join(t.TempDir(), "identity")
	if err := os.WriteFile(corruptFile, []byte("not a key"), 0o600); err != nil {
		t.Fatal(err)
	}
	runWithServer(t, 1, func(t *testing.T, w world) {
		ctx, machine := t.Context(), w.Home()
		open := func(config punch.Config) error {
			config.Network = machine
			return errorOf(punch.Open(w.URL, config))
		}
		endpoint, serverless := w.openEndpoint(machine, punch.Config{Port: 7000}), w.openWithoutServer(w.Home(), punch.Config{})
		defer must(machine.ListenTCP(netip.AddrPortFrom(machine.Addr(), 7000))).Close()
		_, conn := w.connectPair(w.startListener(w.Home(), punch.Config{}), endpoint)
		address := must(serverless.Listen(ctx, punch.ListenOptions{})).Address()
		for expected, errs := range map[error][]error{
			punch.ErrInvalid: {
				errorOf(punch.Open("example.test", punch.Config{})),
				open(punch.Config{Game: "\xff"}), open(punch.Config{JoinTimeout: 1}), open(punch.Config{PeerTimeout: 1}), open(punch.Config{Proxy: "gopher://x"}),
				errorOf(endpoint.HostWith(ctx, punch.HostOptions{StableCode: true})),
				errorOf(endpoint.HostWith(ctx, punch.HostOptions{MaxPlayers: -1})),
				errorOf(endpoint.HostWith(ctx, punch.HostOptions{Properties: map[string]string{"map": "dust"}})),
				errorOf(endpoint.Listen(ctx, punch.ListenOptions{MaxPlayers: -1})),
				errorOf(endpoint.Listen(ctx, punch.ListenOptions{MaxPerIP: -2})),
				errorOf(endpoint.Listen(ctx, punch.ListenOptions{PublicHost: "http://play.test"})),
				errorOf(endpoint.Listen(ctx, punch.ListenOptions{Name: strings.Repeat("n", 65)})),
				errorOf(endpoint.Dial(ctx, "punch://play.test/direct")),
				errorOf(serverless.Listen(ctx, punch.ListenOptions{})), errorOf(serverless.Host(ctx)), errorOf(serverless.Dial(ctx, "K7QD-4MZX")),
				errorOf(w.openWithoutServer(w.Home(), punch.Config{RelayOnly: true}).Dial(ctx, address)),
				new(punch.Key).UnmarshalText([]byte("?")), new(punch.Identity).UnmarshalBinary(nil), errorOf(punch.Identity{}.MarshalBinary()),
			},
			punch.ErrPortUnavailable: {open(punch.Config{Port: 7000}), errorOf(endpoint.Listen(ctx, punch.ListenOptions{}))},
			punch.ErrIdentityFile:    {errorOf(punch.LoadIdentity(corruptFile))},
			punch.ErrToken:           {open(punch.Config{Token: "two words"}), endpoint.SetToken("two words")},
			punch.ErrInvalidChannel:  {conn.TrySend(nil, 0xFFFF), conn.Send(ctx, nil, punch.Reliable+256)},
			punch.ErrTooLarge:        {conn.TrySend(make([]byte, punch.MaxUnreliable+1), punch.Unreliable)},
		} {
			for index, err := range errs {
				if !errors.Is(err, expected) {
					t.Errorf("error %d is %v; expected a match for %q", index, err, expected)
				}
			}
		}

		machine.Site().SetConditions(natsim.Conditions{Loss: 1})
		if err := conn.TrySend([]byte("lost"), punch.Reliable); err != nil {
			t.Fatal(err)
		}
		expectError(t, endpoint.Close(), punch.ErrUndelivered)
	})
}

// startUndecidedHost starts a host whose Admit blocks until the test ends.
func (m mode) startUndecidedHost(w world) (host peer, target string) {
	host, _, target = m.startHost(w, punch.Config{Admit: func(punch.Key) error {
		<-w.T.Context().Done()
		return nil
	}})
	return host, target
}

func TestSlowAdmitIsNotReportedAsUnresponsiveHost(t *testing.T) {
	forEachMode(t, func(t *testing.T, w world, m mode) {
		_, target := m.startUndecidedHost(w)
		for _, timeout := range []time.Duration{time.Second, 3 * time.Second, time.Minute} {
			ctx, cancel := context.WithTimeout(t.Context(), timeout)
			_, err := m.openGuest(w).Dial(ctx, target)
			cancel()
			if !errors.Is(err, punch.ErrAdmitTimeout) || errors.Is(err, punch.ErrHostSilent) {
				t.Errorf("with a deadline of %v: got %v; expected ErrAdmitTimeout", timeout, err)
			}
			time.Sleep(cleanupTimeout)
		}
	})
}

func TestHostThatStopsDuringAdmitIsReportedAsUnresponsive(t *testing.T) {
	forEachMode(t, func(t *testing.T, w world, m mode) {
		host, target := m.startUndecidedHost(w)
		time.AfterFunc(time.Second, func() { host.machine.Site().SetConditions(natsim.Conditions{Loss: 1}) })
		// The deadline precedes the end of the host's lease, after which its code is unknown.
		ctx, cancel := context.WithTimeout(t.Context(), 8*time.Second)
		defer cancel()
		_, err := m.openGuest(w).Dial(ctx, target)
		expectError(t, err, punch.ErrHostSilent, "still running")
	})
}
