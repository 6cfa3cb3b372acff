package session_test

import (
	"context"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/pkg/natsim"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

func openLANClient(t *testing.T, machine *natsim.Host) *session.Client {
	client := mustGet(session.Open(session.LAN, punch.Config{Network: machine, Game: "test"}))
	t.Cleanup(func() { client.Close() })
	return client
}

func expectNoOpenSockets(t *testing.T, machine *natsim.Host) {
	t.Helper()
	if count := machine.OpenSockets(); count != 0 {
		t.Errorf("%d sockets stay open", count)
	}
}

func TestLANClientStartsSessionsWithoutWaiting(t *testing.T) {
	runLAN(t, 1, func(t *testing.T, h testLAN) {
		hostMachine, guestMachine := h.Host(), h.Host()
		hostClient, guestClient := openLANClient(t, hostMachine), openLANClient(t, guestMachine)
		host := &player{t: t, Session: hostClient.StartHost(session.Options{Public: true})}
		waitForEvent[session.Joined](host)
		if page := mustGet(guestClient.List(t.Context(), session.Query{})); page.Total != 1 {
			t.Fatalf("listed %+v; expected one session", page)
		}

		startedAt := time.Now()
		guest := &player{t: t, Session: guestClient.StartQuickMatch(session.Options{})}
		readable, done := guest.Readable(), guest.Done()
		expectError(t, guest.SendToHost(nil, punch.Reliable), session.ErrNotJoined)
		if event := guest.Poll(); event != nil || time.Since(startedAt) != 0 {
			t.Fatalf("got %v after %v; expected no event and no wait", event, time.Since(startedAt))
		}
		<-readable
		if event := guest.Poll(); event != (session.Joined{}) || guest.Code() != host.Code() {
			t.Fatalf("got %v in %q; expected Joined in %q", event, guest.Code(), host.Code())
		}
		mustSucceed(guest.SendToHost([]byte("hello"), punch.Reliable))
		mustSucceed(guestClient.Close())
		<-done
		if message := waitForEvent[session.Message](host); string(message.Data) != "hello" {
			t.Errorf("the host got %+v", message)
		}
		expectError(t, waitForEvent[session.MemberLeft](host).Err, session.ErrLeft)
		expectError(t, guestClient.StartHost(session.Options{}).Err(), punch.ErrClosed)
		expectNoOpenSockets(t, guestMachine)
		mustSucceed(host.Close())
		expectNoOpenSockets(t, hostMachine)
	})
}

func TestLANClientReportsFailedStartAsOnlyEvent(t *testing.T) {
	runLAN(t, 1, func(t *testing.T, h testLAN) {
		machine := h.Host()
		client := openLANClient(t, machine)
		for expected, s := range map[error]*session.Session{
			punch.ErrUnknownCode: client.StartJoin("K7QD-4MZX", session.Options{}),
			session.ErrInvalid:   client.StartHost(session.Options{Game: "other"}),
		} {
			expectError(t, mustGet(s.Next(t.Context())).(session.Ended).Err, expected)
			_, err := s.Next(t.Context())
			expectError(t, err, expected)
			expectError(t, s.SetReady(true), expected)
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		_, err := client.Join(ctx, "K7QD-4MZX", session.Options{})
		expectError(t, err, context.DeadlineExceeded)
		expectNoOpenSockets(t, machine)
	})
}

func TestLANClientStartIsCancellableAtEveryStep(t *testing.T) {
	runLAN(t, 1, func(t *testing.T, h testLAN) {
		host, machine := h.mustHost(h.Host(), session.Options{}), h.Host()
		for delay, hasJoined := time.Duration(0), false; !hasJoined; delay += delay/4 + 100*time.Microsecond {
			client := openLANClient(t, machine)
			s := client.StartJoin(host.Code(), session.Options{})
			time.Sleep(delay)
			hasJoined = s.Me() != 0
			mustSucceed(client.Close())
			expectError(t, s.Err(), session.ErrLeft)
			expectNoOpenSockets(t, machine)
			time.Sleep(propagationDelay)
			if count := len(host.Members()); count != 1 {
				t.Fatalf("after a close at %v the session has %d members; expected 1", delay, count)
			}
		}
	})
}
