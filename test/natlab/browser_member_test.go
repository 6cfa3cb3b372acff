//go:build lab && linux

package natlab

import (
	"encoding/hex"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/testing/browser"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

const (
	memberProgram = "test/natlab/testdata/member"
	// memberTimeout bounds each wait for a member. It allows for a browser's cold start on a busy machine.
	memberTimeout = 90 * time.Second
	// hiddenTabVariable holds the duration of [TestHiddenTabStaysAMember].
	hiddenTabVariable = "HIDDEN_TAB"
)

// A sessionMember is memberProgram, running natively or in a page.
type sessionMember struct {
	t         *testing.T
	readLines func() []string
	// crash ends the program without a leave.
	crash func()
	id    int
	code  string
}

// A memberStatus is a member's count of its own messages, and by member ID of those that it has applied as the host
// and received from everyone.
type memberStatus struct {
	Sent              int
	Applied, Received []int
}

func startNativeMember(t *testing.T, m *Machine, args ...string) *sessionMember {
	t.Helper()
	process := m.StartCommand("../"+memberProgram, args...)
	return newSessionMember(t, func() { process.Stop(os.Kill) }, func() []string { return cutPrefixes(process.Stdout(), "") })
}

func startPageMember(t *testing.T, b *browser.Browser, args ...string) *sessionMember {
	t.Helper()
	page := b.Run(t, browser.BuildProgram(t, memberProgram), args...)
	return newSessionMember(t, page.Close, page.Lines)
}

// newSessionMember waits until the member has joined. A fault that it prints fails t.
func newSessionMember(t *testing.T, crash func(), readLines func() []string) *sessionMember {
	t.Helper()
	m := &sessionMember{t: t, crash: crash, readLines: readLines}
	t.Cleanup(func() {
		if faults := m.findLines("fault"); len(faults) > 0 {
			t.Errorf("member %d printed faults: %.500q", m.id, faults)
		}
	})
	m.code = m.waitForLine("joined ")
	m.id, _ = strconv.Atoi(m.waitForLine("member "))
	return m
}

// findLines returns the remainder of each line that starts with prefix.
func (m *sessionMember) findLines(prefix string) (rests []string) {
	for _, line := range m.readLines() {
		if rest, ok := strings.CutPrefix(line, prefix); ok {
			rests = append(rests, rest)
		}
	}
	return rests
}

// waitForLine returns the remainder of the first line that starts with prefix.
func (m *sessionMember) waitForLine(prefix string) string {
	m.t.Helper()
	pollUntil(m.t, fmt.Sprintf("member %d printing %q", m.id, prefix), func() bool {
		if errorLines := m.findLines("error "); len(errorLines) > 0 {
			m.t.Fatalf("member %d failed: %s", m.id, errorLines[0])
		}
		return len(m.findLines(prefix)) > 0
	})
	return m.findLines(prefix)[0]
}

func (m *sessionMember) readStatus() (status memberStatus) {
	m.t.Helper()
	m.waitForLine("status ")
	lines := m.findLines("status ")
	must(m.t, json.Unmarshal([]byte(lines[len(lines)-1]), &status))
	return status
}

// pollUntil fails t unless condition becomes true within memberTimeout.
func pollUntil(t *testing.T, description string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(memberTimeout); !condition(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out after %v waiting for %s", memberTimeout, description)
		}
	}
}

// expectMessagesFlow waits until the next second of messages of each of members has been applied by the
// first, which is the host, and received by all the others.
func expectMessagesFlow(t *testing.T, members ...*sessionMember) {
	t.Helper()
	const messageCount = 20
	numbers := make([]int, len(members))
	for index, sender := range members {
		numbers[index] = sender.readStatus().Sent + messageCount
	}
	for index, sender := range members {
		pollUntil(t, fmt.Sprintf("message %d of member %d", numbers[index], sender.id), func() bool {
			return members[0].readStatus().Applied[sender.id] >= numbers[index] && !slices.ContainsFunc(members, func(m *sessionMember) bool {
				return m != sender && m.readStatus().Received[sender.id] < numbers[index]
			})
		})
	}
}

func TestBrowsersAreFullMembersOfASession(t *testing.T) {
	t.Parallel()
	lab := New(t)
	server := "-server=" + lab.Server().URL
	firstBrowser := browser.Start(t, lab.Site(PortRestricted).Machine(), browser.Chromium)
	secondBrowser := browser.Start(t, lab.Site(Random).Machine(), browser.Chromium)
	firstNative := startNativeMember(t, lab.Site(Leaky).Machine(), server)
	code := "-code=" + firstNative.code
	firstPage := startPageMember(t, firstBrowser, server, code)
	secondPage := startPageMember(t, secondBrowser, server)
	if count := secondPage.waitForLine("listed "); count != "1" || secondPage.code != firstNative.code {
		t.Fatalf("the page listed %s sessions and matched %s; expected 1 and %s", count, secondPage.code, firstNative.code)
	}
	secondNative := startNativeMember(t, lab.Site(Sequential).Machine(), server, code)
	members := []*sessionMember{firstNative, firstPage, secondPage, secondNative}
	expectMessagesFlow(t, members...)

	for range 2 { // the native host, and then the page that took over
		members[0].crash()
		members = members[1:]
		members[0].waitForLine("restored")
		expectMessagesFlow(t, members...)
	}
	if hosts := secondNative.findLines("host "); !slices.Equal(hosts, []string{"1", "2", "3"}) {
		t.Errorf("the hosts were %q, expected members 1, 2 and 3", hosts)
	}
	for _, m := range members {
		if senders := m.findLines("lost "); slices.Contains(senders, "3") || slices.Contains(senders, "4") {
			t.Errorf("member %d lost messages from %q, expected none from a survivor", m.id, senders)
		}
	}

	// A tab leaves as it closes, and its identity joins again.
	identity, err := punch.NewIdentity().MarshalBinary()
	must(t, err)
	tabURL := firstBrowser.ProgramURL(memberProgram, server, code, "-silent", "-leave", "-identity="+hex.EncodeToString(identity))
	for _, id := range []string{"5", "6"} {
		closeTab := firstBrowser.OpenTab(t, tabURL)
		secondNative.waitForLine("arrived " + id)
		if id == "6" {
			time.Sleep(3 * time.Second) // usually long enough for the link to move from the WebSocket to UDP
		}
		expectMessagesFlow(t, members...)
		closeTab()
		if reason := secondNative.waitForLine("left " + id + " "); reason != session.ErrLeft.Error() {
			t.Errorf("member %s went with %q, expected %q", id, reason, session.ErrLeft)
		}
	}
}

// With HIDDEN_TAB=6m this reaches Chromium's intensive throttling, which starts after five minutes.
func TestHiddenTabStaysAMember(t *testing.T) {
	duration, err := time.ParseDuration(os.Getenv(hiddenTabVariable))
	if err != nil {
		t.Skipf("set %s to a duration, such as 6m", hiddenTabVariable)
	}
	lab := New(t)
	server := "-server=" + lab.Server().URL
	office := lab.Site(PortRestricted)
	office.Router.Block("meta l4proto udp")
	hostBrowser, guestBrowser := browser.Start(t, office.Machine(), browser.Chromium), browser.Start(t, lab.Site(Random).Machine(), browser.Chromium)
	// Chromium also lowers the priority of a hidden tab, which a busy machine then stops for seconds.
	host := startPageMember(t, hostBrowser, server, "-host-timeout=30s")
	code := "-code=" + host.code
	guest, native := startPageMember(t, guestBrowser, server, code), startNativeMember(t, lab.Site(Leaky).Machine(), server, code)
	// This page receives no packet that could wake it, and has no RTCPeerConnection, which would exempt it from intensive throttling.
	idleBrowser := browser.Start(t, office.Machine(), browser.Chromium)
	idleServer := "-server=" + lab.Server().URL
	idle := startPageMember(t, idleBrowser, idleServer, "-silent", "-no-webrtc")
	idleBrowser.OpenTab(t, "about:blank")
	hostBrowser.OpenTab(t, "about:blank")
	guestBrowser.OpenTab(t, "about:blank")
	time.Sleep(duration)

	expectMessagesFlow(t, host, guest, native)
	if changes := slices.Concat(native.findLines("host "), native.findLines("away "), native.findLines("left "), native.findLines("lost ")); len(changes) != 1 {
		t.Errorf("the native member saw the changes %q, expected only its first host", changes)
	}
	joiner := startNativeMember(t, lab.Site(Leaky).Machine(), idleServer, "-silent")
	if joiner.code != idle.code || joiner.waitForLine("host ") != "1" {
		t.Errorf("a quick match joined %s, expected the idle page's session %s", joiner.code, idle.code)
	}
	t.Logf("the idle page's second member has the ID %d; above 2, its lease expired and it restored the session", joiner.id)
	for name, page := range map[string]*sessionMember{"host": host, "guest": guest, "idle page": idle} {
		longestSeconds := 0
		for _, text := range page.findLines("throttled ") {
			seconds, _ := strconv.Atoi(text)
			longestSeconds = max(longestSeconds, seconds)
		}
		t.Logf("the longest period of the %s's 100 ms timer was %d s", name, longestSeconds)
		if longestSeconds < 1 || page == idle && duration >= 6*time.Minute && longestSeconds < 30 {
			t.Errorf("the browser did not throttle the %s's timers", name)
		}
	}
}
