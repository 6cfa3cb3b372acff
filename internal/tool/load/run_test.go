package load_test

import (
	"encoding/json"
	"errors"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/internal/testing/testnet"
	"github.com/punchthrough-net/punchthrough/internal/tool/load"
)

// limitedNetwork runs out of sockets.
type limitedNetwork struct {
	socket.Network
	left int
}

func (n *limitedNetwork) ListenUDP(local netip.AddrPort) (socket.Conn, error) {
	n.left--
	if n.left < 0 {
		return nil, errors.New("too many open files")
	}
	return n.Network.ListenUDP(local)
}

func TestRunUsesAvailableSocketsAndLeaksNothing(t *testing.T) {
	testnet.Run(t, 1, func(w *testnet.World) {
		w.StartServer()
		c := newConfig(w, 100, 4)
		c.Network = &limitedNetwork{c.Network, 16}
		var progress, printed strings.Builder
		mustGet(0, mustGet(load.Run(w.T.Context(), c, 5*time.Second, &progress)).Print(&printed, true))
		var report load.Report
		mustGet(0, json.Unmarshal([]byte(printed.String()), &report))
		if report.In != 16 || report.Playing != 8 || report.Seconds != 7 || report.JoinMedianMillis != 2000*testnet.RTT.Seconds() {
			t.Errorf("the report is %s", &printed)
		}
		for _, expected := range []string{"--max-per-ip 0", "Only 16 sockets", "16 of 16 in"} {
			if !strings.Contains(progress.String(), expected) {
				t.Errorf("%q does not say %q", &progress, expected)
			}
		}
		time.Sleep(time.Second)
		if w.Metric("rendezvous_clients")+w.Metric("rendezvous_sessions") != 0 {
			t.Error("the server still holds players")
		}
	})
}

func TestRunEndsWhenServerIsUnresponsive(t *testing.T) {
	for _, sessionSize := range []int{0, 4} {
		testnet.Run(t, 1, func(w *testnet.World) {
			w.StartServer()
			w.StopServer()
			report := mustGet(load.Run(w.T.Context(), newConfig(w, 8, sessionSize), time.Hour, &strings.Builder{}))
			if report.Failed != 8 || report.Reasons["the server did not answer"] == 0 || report.Seconds > 65 {
				t.Errorf("the report is %+v", report)
			}
		})
	}
}

func TestOutOfRangeConfigIsRejected(t *testing.T) {
	for expected, c := range map[string]load.Config{
		"number of players": {Players: load.MaxPlayers + 1, Rate: 1},
		"size of a session": {Players: 1, SessionSize: 251, Rate: 1},
		"share of sessions": {Players: 1, PlayingPercent: -1, Rate: 1},
		"1 tokens":          {Players: 2, SessionSize: 2, Rate: 1, Tokens: []string{"a"}},
		"rate":              {Players: 1},
	} {
		if _, err := load.Start(t.Context(), c); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("got %v; expected an error about the %s", err, expected)
		}
	}
}

func TestArrivalRateIsTheRateReached(t *testing.T) {
	testnet.Run(t, 1, func(w *testnet.World) {
		w.StartServer()
		measureRate := func() float64 {
			c := newConfig(w, 100, 0)
			c.Rate = 40
			swarm := mustGet(load.Start(w.T.Context(), c))
			defer swarm.Close()
			time.Sleep(time.Minute)
			return swarm.ArrivalRate()
		}
		withServer := measureRate()
		w.StopServer()
		if withoutServer := measureRate(); withServer < 39.9 || withServer > 40.1 || withoutServer == 0 || withoutServer > 10 {
			t.Errorf("the rate is %v with a server and %v without; expected 40, and from 0 to 10", withServer, withoutServer)
		}
	})
}
