package session_test

import (
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

// BenchmarkBroadcast sends a frame of reliable 100-byte messages from the host
// over loopback, and waits until every member, all in this process, has read them.
func BenchmarkBroadcast(b *testing.B) {
	const perFrame = 8
	for _, size := range []int{8, 64, session.MaxPlayers} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			url, stop := exampleServer()
			defer stop()
			options := session.Options{MaxPlayers: size, HostTimeout: time.Minute}
			host := mustGet(session.Host(b.Context(), url, options))
			defer host.Close()
			var unread, members sync.WaitGroup
			for range size - 1 {
				s := mustGet(session.Join(b.Context(), url, host.Code(), options))
				members.Go(func() {
					for event := range s.Events() {
						if _, ok := event.(session.Message); ok {
							unread.Done()
						}
					}
					s.Close()
				})
			}
			data := make([]byte, 100)
			var sending time.Duration
			broadcast := func() {
				unread.Add(perFrame * (size - 1))
				start := time.Now()
				for range perFrame {
					mustSucceed(host.SendToAll(data, punch.Reliable))
				}
				sending += time.Since(start)
				unread.Wait()
			}
			for len(host.Members()) < size {
				mustGet(host.Next(b.Context()))
			}
			broadcast()
			sending = 0
			b.ReportAllocs()
			for b.Loop() {
				broadcast()
			}
			deliveries := float64(b.N * perFrame * (size - 1))
			b.ReportMetric(float64(b.Elapsed())/deliveries, "ns/delivery")
			b.ReportMetric(float64(sending)/deliveries, "send-ns/delivery")
			mustSucceed(host.End(""))
			members.Wait()
		})
	}
}
