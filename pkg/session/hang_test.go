package session_test

import (
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

var hangOptions = session.Options{HangTimeout: 2 * time.Second, HostChoice: session.BySeniority}

func TestHungHostIsReplacedWithoutLoss(t *testing.T) {
	runScenario(t, 1, func(t *testing.T, w world) {
		host := w.newPlayer().mustHost(hangOptions)
		guest := w.newPlayer().mustJoin(host.Code(), hangOptions)
		time.Sleep(time.Second)
		host.drainEvents()
		guest.drainEvents()
		mustSucceed(host.PublishState([]byte("state")))
		hungAt := time.Now()
		mustSucceed(guest.SendToHost([]byte("input"), punch.Reliable))

		changed := waitForEvent[session.HostChanged](guest)
		if delay := time.Since(hungAt); string(changed.State) != "state" || delay < 2*time.Second || delay > 3*time.Second {
			t.Errorf("got %+v after %v; expected the snapshot after 2 to 3 s", changed, delay)
		}
		if message := waitForEvent[session.Message](guest); string(message.Data) != "input" {
			t.Errorf("the new host read %q", message.Data)
		}
		expectOwner(t, host, host, guest)
	})
}

func TestHostIsKeptUnlessItHangsWithHangTimeout(t *testing.T) {
	for name, test := range map[string]struct {
		options session.Options
		loop    func(host *player)
	}{
		"no option": {session.Options{}, func(*player) {}},
		"waits for events": {hangOptions, func(host *player) {
			for range host.Events() {
				continue
			}
		}},
		"polls slowly": {hangOptions, func(host *player) {
			for sleepContext(host.t.Context(), 1900*time.Millisecond) {
				host.drainEvents()
			}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			runScenario(t, 1, func(t *testing.T, w world) {
				host := w.newPlayer().mustHost(test.options)
				go test.loop(host)
				guest := w.newPlayer().mustJoin(host.Code(), session.Options{})
				time.Sleep(30 * time.Second)
				if guest.Host() != host.Me() {
					t.Errorf("member %d hosts", guest.Host())
				}
			})
		})
	}
}

func TestHostingReachesOnlyMemberThatHasNotHung(t *testing.T) {
	runScenario(t, 1, func(_ *testing.T, w world) {
		last := w.newPlayer().mustHost(hangOptions)
		for range 4 {
			last = w.newPlayer().mustJoin(last.Code(), hangOptions)
		}
		for !last.IsHost() {
			waitForEvent[session.HostChanged](last)
		}
	})
}

func TestHangTimeoutBelowMinimumIsInvalid(t *testing.T) {
	runScenario(t, 1, func(t *testing.T, w world) {
		_, err := w.newPlayer().client.Host(t.Context(), session.Options{HangTimeout: 5})
		expectError(t, err, session.ErrInvalid, "HangTimeout is 5ns")
	})
}
