//go:build lab && linux

package cluster

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/testing/redistest"
	"github.com/punchthrough-net/punchthrough/internal/testing/testenv"
	"github.com/punchthrough-net/punchthrough/internal/tool/load"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/session"
	"github.com/punchthrough-net/punchthrough/test/programs"
)

// BenchmarkDirectory measures a real client's calls to real nodes with few or many open lobbies. With
// Redis, the lobbies are on one node and the client queries the other.
func BenchmarkDirectory(b *testing.B) {
	for _, store := range []string{"memory", "redis"} {
		for _, sessions := range []int{2500, 25_000} {
			b.Run(fmt.Sprint(store, "/", sessions), func(b *testing.B) { benchmarkDirectory(b, store == "redis", sessions) })
		}
	}
}

func benchmarkDirectory(b *testing.B, shared bool, sessions int) {
	binary, key := testenv.Build(b, "cmd/rendezvousd"), filepath.Join(b.TempDir(), "key")
	programs.Run(b, exec.Command(binary, "keygen", key))
	flags := []string{"--key-file", key, "--listen", "127.0.0.1:0", "--admin=", "--max-per-ip", "0", "--log-level", "error"}
	if shared {
		flags = append(flags, "--redis", redistest.Start(b).URL)
	}
	startNode := func() string {
		return programs.Start(b, exec.Command(binary, append(flags, "--state-dir", b.TempDir())...)).WaitForLine(`^punch://\S+`)
	}
	open := func(url string) *session.Client {
		c := mustSucceed(session.Open(url, punch.Config{Game: "benchmark", NoPortMapping: true}))
		b.Cleanup(func() { c.Close() })
		return c
	}
	homeURL := startNode()
	queriedURL := homeURL
	if shared {
		queriedURL = startNode()
	}
	swarm := mustSucceed(load.Start(b.Context(), load.Config{
		URL: mustSucceed(wire.ParseServerURL(homeURL)), Game: wire.Game{Name: "benchmark"}, Players: sessions, SessionSize: 1, FreeSlots: 7, Rate: 1000,
	}))
	b.Cleanup(swarm.Close)
	ctx, client := b.Context(), open(queriedURL)
	code := mustSucceed(open(homeURL).Host(ctx, session.Options{MaxPlayers: session.MaxPlayers})).Code()
	waitUntil(b, "the lobbies", func() bool { return mustSucceed(client.List(ctx, session.Query{})).Total == sessions })

	for name, call := range map[string]func() *session.Session{
		"search": func() *session.Session { mustSucceed(client.List(ctx, session.Query{Joinable: true})); return nil },
		"match":  func() *session.Session { return mustSucceed(client.QuickMatch(ctx, session.Options{})) },
		"join":   func() *session.Session { return mustSucceed(client.Join(ctx, code, session.Options{})) },
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				if s := call(); s != nil {
					b.StopTimer()
					s.Close()
					b.StartTimer()
				}
			}
		})
	}
}
