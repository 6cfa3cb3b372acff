package session_test

import (
	"context"
	"fmt"
	"time"

	"github.com/punchthrough-net/punchthrough/pkg/session"
)

// A lobby screen lists the nearest sessions first, and a quick match takes a limit.
func Example_ping() {
	url, stop := exampleServer()
	defer stop()
	ctx := context.Background()
	host := mustGet(session.Host(ctx, url, session.Options{Name: "Nearby", Public: true}))
	defer host.Close()

	page := mustGet(session.List(ctx, url, session.Options{}, session.Query{Order: session.ByPing}))
	for _, listing := range page.Sessions {
		fmt.Println(listing.Name, "has a ping:", listing.Ping > 0)
	}

	guest := mustGet(session.QuickMatch(ctx, url, session.Options{MaxPing: time.Minute})) // a real game gives about 100 ms
	defer guest.Close()
	fmt.Println("matched into", guest.Info().Name)
	// Output:
	// Nearby has a ping: true
	// matched into Nearby
}
