package rendezvous_test

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/server/quota"
	"github.com/punchthrough-net/punchthrough/internal/testing/testnet"
)

func runWithListBudget(t *testing.T, scenario func(t *testing.T, b browser)) {
	testnet.Run(t, 1, func(w *testnet.World) {
		w.Config.ListenHTTP = netip.MustParseAddrPort("[::]:80")
		w.Config.Quota = must(quota.Open(quota.Config{Monthly: 100e9, Shares: true, Lists: true}))
		w.T.Cleanup(func() { w.Config.Quota.Close() })
		w.StartServer()
		scenario(w.T, newBrowser(w))
	})
}

// An exchange is a response, with its size as received and what the budget was charged for it.
type exchange struct {
	*http.Response
	body              string
	received, charged int64
}

// newFetcher opens one connection, and returns a function that gets target on it with the tag etag.
func (b browser) newFetcher() func(target, etag string) exchange {
	conn := b.dialServer()
	b.T.Cleanup(func() { conn.Close() })
	return func(target, etag string) exchange {
		var raw bytes.Buffer
		before := b.Config.Quota.ListBalance(time.Now()).Left
		must(fmt.Fprintf(conn, "GET %s HTTP/1.1\r\nHost: server.test\r\nIf-None-Match: %s\r\n\r\n", target, etag))
		response, err := http.ReadResponse(bufio.NewReader(io.TeeReader(conn, &raw)), nil)
		must(0, err)
		defer response.Body.Close()
		body := must(io.ReadAll(response.Body))
		return exchange{response, string(body), int64(raw.Len()), before - b.Config.Quota.ListBalance(time.Now()).Left}
	}
}

func TestHTTPPageIsChargedItsSizeAndUnchangedPageIsNotSent(t *testing.T) {
	runWithListBudget(t, func(t *testing.T, b browser) {
		for i := range 49 {
			b.hostPublicSession("chess", fmt.Sprint("Friday night game ", i), "1")
		}
		fetch := b.newFetcher()
		expectExchange := func(e exchange, status int, maxSize int64) {
			t.Helper()
			t.Logf("status %d: %d bytes received, %d charged", e.StatusCode, e.received, e.charged)
			if e.StatusCode != status || e.received > maxSize || e.charged <= e.received || e.charged > e.received*11/10+250 {
				t.Errorf("status %d, %d bytes, charged %d; expected %d and at most %d bytes", e.StatusCode, e.received, e.charged, status, maxSize)
			}
		}
		first := fetch("/sessions?game=chess", "")
		etag := first.Header.Get("ETag")
		expectExchange(first, http.StatusOK, 12_000)
		expectExchange(fetch("/sessions?game=chess", etag), http.StatusNotModified, 250)
		expectExchange(fetch("/sessions?game=chess", `"other", W/`+etag), http.StatusNotModified, 250)
		expectExchange(fetch("/missing", etag), http.StatusNotFound, 400)
		b.hostPublicSession("chess", "one more", "1")
		expectExchange(b.newFetcher()("/sessions?game=chess", etag), http.StatusOK, 12_000)
	})
}

func TestSpentListBudgetGivesHTTPClientsCauseAndTime(t *testing.T) {
	runWithListBudget(t, func(t *testing.T, b browser) {
		tracker := b.Config.Quota
		_ = tracker.ChargeList(time.Now(), netip.MustParseAddr("192.0.2.1"), tracker.ListBalance(time.Now()).Left)
		time.Sleep(23 * time.Hour)
		games := tracker.Balance(time.Now())
		e := b.newFetcher()("/sessions", "")
		if e.StatusCode != http.StatusTooManyRequests || e.Header.Get("Retry-After") != "3600" ||
			!strings.Contains(e.body, `allowance for lists today; more comes at 00:00 UTC","retry_after":3600`) {
			t.Errorf("got %d, %v, %s", e.StatusCode, e.Header, e.body)
		}
		if actual := tracker.Balance(time.Now()); actual != games {
			t.Errorf("a refusal changed the balance of games from %+v to %+v", games, actual)
		}
		time.Sleep(time.Hour)
		if status := b.newFetcher()("/sessions", "").StatusCode; status != http.StatusOK {
			t.Errorf("after Retry-After the status is %d", status)
		}
	})
}
