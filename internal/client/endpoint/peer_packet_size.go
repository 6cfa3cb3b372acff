package endpoint

import (
	"time"

	"github.com/punchthrough-net/punchthrough/internal/client/traversal"
	"github.com/punchthrough-net/punchthrough/internal/protocol/link"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// sendOnSelectedPaths sends packet on the paths that traversal selects for it. The link's packet
// size limit is that of the selected path, so a copy on another path must not appear to confirm it.
func (t *peerTransport) sendOnSelectedPaths(now time.Time, packet []byte) {
	paths, selected := t.paths.SelectSendPaths(now, len(packet)), t.paths.SelectedPath()
	isSizeProbe := link.IsSizeProbe(packet)
	if len(paths) == 1 { // there is no copy on another path
		t.directStart.stopWithholding()
	}
	for _, path := range paths {
		if !t.directStart.allowsPath(path) {
			continue
		}
		if path == selected || !isSizeProbe {
			t.sendOnPath(path, packet)
		}
		if !isSizeProbe {
			t.paths.CountSent(now, path)
		}
	}
	// The copies at the start of a connection are no sign of a fault.
	if len(paths) > 1 && !isSizeProbe && selected.Kind != traversal.Rendezvous {
		t.conn.link.VerifyPacketSize(len(packet))
	}
}

// verifyDirectPacketSize probes the selected path if it is direct, where that costs the operator
// nothing. The limit is then known before the application needs it.
func (t *peerTransport) verifyDirectPacketSize() {
	if t.paths.SelectedPath().Kind == traversal.Direct {
		t.conn.link.VerifyPacketSize(wire.MaxPacket)
	}
}

// verifyReversePacketSize probes a path that is not direct if packet, which is authenticated, is the peer's
// first size probe. An MTU usually limits both directions, so the two searches then run concurrently.
func (t *peerTransport) verifyReversePacketSize(packet []byte) {
	if t.hasReceivedSizeProbe || !link.IsSizeProbe(packet) {
		return
	}
	t.hasReceivedSizeProbe = true
	if t.paths.SelectedPath().Kind != traversal.Direct {
		t.conn.link.VerifyPacketSize(wire.MaxPacket)
	}
}
