package turn

import "github.com/punchthrough-net/punchthrough/internal/protocol/stun"

// Draining reports whether the relay has announced that it will soon end the current allocation,
// which works until then. Only relayd sends that indication.
func (c *Client) Draining() bool { return c.draining }

// handleDrainIndication sets draining and returns true if packet is a Refresh indication that
// carries the allocation's relayed address and is signed with its key.
func (c *Client) handleDrainIndication(packet []byte) bool {
	notice, ok := stun.Parse(packet)
	if c.phase != allocated || !ok || notice.Method() != stun.MethodRefresh || notice.Class() != stun.ClassIndication {
		return false
	}
	relayed, _ := notice.XORAddress(stun.AttrXORRelayedAddress)
	key := stun.NewLongTermKey(c.activeCredentials.Username, c.auth.realm, c.activeCredentials.Password)
	if relayed != c.relayed || !notice.IsSignedWith(key) {
		return false
	}
	c.draining = true
	return true
}
