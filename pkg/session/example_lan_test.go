package session_test

import (
	"context"
	"fmt"

	"github.com/punchthrough-net/punchthrough/pkg/natsim"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

// Two players in a simulated house meet with no server. A real game leaves Endpoint out.
func Example_lan() {
	ctx, internet := context.Background(), natsim.New(1)
	defer internet.Close()
	site := internet.Site(natsim.NAT{Kind: natsim.PortRestricted})

	host := mustGet(session.Host(ctx, session.LAN, session.Options{
		Game: "dodgeball", Name: "Kitchen table", Public: true, Endpoint: punch.Config{Network: site.Host()},
	}))
	defer host.Close()

	options := session.Options{Game: "dodgeball", Endpoint: punch.Config{Network: site.Host()}}
	found := mustGet(session.List(ctx, session.LAN, options, session.Query{})).Sessions[0]
	guest := mustGet(session.Join(ctx, session.LAN, found.Code, options))
	defer guest.Close()
	fmt.Println(found.Name, "has", len(guest.Members()), "players")
	// Output: Kitchen table has 2 players
}
