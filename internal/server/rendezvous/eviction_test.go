package rendezvous_test

import (
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/link"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/testing/testnet"
)

func TestJoinerCannotEvictHostByTriggeringServerMessages(t *testing.T) {
	for name, triggerMessage := range map[string]func(joiner *rawClient, host wire.Key){
		"by moving": func(joiner *rawClient, _ wire.Key) {
			joiner.socketIndex ^= 1
			joiner.sendHeartbeat()
		},
		"by restoring": func(joiner *rawClient, host wire.Key) {
			joiner.queueRequest(wire.Encode(wire.ClientMessage{ReleasePair: &wire.ReleasePairRequest{Link: fuzzedPair}}))
			joiner.queueRequest(wire.Encode(wire.ClientMessage{RestorePair: &wire.RestorePairRequest{Link: fuzzedPair, Peer: host}}))
		},
	} {
		t.Run(name, func(t *testing.T) {
			testnet.Run(t, 1, func(w *testnet.World) {
				w.StartServer()
				identity := link.NewIdentity()
				host, joiner := dialRaw(w, w.Home(), identity), dialRaw(w, w.Home(), link.NewIdentity())
				host.runStep(rawRequest, wire.Encode(wire.ClientMessage{Register: &wire.RegisterRequest{ID: 1}}), wire.RegisterResponse{})
				joiner.runStep(rawRequest, wire.Encode(wire.ClientMessage{Join: &wire.JoinRequest{Link: fuzzedPair}}), *host.serverMessages[0].RegisterResponse)
				joiner.runStep(rawMove, nil, wire.RegisterResponse{})
				joiner.runStep(rawMove, nil, wire.RegisterResponse{})
				for range 8 {
					for range 2000 {
						triggerMessage(joiner, identity.Key())
					}
					joiner.exchangePackets()
					host.exchangePackets()
				}
				time.Sleep(time.Second)
				if w.Metric("rendezvous_sessions") != 1 {
					w.T.Error("the host has lost its link and its code")
				}
			})
		})
	}
}
