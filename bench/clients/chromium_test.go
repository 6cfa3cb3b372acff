//go:build linux

package clients

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/punchthrough-net/punchthrough/bench/internal/browser"
	"github.com/punchthrough-net/punchthrough/test/interop"
)

// echo opens a data channel between two relay-only peers, has 100 messages
// echoed, and says which candidates carried them.
const echo = `(async server => {
	const [a, b] = [0, 1].map(() => new RTCPeerConnection({iceServers: [server], iceTransportPolicy: "relay"}));
	const describe = async pc => {
		await pc.setLocalDescription();
		await new Promise(done => pc.onicecandidate = e => e.candidate || done());
		if (!pc.localDescription.sdp.includes("typ relay")) throw new Error("no relayed candidate");
		return pc.localDescription;
	};
	b.ondatachannel = ({channel}) => channel.onmessage = e => channel.send(e.data);
	const channel = a.createDataChannel("game");
	const opened = new Promise(done => channel.onopen = done);
	await b.setRemoteDescription(await describe(a));
	await a.setRemoteDescription(await describe(b));
	await opened;
	for (let i = 1; i <= 100; i++) {
		const message = "x".repeat(37 * i);
		channel.send(message);
		if (message !== await new Promise(done => channel.onmessage = e => done(e.data))) throw new Error("altered");
	}
	const stats = await a.getStats();
	const pair = stats.get([...stats.values()].find(s => s.type === "transport").selectedCandidatePairId);
	const local = stats.get(pair.localCandidateId), remote = stats.get(pair.remoteCandidateId);
	a.close(), b.close();
	return [local.relayProtocol, local.candidateType, remote.candidateType].join(" ");
})({urls: %q, username: %q, credential: %q})`

func TestChromiumDataChannel(t *testing.T) {
	browser.Isolate(t, "cmd/relayd", func(binary string) { testDataChannel(t, binary) })
}

func testDataChannel(t *testing.T, binary string) {
	// WebRTC ignores loopback, and requires a default route.
	const host = "198.51.100.1"
	browser.IP(t, "link add eth0 up type veth peer stub", "link set stub up", "address add "+host+"/24 dev eth0", "route add default dev eth0")
	relayd := interop.StartRelayd(t, binary, host)
	page := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "<title>relay</title>") }))
	defer page.Close()

	ctx := browser.Open(t, page.URL, chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true))
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	username, password := newCredentials("browser")
	for _, transport := range []string{"udp", "tcp"} {
		script := fmt.Sprintf(echo, fmt.Sprintf("turn:%v?transport=%s", relayd.Address, transport), username, password)
		path, err := chromedp.Run(ctx, chromedp.Evaluate[string](script, chromedp.EvalAwaitPromise))
		if expected := transport + " relay relay"; err != nil || path != expected {
			t.Errorf("got %q, %v; expected %q", path, err, expected)
		}
	}
}
