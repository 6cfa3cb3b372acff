package traversal

import "time"

// SendDirectReply sends reply, the host's handshake message, to the joiner's server-reflexive address,
// unless that is hidden or has no UDP port. It returns zero, or if the hole-punch packets have not left at
// now, sends nothing and returns their time: an earlier reply could occupy the mapping in the joiner's NAT.
func (p *Agent) SendDirectReply(now time.Time, reply []byte) (retryAt time.Time) {
	if now.Before(p.holePunchAt) {
		return p.holePunchAt
	}
	if remote := p.addresses.remoteReflexive; remote.Port() != 0 {
		p.env.SendRaw(MainSocket, remote, reply, 0)
	}
	return time.Time{}
}
