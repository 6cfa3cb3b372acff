package turn

import (
	"errors"
	"net/netip"
	"slices"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/timer"
	"github.com/punchthrough-net/punchthrough/internal/protocol/stun"
)

const (
	// RFC 5766 allows channel numbers above 0x4FFF. RFC 8656 withdrew them, but most relays still
	// accept them. They are used only when all lower numbers are in use.
	firstChannel, lastChannel = 0x4000, 0x7FFF

	permissionLifetime = 5 * time.Minute
	// channelRefreshInterval is the interval between ChannelBind requests, each of which refreshes
	// both a channel and its permission.
	channelRefreshInterval = 3 * time.Minute
	// channelReuseDelay is how long after its last ChannelBind a number stays reserved for its
	// peer: the channel's lifetime of ten minutes, plus five (RFC 8656 §12).
	channelReuseDelay = 15 * time.Minute
	// maxPendingBinds is the most ChannelBind transactions in progress at once.
	maxPendingBinds = 32
)

// A channel associates a channel number with a peer, from Bind until channelReuseDelay has passed
// after Unbind.
type channel struct {
	peer            netip.AddrPort
	number          uint16
	isRequested     bool
	isBound         bool
	lastRequestSent time.Time // when a ChannelBind was last sent
	failureCount    int       // consecutive failures
	// While isRequested is false, request.due is when the number may be reused.
	request transaction
	timer   timer.Entry[*channel] // in channelTable.waiting, unless the channel is pending
}

// A channelTable indexes and schedules channels. Each channel is in both maps, and either in
// pending, during its ChannelBind transaction, or in waiting.
type channelTable struct {
	byPeer           map[netip.AddrPort]*channel
	byNumber         map[uint16]*channel
	pending          []*channel
	waiting          timer.Queue[*channel]
	freeNumbers      []uint16
	nextUnusedNumber uint16 // the lowest number never allocated
}

func newChannelTable() channelTable {
	return channelTable{
		byPeer:           make(map[netip.AddrPort]*channel),
		byNumber:         make(map[uint16]*channel),
		nextUnusedNumber: firstChannel,
	}
}

// Bind requests a channel to peer, on this allocation and on any that replaces it, until Unbind. It
// returns false if peer is invalid, or if 16,384 other peers have been bound in the last 15
// minutes.
func (c *Client) Bind(peer netip.AddrPort) bool {
	t := &c.channels
	ch := t.byPeer[peer]
	if ch == nil {
		if !peer.IsValid() || len(t.freeNumbers) == 0 && t.nextUnusedNumber > lastChannel {
			return false
		}
		ch = &channel{peer: peer, number: t.allocateNumber()}
		t.byPeer[peer], t.byNumber[ch.number] = ch, ch
		ch.timer.Owner = ch
	}
	if !ch.isRequested {
		ch.isRequested = true
		t.rescheduleChannel(ch, immediately)
	}
	return true
}

// Unbind stops refreshing the channel to peer, so that it expires on the relay.
func (c *Client) Unbind(peer netip.AddrPort) {
	switch ch := c.channels.byPeer[peer]; {
	case ch == nil || !ch.isRequested:
	case ch.lastRequestSent.IsZero():
		c.channels.removeChannel(ch)
	default:
		ch.isRequested, ch.isBound = false, false
		c.channels.rescheduleChannel(ch, ch.lastRequestSent.Add(channelReuseDelay))
	}
}

// Channel returns the channel number for sending to peer. It returns false until the relay has
// confirmed the binding.
func (c *Client) Channel(peer netip.AddrPort) (uint16, bool) {
	if ch := c.channels.byPeer[peer]; ch != nil && ch.isBound {
		return ch.number, true
	}
	return 0, false
}

// Peer returns the peer that sends on channel. It does not require the relay's confirmation,
// because data can arrive before that.
func (c *Client) Peer(channel uint16) (netip.AddrPort, bool) {
	if ch := c.channels.byNumber[channel]; ch != nil && ch.isRequested {
		return ch.peer, true
	}
	return netip.AddrPort{}, false
}

// packChannelBind appends to buf the next ChannelBind request that is due at now, or returns nil.
func (c *Client) packChannelBind(now time.Time, buf []byte) []byte {
	for ch := c.channels.nextDueChannel(now); ch != nil; ch = c.channels.nextDueChannel(now) {
		if ch.request.pendingDuration(now) >= allocationLostTimeout {
			// Free the slot for other channels, and check whether the allocation still exists.
			c.channels.retryWithBackoff(now, ch)
			c.CheckAllocation(now)
			continue
		}
		if !ch.request.isPending() {
			request := stun.NewRequest(stun.MethodChannelBind, stun.NewTransactionID())
			request.AddUint32(stun.AttrChannelNumber, uint32(ch.number)<<16)
			request.AddXORAddress(stun.AttrXORPeerAddress, ch.peer)
			ch.request.startRequest(now, c.auth, c.activeCredentials, request)
		}
		ch.lastRequestSent = now
		return ch.request.appendRequest(now, buf)
	}
	return nil
}

// handleChannelBindResponse completes the transaction of ch. errorResponse is nil on success.
func (c *Client) handleChannelBindResponse(now time.Time, ch *channel, errorResponse *RefusedError) {
	ch.isBound = errorResponse == nil
	switch {
	case errorResponse == nil:
		ch.failureCount = 0
		c.channels.rescheduleChannel(ch, now.Add(channelRefreshInterval))
	case errorResponse.Code == stun.CodeAllocMismatch:
		c.replaceLostAllocation(now)
	case errors.Is(errorResponse, ErrCredentials):
		// Either the allocation is gone or the peer is forbidden. A Refresh distinguishes the two.
		c.CheckAllocation(now)
		fallthrough
	default:
		c.channels.retryWithBackoff(now, ch)
	}
}

func (t *channelTable) allocateNumber() uint16 {
	if last := len(t.freeNumbers) - 1; last >= 0 {
		number := t.freeNumbers[last]
		t.freeNumbers = t.freeNumbers[:last]
		return number
	}
	t.nextUnusedNumber++
	return t.nextUnusedNumber - 1
}

// nextDueChannel returns a channel whose request is due at now, moving it to pending if necessary,
// or nil. It also removes unbound channels whose numbers may be reused.
func (t *channelTable) nextDueChannel(now time.Time) *channel {
	for _, ch := range t.pending {
		if !ch.request.due.After(now) {
			return ch
		}
	}
	for t.canStartBind() {
		ch, isDue := t.waiting.PopDue(now)
		if !isDue {
			break
		}
		if ch.isRequested {
			t.pending = append(t.pending, ch)
			return ch
		}
		t.removeChannel(ch)
	}
	return nil
}

// canStartBind reports whether another ChannelBind transaction may start.
func (t *channelTable) canStartBind() bool {
	return len(t.pending) < maxPendingBinds
}

// nextDeadline returns when nextDueChannel next has work, or limit if that is earlier.
func (t *channelTable) nextDeadline(limit time.Time) time.Time {
	for _, ch := range t.pending {
		limit = timer.Earliest(limit, ch.request.due)
	}
	if t.canStartBind() {
		limit = timer.Earliest(limit, t.waiting.Deadline())
	}
	return limit
}

// findByResponse returns the pending channel whose transaction ID is in packet, or nil.
func (t *channelTable) findByResponse(packet []byte) *channel {
	for _, ch := range t.pending {
		if ch.request.matchesID(packet) {
			return ch
		}
	}
	return nil
}

func (t *channelTable) retryWithBackoff(now time.Time, ch *channel) {
	ch.failureCount++
	t.rescheduleChannel(ch, now.Add(backoffDelay(ch.failureCount)))
}

// rescheduleChannel cancels the transaction of ch, if any, and makes ch wait until due.
func (t *channelTable) rescheduleChannel(ch *channel, due time.Time) {
	t.unscheduleChannel(ch)
	ch.request = transaction{due: due}
	t.waiting.ScheduleAt(&ch.timer, due)
}

// rebindAll marks every requested channel unbound and due immediately.
func (t *channelTable) rebindAll() {
	for _, ch := range t.byPeer {
		if ch.isRequested {
			ch.isBound, ch.failureCount = false, 0
			t.rescheduleChannel(ch, immediately)
		}
	}
}

func (t *channelTable) removeChannel(ch *channel) {
	t.unscheduleChannel(ch)
	delete(t.byPeer, ch.peer)
	delete(t.byNumber, ch.number)
	t.freeNumbers = append(t.freeNumbers, ch.number)
}

// unscheduleChannel removes ch from pending or waiting.
func (t *channelTable) unscheduleChannel(ch *channel) {
	t.waiting.Remove(&ch.timer)
	t.pending = slices.DeleteFunc(t.pending, func(other *channel) bool { return other == ch })
}
