package session_test

import (
	"bytes"
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/internal/server/rendezvous"
	"github.com/punchthrough-net/punchthrough/internal/testing/testenv"
	"github.com/punchthrough-net/punchthrough/pkg/natsim"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

func TestEachRouteReachesItsRecipients(t *testing.T) {
	for _, mesh := range []bool{false, true} {
		t.Run(fmt.Sprint("mesh ", mesh), func(t *testing.T) {
			runScenario(t, 1, func(t *testing.T, w world) {
				players := w.newGroup(6, session.Options{Mesh: mesh, Teams: []session.Team{{Name: "red"}, {Name: "blue"}}, AutoBalance: true})
				if _, linked := players[4].Stats(players[5].Me()); mesh && !linked {
					t.Error("a mesh lacks a link")
				}
				for _, channel := range []punch.Channel{punch.Unreliable.Numbered(255), punch.Sequenced, punch.ReliableUnordered, punch.Reliable.Numbered(255)} {
					for _, from := range []*player{players[0], players[4]} { // both are red
						for _, test := range []struct {
							send func([]byte) error
							to   string
						}{
							{func(data []byte) error { return from.SendToHost(data, channel) }, "x....."},
							{func(data []byte) error { return from.SendTo(6, data, channel) }, ".....x"},
							{func(data []byte) error { return from.SendTo(1, data, channel) }, "x....."},
							{func(data []byte) error { return from.SendToTeam("blue", data, channel) }, ".x.x.x"},
							{func(data []byte) error { return from.SendToTeam("red", data, channel) }, "o.x.o."},
							{func(data []byte) error { return from.SendToAll(data, channel) }, "oxxxox"},
						} {
							mustSucceed(test.send([]byte("hi")))
							time.Sleep(200 * time.Millisecond)
							for i, p := range players {
								// An o gets it unless it is the sender.
								expected := ""
								if test.to[i] == 'x' || test.to[i] == 'o' && p != from {
									expected = fmt.Sprintf("%d:hi", from.Me())
								}
								if got := p.readMessages(); got != expected {
									t.Errorf("%v from %d to %s: member %d received %q", channel, from.Me(), test.to, p.Me(), got)
								}
							}
						}
					}
				}
			})
		})
	}
}

func TestLargestMessagesAreForwarded(t *testing.T) {
	runScenario(t, 1, func(t *testing.T, w world) {
		players := w.newGroup(3, session.Options{})
		for channel, size := range map[punch.Channel]int{punch.Reliable: session.MaxReliable, punch.Unreliable: session.MaxUnreliable} {
			data := bytes.Repeat([]byte{9}, size)
			mustSucceed(players[1].SendTo(players[2].Me(), data, channel))
			if message := waitForEvent[session.Message](players[2]); !bytes.Equal(message.Data, data) || message.Channel != channel {
				t.Errorf("%d bytes came on %v", len(message.Data), message.Channel)
			}
		}
	})
}

// The host may receive the server's update well before a member does.
func TestMessageNeverOvertakesItsCausingEvent(t *testing.T) {
	runScenario(t, 1, func(_ *testing.T, w world) {
		players := w.newGroup(2, session.Options{HostChoice: session.BySeniority})
		host, guest := players[0], players[1]
		restore := w.PartitionOneWay(w.Machine.Site(), guest.machine.Site())
		mustSucceed(host.Start())
		waitForEvent[session.Started](host)
		mustSucceed(host.SendToAll([]byte("go"), punch.Reliable))
		time.Sleep(300 * time.Millisecond)
		restore()
		waitForEvent[session.Started](guest)
		waitForEvent[session.Message](guest)
	})
}

func TestLateJoinerGetsSnapshotThenLaterMessages(t *testing.T) {
	runScenario(t, 1, func(t *testing.T, w world) {
		host := w.newPlayer(natsim.Leaky).mustHost(session.Options{LateJoins: true})
		state := bytes.Repeat([]byte{1}, session.MaxState)
		mustSucceed(host.Start())
		waitForEvent[session.Started](host)
		mustSucceed(host.SendToAll([]byte("before"), punch.Reliable))
		mustSucceed(host.PublishState(state))
		mustSucceed(host.SendToAll([]byte("since"), punch.Reliable))
		late := w.newPlayer(natsim.Leaky).mustJoin(host.Code(), session.Options{})
		waitForEvent[session.MemberJoined](host)
		mustSucceed(host.SendToAll([]byte("live"), punch.Reliable))
		for range 300 {
			mustSucceed(host.SendToAll([]byte("tick"), punch.Unreliable))
			time.Sleep(frame)
		}
		var story []string
		for _, event := range late.drainEvents() {
			if snapshot, ok := event.(session.Snapshot); ok && bytes.Equal(snapshot.State, state) {
				story = append(story, "snapshot")
			} else if message, ok := event.(session.Message); ok {
				story = append(story, string(message.Data))
			}
		}
		if got := strings.Join(story, " "); !strings.HasPrefix(got, "snapshot since live tick") {
			t.Errorf("it got %.60s", got)
		}
	})
}

func TestSlowMemberDelaysNoOtherAndIsDropped(t *testing.T) {
	runScenario(t, 1, func(t *testing.T, w world) {
		host := w.newPlayer().mustHost(session.Options{OnHostLoss: session.End})
		quick, slow := w.newPlayer().mustJoin(host.Code(), session.Options{}), w.newPlayer().mustJoin(host.Code(), session.Options{})
		time.Sleep(propagationDelay)
		slow.machine.Site().SetConditions(natsim.Conditions{BitsPerSecond: 200_000})
		for n := range 400 {
			mustSucceed(host.SendToAll(make([]byte, 30_000), punch.Reliable))
			sent := time.Now()
			waitForEvent[session.Message](quick)
			if n > 10 && time.Since(sent) > 100*time.Millisecond {
				t.Fatalf("message %d took %v", n, time.Since(sent))
			}
		}
		expectError(t, waitForEvent[session.Ended](slow).Err, session.ErrKicked, "too slow")
	})
}

func TestSenderFasterThanPathGetsBackpressure(t *testing.T) {
	runScenario(t, 1, func(t *testing.T, w world) {
		w.SetConditions(natsim.Conditions{Delay: 25 * time.Millisecond, BitsPerSecond: 20e6})
		players := w.newGroup(2, session.Options{OnHostLoss: session.End})
		for _, way := range [][2]*player{{players[0], players[1]}, {players[1], players[0]}} {
			from, to, received := way[0], way[1], 0
			for sent := 0; received < 120; time.Sleep(frame) {
				for sent < 120 && from.SendTo(to.Me(), make([]byte, 100_000), punch.Reliable) == nil {
					sent++
				}
				received += len(filterEvents[session.Message](to.drainEvents()))
				if to.Err() != nil {
					t.Fatal(to.Err())
				}
			}
		}
	})
}

func TestFloodFromOneMemberKicksNoOther(t *testing.T) {
	runScenario(t, 1, func(_ *testing.T, w world) {
		host := w.newPlayer().mustHost(session.Options{})
		flooder, victim := w.newPlayer().mustJoin(host.Code(), session.Options{}), w.newPlayer().mustJoin(host.Code(), session.Options{})
		victim.machine.Site().SetConditions(natsim.Conditions{BitsPerSecond: 6e6})
		for range 1000 {
			for flooder.SendTo(victim.Me(), make([]byte, 100_000), punch.Reliable) == nil { //nolint:revive // until backpressure
			}
			victim.drainEvents()
			time.Sleep(frame)
		}
		mustSucceed(victim.Err())
	})
}

func TestSessionHolds250Members(t *testing.T) {
	runScenario(t, 1, func(t *testing.T, w world) {
		full := func(n int) map[string]string {
			properties := map[string]string{}
			for i := range 32 {
				properties[fmt.Sprintf("%02d", i)] = strings.Repeat("x", n/32-2)
			}
			return properties
		}
		options := session.Options{PlayerName: strings.Repeat("x", session.MaxName), PlayerProperties: full(session.MaxPlayerProperties)}
		hosting := options
		hosting.MaxPlayers, hosting.Properties = session.MaxPlayers, full(session.MaxSessionProperties)
		players := []*player{w.newPlayer().mustHost(hosting)}
		size := testenv.SizeForRace(session.MaxPlayers, 20)
		for range size - 1 {
			p := w.newPlayer(natsim.Leaky)
			p.Session = p.client.StartJoin(players[0].Code(), options)
			players = append(players, p)
		}
		time.Sleep(3 * time.Second)
		mustSucceed(players[0].Start())
		time.Sleep(time.Second)
		w.StopServer()
		w.StartServer()
		time.Sleep(10 * time.Second)

		for _, p := range players {
			p.drainEvents()
		}
		players[0].blockTraffic()
		time.Sleep(time.Second)
		mustSucceed(players[10].SendToAll([]byte("hi"), punch.Reliable))
		time.Sleep(200 * time.Millisecond)
		for _, p := range players[1:] {
			if got := p.readMessages(); p != players[10] && got == "" || len(p.Info().Roster) != size || p.Host() == players[0].Me() {
				t.Fatalf("member %d received %q under host %d: %v", p.Me(), got, p.Host(), p.Err())
			}
		}
		// Leaving one by one would cost as much again as joining did.
		for _, p := range players[1:] {
			if p.Me() == p.Host() {
				mustSucceed(p.End(""))
			}
		}
		expectError(t, waitForEvent[session.Ended](players[10]).Err, session.ErrEnded)
	})
}

func TestTalkAllocatesNothing(t *testing.T) {
	testenv.SkipUnderRace(t)
	server := mustGet(rendezvous.Listen(rendezvous.Config{Network: socket.System, Listen: netip.MustParseAddrPort("127.0.0.1:0")}))
	go func() { _ = server.Serve() }()
	defer server.Close()
	host := mustGet(session.Host(t.Context(), server.URL().String(), session.Options{OnHostLoss: session.End}))
	defer host.Close()
	guest := mustGet(session.Join(t.Context(), server.URL().String(), host.Code(), session.Options{}))
	defer guest.Close()

	await := func(s *session.Session) {
		for {
			if event := s.Poll(); event == nil {
				<-s.Readable()
			} else if _, isMessage := event.(session.Message); isMessage {
				return
			}
		}
	}
	data := make([]byte, 100)
	mustSucceed(guest.SendToHost(data, punch.Reliable))
	await(host)
	// A reliable message to the host is also copied, to keep until every standby has it.
	if allocations := testing.AllocsPerRun(200, func() {
		mustSucceed(guest.SendToHost(data, punch.Unreliable))
		await(host)
		mustSucceed(host.SendToAll(data, punch.Reliable))
		for event := range guest.Events() {
			if _, isMessage := event.(session.Message); isMessage {
				break
			}
		}
	}); allocations != 0 {
		t.Errorf("%v allocations a round trip", allocations)
	}
}
