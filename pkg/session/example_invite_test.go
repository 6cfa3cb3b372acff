package session_test

import (
	"context"
	"fmt"

	"github.com/punchthrough-net/punchthrough/pkg/session"
)

// One guest pastes a whole chat message. Another has no server of its own, and uses the invite's.
func ExampleSession_Invite() {
	url, stop := exampleServer()
	defer stop()
	ctx := context.Background()

	host := mustGet(session.Host(ctx, url, session.Options{Name: "Friday night"}))
	defer host.Close()
	pasted := "come and play (" + host.Invite() + "), we start at 8!"

	first := mustGet(session.Join(ctx, url, pasted, session.Options{}))
	defer first.Close()

	invite := mustGet(session.ParseInvite(pasted))
	second := mustGet(session.Join(ctx, invite.Server(), invite.Code(), session.Options{}))
	defer second.Close()
	fmt.Println(second.Info().Name, "has", len(second.Members()), "players")
	// Output: Friday night has 3 players
}
