//go:build lab && linux

package natlab

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/punchthrough-net/punchthrough/internal/client/traversal"
	"github.com/punchthrough-net/punchthrough/internal/testing/browser"
	"github.com/punchthrough-net/punchthrough/internal/testing/firstrelease"
	"github.com/punchthrough-net/punchthrough/internal/testing/testenv"
)

// A browserLab has one server, and browsers that its subtests share, one subtest at a time.
type browserLab struct {
	*Lab
	server *Server
	// nativeProgram imports punchweb.
	nativeProgram string
	// chromiums has one pool for each side of a match.
	chromiums [2]ChromiumPool
}

func (l *browserLab) addNative(nat NAT) Launcher {
	return l.Site(nat).Machine().NativeLauncher(l.nativeProgram)
}

func (l *browserLab) startMatch(t *testing.T, host, joiner Launcher) EchoMatch {
	hosting := host(t, l.server.URL)
	return EchoMatch{hosting, joiner(t, l.server.URL, hosting.WaitForValue("code"))}
}

// expectReasons waits until the host and the joiner are on path for those reasons, and then plays.
func expectReasons(t *testing.T, match EchoMatch, path Path, hostReason, joinerReason traversal.Reason) {
	t.Helper()
	if !pollCondition(2*WaitTimeout, func() bool {
		host, joiner := match.Statuses()
		return host == string(path)+" "+hostReason.String() && joiner == string(path)+" "+joinerReason.String()
	}) {
		host, joiner := match.Statuses()
		t.Fatalf("the host reports %q and the joiner %q; expected %s with %q and %q", host, joiner, path, hostReason, joinerReason)
	}
	match.Play(10)
}

func expectDataChannel(t *testing.T, match EchoMatch) {
	t.Helper()
	expectReasons(t, match, Direct, traversal.Punched, traversal.Punched)
}

// expectOutcome requires a direct path for the pairs that ICE can connect, and otherwise the relay.
func expectOutcome(t *testing.T, match EchoMatch, a, b NAT) {
	t.Helper()
	if (pair{[]NAT{a}, []NAT{b}}).rateDifficulty() == easy {
		expectDataChannel(t, match)
	} else {
		expectReasons(t, match, Relay, traversal.ICEFailed, traversal.ICEFailed)
	}
}

func TestBrowserPaths(t *testing.T) {
	l := &browserLab{Lab: New(t)}
	l.server, l.nativeProgram = l.Server(), BuildEchoPlayer(t, testenv.ModuleRoot(t), "punchweb")
	l.server.Machine.Firewall("udp dport 3478", "tcp dport 3478")
	l.chromiums = [2]ChromiumPool{{Lab: l.Lab}, {Lab: l.Lab}}

	t.Run("NativeBehindEachNAT", l.testNativeBehindEachNAT)
	t.Run("TwoBrowsers", l.testTwoBrowsers)
	t.Run("Firefox", l.testFirefox)
	t.Run("SameLAN", l.testSameLAN)
	t.Run("FallbackAndReturn", l.testFallbackAndReturn)
	t.Run("UDPBlocked", l.testUDPBlocked)
	t.Run("RelayOnly", l.testRelayOnly)
	t.Run("NativeWithoutWebRTC", l.testNativeWithoutWebRTC)
}

// testNativeBehindEachNAT plays all 49 pairs. One page hosts seven native players at a time.
func (l *browserLab) testNativeBehindEachNAT(t *testing.T) {
	var natives []Launcher
	for _, nat := range NATs {
		natives = append(natives, l.addNative(nat))
	}
	for _, browserNAT := range NATs {
		t.Run(string(browserNAT), func(t *testing.T) {
			host := l.chromiums[0].Select(browserNAT).Launch(t, l.server.URL)
			var matches []EchoMatch
			for _, launch := range natives {
				matches = append(matches, EchoMatch{host, launch(t, l.server.URL, host.WaitForValue("code"))})
			}
			for index, match := range matches {
				expectOutcome(t, match, browserNAT, NATs[index])
			}
		})
	}
}

// testTwoBrowsers has each kind of NAT, with the hardest other kind that ICE can traverse. bench/browser has all pairs.
func (l *browserLab) testTwoBrowsers(t *testing.T) {
	for _, nats := range [][2]NAT{
		{Public, Random}, {Sequential, FullCone}, {Restricted, Random}, {PortRestricted, PortRestricted},
		{PortRestricted, Leaky}, {Leaky, Leaky}, {Random, PortRestricted},
	} {
		t.Run(string(nats[0]+"_"+nats[1]), func(t *testing.T) {
			host, joiner := l.chromiums[0].Select(nats[0]).Launch, l.chromiums[1].Select(nats[1]).Launch
			match := l.startMatch(t, host, joiner)
			// Both browsers must send within the lab's delay of each other, which a busy machine leaves to chance.
			for retry := 0; nats == [2]NAT{Leaky, Leaky} && retry < 4 && !match.WaitForPath(WaitTimeout/2, Direct); retry++ {
				t.Log("no attempt of this connection has succeeded")
				match = l.startMatch(t, host, joiner)
			}
			expectOutcome(t, match, nats[0], nats[1])
		})
	}
}

func (l *browserLab) testFirefox(t *testing.T) {
	firefox, chromium := l.BrowserSite(PortRestricted, browser.Firefox), l.chromiums[0].Select(PortRestricted)
	expectDataChannel(t, l.startMatch(t, l.addNative(PortRestricted), firefox.Launch))
	expectDataChannel(t, l.startMatch(t, firefox.Launch, chromium.Launch))
	expectDataChannel(t, l.startMatch(t, chromium.Launch, firefox.Launch))
}

func (l *browserLab) testSameLAN(t *testing.T) {
	home := l.chromiums[0].Select(PortRestricted)
	match := l.startMatch(t, home.Machine().NativeLauncher(l.nativeProgram), home.Launch)
	expectReasons(t, match, Direct, traversal.SameNetwork, traversal.SameNetwork)
}

// testFallbackAndReturn also shows that a path which is reported as direct does not need the server.
func (l *browserLab) testFallbackAndReturn(t *testing.T) {
	home, nativeSite := l.chromiums[0].Select(Restricted), l.Site(Random)
	match := l.startMatch(t, nativeSite.Machine().NativeLauncher(l.nativeProgram), home.Launch)
	expectDataChannel(t, match)
	l.Cut(home.Site, nativeSite)
	expectReasons(t, match, Relay, traversal.DirectLost, traversal.DirectLost)
	// The old channel cannot recover, because the native side's NAT gives its flow another port.
	nativeSite.Router.FlushMappings()
	l.RemoveCut(home.Site, nativeSite)
	expectDataChannel(t, match)
	l.Cut(nativeSite, l.server.Machine.Site)
	match.Play(50)
}

func (l *browserLab) testUDPBlocked(t *testing.T) {
	blocked := l.chromiums[0].Select(PortRestricted)
	blocked.Router.Block("meta l4proto udp")
	defer blocked.Router.Unblock()
	withNative := l.startMatch(t, l.addNative(PortRestricted), blocked.Launch)
	withBrowser := l.startMatch(t, blocked.Launch, l.chromiums[0].Select(Public).Launch)
	expectReasons(t, withNative, Relay, traversal.PeerNoUDP, traversal.NoUDP)
	expectReasons(t, withBrowser, Relay, traversal.NoUDP, traversal.PeerNoUDP)
}

// testRelayOnly counts the packets between the sites. A peer that had learned an address would check it.
func (l *browserLab) testRelayOnly(t *testing.T) {
	home, public, nativeSite := l.chromiums[0].Select(FullCone), l.chromiums[0].Select(Public), l.Site(Public)
	native := nativeSite.Machine().NativeLauncher(l.nativeProgram)
	hide := func(launch Launcher) Launcher {
		return func(t testing.TB, args ...string) *EchoPlayer {
			return launch(t, append([]string{"-relay-only"}, args...)...)
		}
	}
	l.Cut(home.Site, nativeSite)
	l.Cut(home.Site, public.Site)
	defer l.RemoveCut(home.Site, public.Site)
	matches := []EchoMatch{
		l.startMatch(t, hide(home.Launch), native), l.startMatch(t, hide(native), home.Launch),
		l.startMatch(t, public.Launch, hide(home.Launch)),
	}
	for _, match := range matches {
		expectReasons(t, match, Relay, traversal.RelayOnly, traversal.RelayOnly)
	}
	matches[len(matches)-1].Play(100)
	if count := l.CutDropCount(home.Site, nativeSite) + l.CutDropCount(home.Site, public.Site); count != 0 {
		t.Errorf("the players sent %d packets to each other's addresses", count)
	}
}

func (l *browserLab) testNativeWithoutWebRTC(t *testing.T) {
	root, released := testenv.ModuleRoot(t), t.TempDir()
	if err := firstrelease.ExtractSource(root, released); err != nil {
		testenv.SkipForMissing(t, err.Error())
	}
	must(t, os.CopyFS(filepath.Join(released, echoPlayerDirectory), os.DirFS(filepath.Join(root, echoPlayerDirectory))))
	machine, page := l.Site(FullCone).Machine(), l.chromiums[0].Select(Public).Launch
	withRelease := l.startMatch(t, machine.NativeLauncher(BuildEchoPlayer(t, released, "")), page)
	withCurrent := l.startMatch(t, page, machine.NativeLauncher(BuildEchoPlayer(t, root, "")))
	expectReasons(t, withCurrent, Relay, traversal.NoWebRTC, traversal.NoWebRTC)
	// The first release cannot tell a browser from a network that blocks UDP.
	expectReasons(t, withRelease, Relay, traversal.PeerNoUDP, traversal.NoWebRTC)
}
