package main

import (
	"context"
	"encoding/binary"
	"time"

	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

const (
	maxMembers = 16
	// silenceTimeout is much longer than the silence of a migration.
	silenceTimeout = 2 * time.Second
)

func sessionOptions(members int) session.Options {
	return session.Options{Game: "voice", Version: "1", MaxPlayers: maxMembers, StartReady: members, LateJoins: true}
}

// runCall sends speech once the call begins, and returns the received audio, up to
// maxSamples. Speech is sent Sequenced, since a late frame is worse than a lost
// one. A mixer has no state worth keeping, so a new host just starts its own.
func runCall(ctx context.Context, s *session.Session, speech []int16) (received []int16, err error) {
	if err := s.SetReady(true); err != nil {
		return nil, err
	}
	var (
		voices  = mixer{}
		speaker jitterBuffer
		begun   bool
		quiet   time.Duration
	)
	ticks := time.NewTicker(frameTime)
	defer ticks.Stop()
	for quiet < silenceTimeout && len(received) < maxSamples {
		select {
		case <-ctx.Done():
			return received, nil
		case <-ticks.C:
		}
		for event := s.Poll(); event != nil; event = s.Poll() {
			switch e := event.(type) {
			case session.Started:
				begun = true
			case session.HostChanged:
				clear(voices)
			case session.MemberLeft:
				delete(voices, e.Member.ID)
			case session.Message:
				if f, ok := decodeFrame(e.Data); ok && e.ToHost {
					voices.addFrame(e.From, f)
				} else if ok && e.FromHost {
					speaker.pushFrame(f)
				}
			case session.Ended:
				return received, e.Err
			}
		}
		if !begun {
			continue
		}

		// A frame that cannot be sent is one more lost frame.
		quiet += frameTime
		if len(speech) > 0 {
			var outgoing frame
			speech, quiet = speech[copy(outgoing[:], speech):], 0
			_ = s.SendToHost(encodeFrame(outgoing), punch.Sequenced)
		}
		if s.IsHost() {
			mix := voices.mixNextFrame()
			for _, member := range s.Members() {
				if f, audible := mix.excludeVoice(member.ID); audible {
					_ = s.SendTo(member.ID, encodeFrame(f), punch.Sequenced)
				}
			}
		}
		played, audible := speaker.popFrame()
		received = append(received, played[:]...)
		if audible {
			quiet = 0
		}
	}
	return received, nil
}

func encodeFrame(f frame) []byte {
	data, _ := binary.Append(nil, binary.LittleEndian, f[:]) // samples have a fixed size
	return data
}

func decodeFrame(data []byte) (f frame, ok bool) {
	_, err := binary.Decode(data, binary.LittleEndian, f[:])
	return f, err == nil
}
