package turn

import (
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/stun"
)

// handleRestartNotice checks the allocation if packet is an Allocate indication, with which a restarted
// relay responds to data. The notice is not authenticated, so only the check's response ends the allocation.
func (c *Client) handleRestartNotice(now time.Time, packet []byte) {
	notice, ok := stun.Parse(packet)
	if c.phase != allocated || !ok || notice.Method() != stun.MethodAllocate || notice.Class() != stun.ClassIndication {
		return
	}
	c.CheckAllocation(now)
	// A pending Refresh was probably sent while the relay was down.
	if c.request.isPending() && !c.request.hasRetransmittedEarly {
		c.request.due, c.request.hasRetransmittedEarly = now, true
	}
}
