package session_test

import (
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/testing/testnet"
	"github.com/punchthrough-net/punchthrough/pkg/natsim"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

func TestFullServerEndsJoinsWithoutWaitingForTimeout(t *testing.T) {
	testnet.Run(t, 1, func(network *testnet.World) {
		network.Config.MaxPerIP = 1
		network.StartServer()
		t, w := network.T, world{network}
		site := w.Site(natsim.NAT{Kind: natsim.PortRestricted})
		w.newPlayerOn(site.Host(), punch.NewIdentity()).mustHost(session.Options{})
		client := w.newPlayerOn(site.Host(), punch.NewIdentity()).client
		// The first starts before the server's rejection, and the second after it.
		for range 2 {
			startedAt := time.Now()
			_, err := client.Host(t.Context(), session.Options{})
			expectError(t, err, punch.ErrServerFull)
			if elapsed := time.Since(startedAt); elapsed > 250*time.Millisecond {
				t.Errorf("the error took %v; expected at most 250ms", elapsed)
			}
		}
	})
}

func TestPeerLinkAloneStartsAndEndsOutageWhileServerIsDown(t *testing.T) {
	runScenario(t, 1, func(t *testing.T, w world) {
		guest := w.newGroup(2, session.Options{})[1]
		w.StopServer()
		time.Sleep(time.Minute)
		expectConnectivityEvents(t, guest, "")
		restore := guest.blockTraffic()
		time.Sleep(4 * time.Second)
		expectConnectivityEvents(t, guest, "Reconnecting")
		restore()
		time.Sleep(3 * time.Second)
		expectConnectivityEvents(t, guest, "Reconnected")
	})
}
