//go:build lab && linux

package npm

import (
	"flag"
	"fmt"
	"net/url"
	"sync"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

var gameTime = flag.Duration("game-time", 10*time.Second, "how long BenchmarkHostedGame measures")

// BenchmarkHostedGame measures a page that hosts 7 native players. In each frame at 60 Hz, each sends it 32 bytes, and it
// sends them all 200.
func BenchmarkHostedGame(b *testing.B) {
	const guestCount = 7
	chromium, baseURL := servePages(b)
	serverURL := startServer(b)
	page := chromium.Open(b, baseURL+"/benchmark.html?"+url.Values{"server": {serverURL}, "seconds": {fmt.Sprint(gameTime.Seconds())}}.Encode())
	page.WaitForLine("hosting")
	var guests sync.WaitGroup
	b.Cleanup(guests.Wait)
	for range guestCount {
		guest := quickMatch(b, serverURL, session.Options{Game: "benchmark"})
		guests.Go(func() { playFrames(guest) })
	}
	var pollMs, allMs, messageCount float64
	must(fmt.Sscan(page.WaitForLine("result "), &pollMs, &allMs, &messageCount))(b)
	b.ReportMetric(pollMs, "poll-ms/frame")
	b.ReportMetric(allMs, "all-ms/frame")
	b.ReportMetric(messageCount/guestCount, "received/sent")
}

// playFrames sends an input and reads every event at 60 Hz, until s ends.
func playFrames(s *session.Session) {
	input := make([]byte, 32)
	for frames := time.Tick(time.Second / 60); s.SendToHost(input, punch.Unreliable) == nil; <-frames {
		for s.Poll() != nil {
			continue
		}
	}
}
