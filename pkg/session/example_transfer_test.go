package session_test

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/punchthrough-net/punchthrough/pkg/session"
)

// The host sends its map to everyone, and each receiver chooses where to save it.
func ExampleSession_SendFileToAll() {
	_, host, guest, stop := examplePair(session.Options{})
	defer stop()
	directory := mustGet(os.MkdirTemp("", "maps"))
	defer os.RemoveAll(directory)
	source, destination := filepath.Join(directory, "dust.map"), filepath.Join(directory, "downloaded.map")
	mustSucceed(os.WriteFile(source, make([]byte, 100_000), 0o600))

	mustGet(host.SendFileToAll(session.File{Path: source}))
	for event := range guest.Events() {
		switch e := event.(type) {
		case session.FileOffered:
			fmt.Printf("member %d offers %s, %d bytes\n", e.From, e.Name, e.Size)
			mustSucceed(guest.AcceptFile(e.Transfer, destination))
		case session.TransferProgress:
			// A game shows e.Bytes of e.Size.
		case session.TransferEnded:
			fmt.Println("error:", e.Err, "saved:", len(mustGet(os.ReadFile(destination))))
			return
		}
	}
	// Output:
	// member 1 offers dust.map, 100000 bytes
	// error: <nil> saved: 100000
}
