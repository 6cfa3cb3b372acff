package methods_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/punchthrough-net/punchthrough/pkg/punchtest"
)

func TestFileIsSentAndDeclinedByName(t *testing.T) {
	punchtest.Run(t, func(t *testing.T, w *punchtest.World) {
		host, guest := openPlayer(t, w, "client_open"), openPlayer(t, w, "client_open")
		defer host.closeAll()
		defer guest.closeAll()
		hosted := host.callMethod("session_host", object{"handle": host.root})
		joined := guest.callMethod("session_join", object{"handle": guest.root, "code": host.waitForEvent("joined")["code"]})
		guest.waitForEvent("joined")
		source, destination := filepath.Join(t.TempDir(), "dust.map"), filepath.Join(t.TempDir(), "received")
		if err := os.WriteFile(source, []byte("abc"), 0o600); err != nil {
			t.Fatal(err)
		}

		sent := guest.callMethod("session_send_file_to_all", object{"handle": joined, "path": source})
		offer := host.waitForEvent("file_offered")
		expectFields(t, offer, object{"member": uint32(2), "name": "dust.map", "total": int64(3)})
		host.callMethod("session_accept_file", object{"handle": hosted, "transfer": offer["transfer"], "path": destination})
		expectFields(t, guest.waitForEvent("transfer_progress"), object{"transfer": sent, "bytes": int64(3), "total": int64(3)})
		expectFields(t, guest.waitForEvent("transfer_ended"), object{"transfer": sent, "member": uint32(1), "remaining": uint32(0), "error": nil})
		if received, err := os.ReadFile(destination); string(received) != "abc" {
			t.Errorf("the received file has %q, %v", received, err)
		}

		guest.callMethod("session_send_file_to", object{"handle": joined, "member": 1, "path": source})
		host.callMethod("session_cancel_transfer", object{"handle": hosted, "transfer": host.waitForEvent("file_offered")["transfer"]})
		expectFields(t, guest.waitForEvent("transfer_ended")["error"], object{"name": "file_declined"})
	})
}
