package session_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/pkg/natsim"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/punchtest"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

// An entryCall enters a session and returns it, or returns nil when ctx ends.
type entryCall func(ctx context.Context, w *punchtest.World, code string, options session.Options) *session.Session

func ignoreError(s *session.Session, _ error) *session.Session { return s }

var entryCalls = map[string]entryCall{
	"Join": func(ctx context.Context, w *punchtest.World, code string, options session.Options) *session.Session {
		return ignoreError(session.Join(ctx, w.Server.URL, code, options))
	},
	"Host": func(ctx context.Context, w *punchtest.World, _ string, options session.Options) *session.Session {
		return ignoreError(session.Host(ctx, w.Server.URL, options))
	},
	"QuickMatch": func(ctx context.Context, w *punchtest.World, _ string, options session.Options) *session.Session {
		return ignoreError(session.QuickMatch(ctx, w.Server.URL, options))
	},
	"JoinTimeout": func(ctx context.Context, w *punchtest.World, code string, options session.Options) *session.Session {
		deadline, _ := ctx.Deadline()
		options.Endpoint.JoinTimeout = time.Until(deadline)
		return ignoreError(session.Join(context.WithoutCancel(ctx), w.Server.URL, code, options))
	},
	"Client.Join": func(ctx context.Context, w *punchtest.World, code string, options session.Options) *session.Session {
		return ignoreError(w.Client(options.Endpoint.Network.(*natsim.Host), punch.Config{}).Join(ctx, code, options))
	},
	"Client.Close": func(ctx context.Context, w *punchtest.World, code string, options session.Options) *session.Session {
		client := w.Client(options.Endpoint.Network.(*natsim.Host), punch.Config{})
		s := client.StartJoin(code, options)
		<-ctx.Done()
		isJoined := s.Me() != 0
		client.Close()
		if isJoined {
			return s
		}
		return nil
	},
	"Leave": func(ctx context.Context, w *punchtest.World, _ string, options session.Options) *session.Session {
		s := w.Client(options.Endpoint.Network.(*natsim.Host), punch.Config{}).StartHost(options)
		<-ctx.Done()
		s.Leave()
		return nil
	},
}

func TestCancelledEntryLeavesNoMemberOrSession(t *testing.T) {
	for name, join := range entryCalls {
		t.Run(name, func(t *testing.T) {
			punchtest.Run(t, func(t *testing.T, w *punchtest.World) {
				host := newTestGroup(t, w, 1, session.Options{Public: true})[0]
				for delay := 5 * time.Millisecond; delay < 130*time.Millisecond; delay += 15 * time.Millisecond {
					ctx, cancel := context.WithTimeout(t.Context(), delay)
					start := time.Now()
					s := join(ctx, w, host.Code(), session.Options{Public: true, Endpoint: punch.Config{Network: w.Home()}})
					cancel()
					if s != nil {
						mustSucceed(s.Close())
					} else if elapsed := time.Since(start); elapsed > delay+500*time.Millisecond {
						t.Errorf("cancelled after %v, the call returned after %v", delay, elapsed)
					}
					time.Sleep(200 * time.Millisecond)
					page := mustGet(host.client.List(t.Context(), session.Query{}))
					if len(host.Members()) != 1 || len(page.Sessions) != 1 {
						t.Fatalf("cancelled after %v: %d members and %d sessions; expected 1 of each", delay, len(host.Members()), len(page.Sessions))
					}
				}
			})
		})
	}
}

func TestCancelledJoinFreesSlotDespiteOutage(t *testing.T) {
	for outage, limit := range map[time.Duration]time.Duration{40 * time.Millisecond: time.Second, time.Hour: 7 * time.Second} {
		t.Run(fmt.Sprint(outage), func(t *testing.T) {
			punchtest.Run(t, func(t *testing.T, w *punchtest.World) {
				host := newTestGroup(t, w, 1, session.Options{})[0]
				joiner := &player{machine: w.Home()}
				time.AfterFunc(78*time.Millisecond, func() { time.AfterFunc(outage, joiner.blockTraffic()) })
				ctx, cancel := context.WithTimeout(t.Context(), 80*time.Millisecond)
				defer cancel()
				_, err := session.Join(ctx, w.Server.URL, host.Code(), session.Options{Endpoint: punch.Config{Network: joiner.machine}})
				expectError(t, err, context.DeadlineExceeded)
				time.Sleep(limit)
				if events := host.drainEvents(); len(filterEvents[session.MemberJoined](events)) != 1 || len(host.Members()) != 1 {
					t.Errorf("the host has members %+v after events %+v", host.Members(), events)
				}
			})
		})
	}
}

func TestCancelledJoinFreesPartyReservations(t *testing.T) {
	punchtest.Run(t, func(t *testing.T, w *punchtest.World) {
		host := newTestGroup(t, w, 1, session.Options{})[0]
		leader := newTestGroup(t, w, 3, session.Options{})[0]
		ctx, cancel := context.WithTimeout(t.Context(), 30*time.Millisecond)
		defer cancel()
		_, err := leader.client.Join(ctx, host.Code(), session.Options{Party: leader.Session})
		expectError(t, err, context.DeadlineExceeded)
		time.Sleep(200 * time.Millisecond)
		if members := host.Members(); len(members) != 1 {
			t.Errorf("the host has members %+v; expected only itself", members)
		}
	})
}

func TestCloseReturnsDeliveryErrorAfterBackgroundRelease(t *testing.T) {
	punchtest.Run(t, func(t *testing.T, w *punchtest.World) {
		host := newTestGroup(t, w, 1, session.Options{})[0]
		guest := &player{machine: w.Home()}
		guest.Session = mustGet(session.Join(t.Context(), w.Server.URL, host.Code(), session.Options{Endpoint: punch.Config{Network: guest.machine}}))
		time.Sleep(time.Second)
		guest.blockTraffic()
		mustSucceed(guest.SendToHost([]byte("undeliverable"), punch.Reliable))
		guest.Leave()
		<-guest.Done()
		time.Sleep(time.Minute)
		if guest.Close() == nil {
			t.Error("Close returned nil; expected an error for the undelivered message")
		}
	})
}
