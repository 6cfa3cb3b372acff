package session_test

import (
	"errors"
	"fmt"
	"time"

	"github.com/punchthrough-net/punchthrough/pkg/session"
)

// A guest that becomes the host cannot kick the session's creator, until it is given ownership.
func ExampleSession_TransferOwnership() {
	_, creator, guest, stop := examplePair(session.Options{})
	defer stop()

	mustSucceed(creator.HandOver(guest.Me()))
	waitFor[session.HostChanged](guest)
	fmt.Println("refused:", errors.Is(guest.Kick(creator.Me(), ""), session.ErrNotOwner))

	mustSucceed(creator.TransferOwnership(guest.Me()))
	fmt.Println("the owner is member", waitFor[session.OwnerChanged](guest).Owner)
	// Output:
	// refused: true
	// the owner is member 2
}

// A host whose game stops reading events hands the session to its guest.
func Example_hangTimeout() {
	_, _, guest, stop := examplePair(session.Options{HangTimeout: 200 * time.Millisecond})
	defer stop()

	for !guest.IsHost() {
		waitFor[session.HostChanged](guest)
	}
	fmt.Println("the host is member", guest.Host())
	// Output: the host is member 2
}
