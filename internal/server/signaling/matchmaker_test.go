package signaling

import (
	"fmt"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/lobby"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/server/lobbies"
	"github.com/punchthrough-net/punchthrough/internal/server/serverkey"
)

// discardingEnv is a lobbyAdapter that sends no messages.
type discardingEnv struct{ *lobbyAdapter }

func (discardingEnv) Notify(time.Time, lobbies.Client, wire.ServerMessage) {}

// BenchmarkQuickMatch measures how long a quick match holds the server's lock, among many open lobbies of one game.
func BenchmarkQuickMatch(b *testing.B) {
	for _, lobbyCount := range []int{2500, 25_000} {
		b.Run(fmt.Sprint(lobbyCount), func(b *testing.B) {
			h, now := New(Config{Keys: serverkey.Seed{}.Keys()}), time.Now()
			m := matchmaker{h.codes, lobbies.NewTable(now, discardingEnv{&lobbyAdapter{h.environment, h.clients, h.codes, h.policy}}, h.keys)}
			hostLink := addUnresponsiveClient(b, h, now).link
			for i := range lobbyCount {
				settings := wire.Settings{Public: true, MaxPlayers: 8, SlotHold: 60_000}
				instance := m.lobbies.Create(lobby.New(wire.SessionOrigin{Code: h.codes.directory.NewUnusedCode(), Created: int64(i)}, settings))
				var keys []wire.Key
				for player := range byte(1 + i%7) {
					keys = append(keys, wire.Key{player})
				}
				m.lobbies.Join(now, instance, &client{link: hostLink}, &wire.JoinSessionRequest{Handle: 1, Reachability: wire.Reachability(i % 3)}, keys)
			}
			for b.Loop() {
				if best, _ := m.findBestEntry(&wire.JoinSessionRequest{Match: &wire.Query{}}, "", []wire.Key{{99}}, true); best.Listing.Players != 7 {
					b.Fatalf("the chosen lobby has %d players; expected 7", best.Listing.Players)
				}
			}
		})
	}
}
