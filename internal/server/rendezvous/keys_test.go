package rendezvous_test

import (
	"context"
	"crypto/ed25519"
	"encoding/hex"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/keyfile"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/server/daemon"
	"github.com/punchthrough-net/punchthrough/internal/server/rendezvous"
	"github.com/punchthrough-net/punchthrough/internal/server/serverkey"
	"github.com/punchthrough-net/punchthrough/internal/testing/testnet"
	"github.com/punchthrough-net/punchthrough/pkg/natsim"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

const day = 24 * time.Hour

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// issueKeys issues a working key valid for lifetime that renews previous, and round-trips it
// through the file format.
func issueKeys(w *testnet.World, previous *serverkey.Keys, lifetime time.Duration) *serverkey.Keys {
	return must(serverkey.ParseKeys(w.Config.Seed.IssueWorkingKey(previous, time.Now().Add(lifetime)).Format()))
}

func restartWith(w *testnet.World, keys *serverkey.Keys) {
	w.StopServer()
	w.Config.Keys = keys
	w.StartServer()
}

func reloadWith(w *testnet.World, keys *serverkey.Keys) {
	w.T.Helper()
	w.Config.Keys = keys
	if w.Server.SetKeys(keys) != nil {
		w.T.Fatal("the keys were refused")
	}
}

func openEndpoint(w *testnet.World, config punch.Config) *punch.Endpoint {
	if config.Network == nil {
		config.Network = w.Home(natsim.PortRestricted)
	}
	endpoint := must(punch.Open(w.URL, config))
	w.T.Cleanup(func() { endpoint.Close() })
	return endpoint
}

func hostLobby(w *testnet.World, options session.Options) *session.Session {
	options.Endpoint.Network = w.Home()
	s := must(session.Host(w.T.Context(), w.URL, options))
	w.T.Cleanup(func() { s.Close() })
	return s
}

func stableCode(w *testnet.World, identity punch.Identity) string {
	listener := must(openEndpoint(w, punch.Config{Identity: identity}).HostWith(w.T.Context(), punch.HostOptions{StableCode: true}))
	defer listener.Close()
	return listener.Code()
}

// expectRelayedMessage makes guest join listener, and requires a message to pass through the relay.
func expectRelayedMessage(w *testnet.World, guest *punch.Endpoint, listener *punch.Listener) {
	w.T.Helper()
	ctx, cancel := context.WithTimeout(w.T.Context(), time.Minute)
	defer cancel()
	conn, accepted := must(guest.Dial(ctx, listener.Code())), must(listener.Accept(ctx))
	time.Sleep(15 * time.Second)
	before := w.Metric("relay_forwarded_bytes_total")
	if err := conn.Send(ctx, make([]byte, 1000), punch.Reliable); err != nil {
		w.T.Fatal(err)
	}
	must(accepted.Receive(ctx))
	if w.Metric("relay_forwarded_bytes_total") < before+1000 {
		w.T.Fatalf("the path is %v", conn.Path())
	}
}

func produceSignedResult(w *testnet.World, s *session.Session) (signed []byte) {
	ctx, cancel := context.WithTimeout(w.T.Context(), time.Minute)
	defer cancel()
	err := s.Start()
	for err == nil {
		switch event := must(s.Next(ctx)).(type) {
		case session.Started:
			err = s.ReportOutcome("won")
		case session.Decided:
			return event.Result.Signed
		}
	}
	w.T.Fatal(err)
	return nil
}

func TestKeyRenewalPreservesCodesLobbiesAndResults(t *testing.T) {
	for name, rotate := range map[string]func(*testnet.World, *serverkey.Keys){"reload": reloadWith, "restart": restartWith} {
		t.Run(name, func(t *testing.T) {
			testnet.Run(t, 1, func(w *testnet.World) {
				w.StartServer()
				url, identity := w.URL, punch.NewIdentity()
				stable, lobby := stableCode(w, identity), hostLobby(w, session.Options{})
				listener := must(openEndpoint(w, punch.Config{}).Host(w.T.Context()))
				code, guest := listener.Code(), openEndpoint(w, punch.Config{RelayOnly: true})
				expectRelayedMessage(w, guest, listener)

				// The root key leaves the server, the key is renewed, and then a node with the
				// older key takes over.
				first := issueKeys(w, w.Server.Keys(), 2*time.Minute)
				second := issueKeys(w, first, day)
				var results [][]byte
				for _, keys := range []*serverkey.Keys{first, second, first, second} {
					rotate(w, keys)
					expectRelayedMessage(w, guest, listener)
					results = append(results, produceSignedResult(w, hostLobby(w, session.Options{})))
					if keys.RelaySecret() != w.Config.Seed.Keys().RelaySecret() {
						w.T.Error("relay credentials are void")
					}
				}
				time.Sleep(2 * time.Minute)

				restartWith(w, issueKeys(w, second, day))
				time.Sleep(3 * time.Second)
				if w.URL != url || listener.Code() != code || listener.Err() != nil {
					w.T.Errorf("%s is now %s, %v", code, listener.Code(), listener.Err())
				}
				expectRelayedMessage(w, guest, listener)
				must(session.Join(w.T.Context(), url, lobby.Code(), session.Options{Endpoint: punch.Config{Network: w.Home()}})).Close()
				if again := stableCode(w, identity); again != stable {
					w.T.Errorf("the stable code %s is now %s", stable, again)
				}
				for _, signed := range results {
					must(session.VerifyResult(url, signed))
				}
			})
		})
	}
}

func TestStatelessResetWorksAfterKeyRenewal(t *testing.T) {
	for renewed, expected := range map[bool]float64{true: 1, false: 0} {
		testnet.Run(t, 1, func(w *testnet.World) {
			w.StartServer()
			must(openEndpoint(w, punch.Config{}).Host(w.T.Context()))
			var previous *serverkey.Keys
			if renewed {
				previous = w.Server.Keys()
			}
			restartWith(w, issueKeys(w, previous, day))
			// By now a heartbeat has triggered a stateless reset, and no timeout has expired.
			time.Sleep(3 * time.Second)
			if w.Metric("rendezvous_clients") != expected {
				w.T.Errorf("renewed %v: %v clients are back", renewed, w.Metric("rendezvous_clients"))
			}
		})
	}
}

func TestFreshKeyInvalidatesOldSecrets(t *testing.T) {
	testnet.Run(t, 1, func(w *testnet.World) {
		leaked := issueKeys(w, nil, day)
		restartWith(w, leaked)
		identity := punch.NewIdentity()
		stable := stableCode(w, identity)
		listener := must(openEndpoint(w, punch.Config{}).Host(w.T.Context()))
		code, guest := listener.Code(), openEndpoint(w, punch.Config{RelayOnly: true})
		expectRelayedMessage(w, guest, listener)

		fresh := issueKeys(w, nil, day)
		reloadWith(w, fresh)
		expectRelayedMessage(w, guest, listener) // nobody has been disconnected
		expectRelayedMessage(w, openEndpoint(w, punch.Config{RelayOnly: true}), listener)
		if stableCode(w, identity) == stable || fresh.RelaySecret() == leaked.RelaySecret() || fresh.SeedFingerprint() == leaked.SeedFingerprint() {
			w.T.Error("a secret has carried over")
		}
		restartWith(w, fresh)
		time.Sleep(time.Minute)
		if listener.Code() == code {
			w.T.Error("a ticket of the leaked key was honoured")
		}
	})
}

func TestPlayersReplaceCredentialsInvalidatedByFreshKey(t *testing.T) {
	testnet.Run(t, 1, func(w *testnet.World) {
		w.StartServer()
		listener, guest := must(openEndpoint(w, punch.Config{}).Host(w.T.Context())), openEndpoint(w, punch.Config{RelayOnly: true})
		conn := must(guest.Dial(w.T.Context(), listener.Code()))
		must(listener.Accept(w.T.Context()))
		time.Sleep(15 * time.Second)
		conn.Close()
		time.Sleep(15 * time.Minute)
		if w.Metric("relay_allocations") != 0 {
			w.T.Fatal("the players have kept allocations, and so need no credentials")
		}
		reloadWith(w, issueKeys(w, nil, day))
		expectRelayedMessage(w, guest, listener)
	})
}

func listWarningKinds(warnings []daemon.Warning) (kinds []string) {
	for _, warning := range warnings {
		kinds = append(kinds, warning.Kind)
	}
	return kinds
}

func expectWarnings(w *testnet.World, kinds ...string) {
	w.T.Helper()
	if actual := w.Server.Warnings(time.Now()); !slices.Equal(listWarningKinds(actual), kinds) {
		w.T.Errorf("the warnings are %v, expected %q", actual, kinds)
	}
}

func TestWorkingKeyWarnsBeforeExpiryAndIsRefusedAfter(t *testing.T) {
	testnet.Run(t, 1, func(w *testnet.World) {
		keys := issueKeys(w, nil, 15*day)
		restartWith(w, keys)
		expectWarnings(w)
		if w.Metric("rendezvous_key_expiry_timestamp_seconds") != float64(time.Now().Add(15*day).Unix()) {
			w.T.Error("the metric is not the key's expiry")
		}
		time.Sleep(15*day - time.Minute)
		expectWarnings(w, "key_expiring")
		must(openEndpoint(w, punch.Config{}).Host(w.T.Context()))

		time.Sleep(time.Minute)
		expectWarnings(w, "key_expired")
		if !w.Server.Warnings(time.Now())[0].Fatal {
			w.T.Error("an expired key is healthy")
		}
		if _, err := openEndpoint(w, punch.Config{}).Host(w.T.Context()); !errors.Is(err, punch.ErrWrongServerKey) ||
			!strings.Contains(err.Error(), "its certificate has expired; check this machine's clock") {
			w.T.Errorf("a player makes this of an expired key: %v", err)
		}
		_, startErr := rendezvous.Listen(w.Config)
		for cause, err := range map[string]error{
			"expired at": startErr, "rendezvousd issue": w.Server.SetKeys(keys), "is for the URL with": w.Server.SetKeys(serverkey.Seed{1}.Keys()),
		} {
			if err == nil || !strings.Contains(err.Error(), cause) {
				w.T.Errorf("got %v, expected an error with %q", err, cause)
			}
		}

		reloadWith(w, issueKeys(w, keys, 90*day))
		expectWarnings(w)
		must(openEndpoint(w, punch.Config{}).Host(w.T.Context()))
	})
}

func TestResultSignedAfterSignerExpiryFailsVerification(t *testing.T) {
	root := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	public, expires := [32]byte(root.Public().(ed25519.PublicKey)), time.Unix(1000, 0)
	signer := wire.NewResultSigner(root, ed25519.NewKeyFromSeed([]byte(strings.Repeat("k", ed25519.SeedSize))), expires.Unix())
	if err := wire.VerifyResult(public, signer.Sign(expires.Add(-time.Millisecond), wire.Result{})); err != nil {
		t.Errorf("a result from before the expiry: %v", err)
	}
	for _, claimed := range []int64{signer.Expires, signer.Expires + 1, 0} {
		signer.Expires = claimed
		if wire.VerifyResult(public, signer.Sign(expires, wire.Result{})) == nil {
			t.Errorf("a late result passed, with an expiry of %d", claimed)
		}
	}
}

func readTestdata(name string) string { return string(must(os.ReadFile("testdata/" + name))) }

// A failure means that an upgrade would invalidate operators' keys, players' codes or backends'
// results.
func TestFormat1KeysDeriveSameRootCodesAndResults(t *testing.T) {
	const root, lineage = "a3gvvg4ooe4k4ufk5bookbjvky5645lucsap5x52sdwzpnc7io7q", "93bb46c7"
	text := readTestdata("working.key")
	if again := must(keyfile.ParseWorking(text)).Format(); again != text {
		t.Errorf("the file is now written as %s", again)
	}
	for _, text := range []string{readTestdata("server.key"), text, "\ufeff" + strings.ReplaceAll(text, " ", "\r\n")} {
		keys := must(serverkey.ParseKeys(text))
		if wire.FormatKey(keys.Root()) != root || keys.SeedFingerprint() != lineage {
			t.Errorf("the root is %s and the lineage %s", wire.FormatKey(keys.Root()), keys.SeedFingerprint())
		}
		testnet.Run(t, 1, func(w *testnet.World) {
			restartWith(w, keys)
			var identity punch.Identity
			if err := identity.UnmarshalBinary([]byte(keyfile.Player.Format([32]byte{1: 1}))); err != nil {
				w.T.Fatal(err)
			}
			if code := stableCode(w, identity); code != "C7EC-RACP" {
				w.T.Errorf("the stable code is %s", code)
			}
			if result := must(session.VerifyResult(w.URL, must(hex.DecodeString(strings.TrimSpace(readTestdata("result.hex")))))); result.Outcome != "won" {
				w.T.Errorf("the result is %+v", result)
			}
		})
	}
}

func TestAChangedWorkingKeyIsRefused(t *testing.T) {
	words := strings.Fields(readTestdata("working.key"))
	for i := range words {
		changed := slices.Clone(words)
		changed[i] = map[bool]string{true: "2099-01-01T00:00:00Z", false: wire.FormatKey([32]byte{1})}[i == 2]
		_, err := serverkey.ParseKeys(strings.Join(changed, " "))
		if err == nil || strings.Contains(err.Error(), words[4]) || strings.Contains(err.Error(), words[5]) {
			t.Errorf("with word %d changed: %v", i+1, err)
		}
	}
}

func FuzzParseKeys(f *testing.F) {
	f.Add(readTestdata("working.key"))
	f.Add(readTestdata("server.key"))
	f.Fuzz(func(t *testing.T, text string) {
		working, err := keyfile.ParseWorking(text)
		if _, keysErr := serverkey.ParseKeys(text); err != nil && keysErr == nil && keyfile.IsWorking(text) {
			t.Fatalf("keys came of a file that is refused: %v", err)
		}
		if err == nil && must(keyfile.ParseWorking(working.Format())) != working {
			t.Fatalf("%q does not survive being written", text)
		}
	})
}
