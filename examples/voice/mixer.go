package main

import (
	"math"
	"time"

	"github.com/punchthrough-net/punchthrough/pkg/session"
)

const (
	sampleRate = 16000
	frameTime  = 20 * time.Millisecond
	// A jitter buffer plays this many frames late, and drops the oldest beyond maxQueued.
	playoutDelay, maxQueued = 2, 10
)

// A frame of mono sound is 640 bytes, and so takes one packet.
type frame [sampleRate * frameTime / time.Second]int16

// A jitterBuffer turns frames that arrive unevenly into one each tick.
type jitterBuffer struct {
	queue  []frame
	waited int
}

func (b *jitterBuffer) pushFrame(f frame) {
	b.queue = append(b.queue, f)
	if len(b.queue) > maxQueued {
		b.queue = b.queue[1:]
	}
}

// popFrame returns silence and false when there is nothing to play yet.
func (b *jitterBuffer) popFrame() (f frame, ok bool) {
	switch {
	case len(b.queue) == 0:
		b.waited = 0
	case b.waited < playoutDelay:
		b.waited++
	default:
		f, b.queue, ok = b.queue[0], b.queue[1:], true
	}
	return f, ok
}

// A mixer holds each member's frames that have not been mixed yet.
type mixer map[session.MemberID]*jitterBuffer

func (m mixer) addFrame(from session.MemberID, f frame) {
	if m[from] == nil {
		m[from] = &jitterBuffer{}
	}
	m[from].pushFrame(f)
}

// A mix is one frame of the whole call. Each listener's share is the sum less
// its own voice, so the work grows with the members and not with their pairs.
type mix struct {
	sum    [len(frame{})]int32
	voices map[session.MemberID]frame
}

func (m mixer) mixNextFrame() *mix {
	x := &mix{voices: map[session.MemberID]frame{}}
	for id, buffer := range m {
		if f, ok := buffer.popFrame(); ok {
			x.voices[id] = f
			for i, sample := range f {
				x.sum[i] += int32(sample)
			}
		}
	}
	return x
}

// excludeVoice returns the mix of every voice but listener's, and whether there are any.
func (x *mix) excludeVoice(listener session.MemberID) (f frame, audible bool) {
	own, speaking := x.voices[listener]
	for i, sum := range x.sum {
		f[i] = int16(min(max(sum-int32(own[i]), math.MinInt16), math.MaxInt16))
	}
	return f, len(x.voices) > 1 || len(x.voices) == 1 && !speaking
}
