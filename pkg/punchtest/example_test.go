package punchtest_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/pkg/natsim"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/punchtest"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

// orPanic keeps the examples short.
func orPanic[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// Fake time lets an hour on a lossy network pass at once.
func TestRelayedConnectionLastsAnHourUnderLoss(t *testing.T) {
	punchtest.Run(t, func(t *testing.T, w *punchtest.World) {
		w.SetConditions(natsim.Conditions{Delay: 100 * time.Millisecond, Loss: 0.05})
		host := w.Endpoint(w.Home(natsim.Random), punch.Config{})
		guest := w.Endpoint(w.Home(natsim.Random), punch.Config{})

		listener := orPanic(host.Host(t.Context()))
		conn := orPanic(guest.Dial(t.Context(), listener.Code()))
		time.Sleep(time.Hour)
		if stats := conn.Stats(); stats.Path != punch.Relay || stats.RTT < 400*time.Millisecond {
			t.Errorf("on the path %v with a round trip of %v", stats.Path, stats.RTT)
		}
	})
}

// A lobby's host leaves, on real time.
func ExampleNewWorld() {
	w := punchtest.NewWorld(1)
	defer w.Close()
	ctx := context.Background()

	lobby := orPanic(w.Client(w.Home(natsim.Leaky), punch.Config{}).Host(ctx, session.Options{}))
	guest := orPanic(w.Client(w.Home(natsim.FullCone), punch.Config{}).Join(ctx, lobby.Code(), session.Options{}))

	lobby.Leave()
	for event := range guest.Events() {
		if changed, ok := event.(session.HostChanged); ok && changed.Host == guest.Me() {
			fmt.Println("the guest is now the host")
			break
		}
	}
	// Output: the guest is now the host
}

// A server on loopback, whose URL other processes can use too.
func ExampleNewServer() {
	server := punchtest.NewServer()
	defer server.Close()

	lobby := orPanic(session.Host(context.Background(), server.URL, session.Options{}))
	defer lobby.Close()
	fmt.Println(len(lobby.Members()), "member")
	// Output: 1 member
}

// A game's sign-in is tested without its backend.
func ExampleServer_RequireTokens() {
	server := punchtest.NewServer()
	defer server.Close()
	server.RequireTokens()
	ctx := context.Background()

	client := orPanic(session.Open(server.URL, punch.Config{Token: punchtest.Token("ann", -time.Minute)}))
	defer client.Close()
	_, err := client.Host(ctx, session.Options{})
	fmt.Println("refused:", errors.Is(err, punch.ErrToken))

	if err := client.SetToken(punchtest.Token("ann", time.Hour)); err != nil {
		panic(err)
	}
	fmt.Println("hosted by", orPanic(client.Host(ctx, session.Options{})).Members()[0].Subject)
	// Output:
	// refused: true
	// hosted by ann
}
