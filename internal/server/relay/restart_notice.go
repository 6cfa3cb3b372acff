package relay

import (
	"time"

	"github.com/pion/stun/v4"

	"github.com/punchthrough-net/punchthrough/internal/platform/ratelimit"
	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// restartNoticePeriod is how long after its start a relay sends restart notices. Every client has refreshed its allocation by then.
const restartNoticePeriod = 30 * time.Second

// restartNoticeRate limits one reader's notices. It is not by address, since a game's packets would use up the limit that its Allocate needs.
var restartNoticeRate = ratelimit.Rate{PerSecond: 1000, Burst: 256}

// restartNotice is an Allocate indication. The RFCs do not use that message, so standard clients discard it.
var restartNotice = stun.MustBuild(stun.NewType(stun.MethodAllocate, stun.ClassIndication)).Raw

// sendRestartNotice tells the sender of packet, which is ChannelData with payload and has no allocation,
// to check its allocation. It responds only to a player's packet that is no shorter than the notice.
func (r *reader) sendRestartNotice(now time.Time, packet *socket.Packet, payload []byte) {
	uptime := now.Sub(r.server.startedAt)
	isFromPlayer := len(payload) >= len(restartNotice) && wire.ProtocolOf(payload) == wire.Link
	if uptime < restartNoticePeriod && isFromPlayer && r.control != nil && r.restartNoticeTokens.Take(uptime, restartNoticeRate, 1) {
		r.out.enqueuePacket(r.transport, clientAddressOf(packet), append(r.out.buffer, restartNotice...))
	}
}
