package facade

import (
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/testing/testenv"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/punchtest"
)

func TestPollingConnectionAllocatesNothingPerMessage(t *testing.T) {
	testenv.SkipUnderRace(t)
	punchtest.Run(t, func(t *testing.T, w *punchtest.World) {
		var registry Registry
		defer func() {
			registry.CloseAll()
			_ = registry.Finish(time.Minute, time.Sleep)
		}()
		listener, listenErr := w.Endpoint(w.Site().Host(), punch.Config{}).Host(t.Context())
		handle, openErr := registry.OpenEndpoint(w.Server.URL, Config{Network: w.Site().Host()})
		if listenErr != nil || openErr != nil {
			t.Fatal(listenErr, openErr)
		}
		guest, _ := Find[*Endpoint](&registry, handle)
		_, _ = guest.Join(listener.Code(), "")
		conn, err := listener.Accept(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		const messageCount = 200
		for range messageCount {
			_ = conn.TrySend([]byte("move"), punch.Reliable) // polledCount shows a failure
		}
		time.Sleep(5 * time.Second)
		guest.PollEvents(1, func(e *Event) bool { return e.Type == EventConnected })
		polledCount := 0
		allocationCount := testing.AllocsPerRun(messageCount-1, func() {
			polledCount += guest.PollEvents(1, func(e *Event) bool { return e.Type == EventMessage })
		})
		if polledCount != messageCount || allocationCount != 0 {
			t.Errorf("polled %d messages with %v allocations each; expected %d with none", polledCount, allocationCount, messageCount)
		}
	})
}
