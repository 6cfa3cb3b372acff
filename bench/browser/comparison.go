//go:build linux

package main

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/bench/internal/measure"
	"github.com/punchthrough-net/punchthrough/internal/testing/browser"
	"github.com/punchthrough-net/punchthrough/test/natlab"
)

const (
	peerServerPort = 9000
	// hertz is the rate at which page/player.js sends.
	hertz     = 60
	lossShare = 0.05
)

// A library has its name in page/player.js, and the URL of its server.
type library struct{ name, server string }

// A comparison has two Chromiums, each behind a port-restricted NAT, and one machine with every server.
type comparison struct {
	t            testing.TB
	lab          *natlab.Lab
	server       *natlab.Machine
	files        site
	host, joiner *browser.Browser
	ours, theirs library
}

func newComparison(t testing.TB, files site) *comparison {
	l := natlab.New(t)
	server := l.Server()
	peerServer := netip.AddrPortFrom(server.Machine.IPv4, peerServerPort)
	server.Machine.Start("node", peerJSDirectory+"/node_modules/.bin/peerjs", "--host", peerServer.Addr().String(), "--port", strconv.Itoa(peerServerPort))
	server.Machine.AwaitTCP(peerServer)
	startBrowser := func() *browser.Browser {
		return browser.Start(t, l.Site(natlab.PortRestricted).Machine(), browser.Chromium)
	}
	return &comparison{
		t: t, lab: l, server: server.Machine, files: files, host: startBrowser(), joiner: startBrowser(),
		ours: library{"punch", server.URL}, theirs: library{"peerjs", "http://" + peerServer.String()},
	}
}

// openPages opens a host and then a joiner, which sends messageCount messages. The site is served on a new
// port, so that the browsers reuse no connection and no compiled code.
func (c *comparison) openPages(l library, isReliable bool, messageCount int) (host, joiner *browser.Page) {
	var listener net.Listener
	measure.Check(c.server.Do(func() (err error) {
		listener, err = net.Listen("tcp", netip.AddrPortFrom(c.server.IPv4, 0).String())
		return err
	}))
	c.t.Cleanup(func() { listener.Close() })
	go http.Serve(listener, c.files) //nolint:errcheck // It returns when listener closes.
	query := url.Values{"library": {l.name}, "server": {l.server}, "reliable": {strconv.FormatBool(isReliable)}, "count": {strconv.Itoa(messageCount)}}
	pageURL := fmt.Sprintf("http://%v/index.html?", listener.Addr())
	host = c.host.Open(c.t, pageURL+query.Encode())
	query.Set("code", host.WaitForLine("code "))
	time.Sleep(time.Second) // the host's start must not compete with the joiner's for the processor
	return host, c.joiner.Open(c.t, pageURL+query.Encode())
}

// joinTimes has one element for each round, in ms. cold counts from the navigation, loaded and direct from
// the loaded code, and repeated from the start of a second join, whose code the browser has already compiled.
type joinTimes struct{ loaded, cold, direct, repeated []float64 }

func (c *comparison) timeJoin(l library, times *joinTimes) {
	host, joiner := c.openPages(l, true, 0)
	defer host.Close()
	defer joiner.Close()
	var loaded, cold, direct, repeated float64
	measure.Must(fmt.Sscan(joiner.WaitForLine("joined "), &loaded, &cold, &direct))
	measure.Must(fmt.Sscan(joiner.WaitForLine("joined "), &repeated))
	times.loaded, times.cold = append(times.loaded, loaded), append(times.cold, cold)
	times.direct, times.repeated = append(times.direct, direct), append(times.repeated, repeated)
}

func (c *comparison) compareFirstEchoes() {
	var ours, theirs joinTimes
	for range *roundCount {
		c.timeJoin(c.ours, &ours)
		c.timeJoin(c.theirs, &theirs)
	}
	reportMedians := func(what, conditions string, ours, theirs []float64, target measure.Target) {
		measure.Report(measure.Row{
			What: what, Case: conditions, Ours: measure.Median(ours), Peer: "PeerJS", Theirs: measure.Median(theirs), Target: target,
		})
	}
	reportMedians("Browser's first echo: median, ms", "code loaded", ours.loaded, theirs.loaded, measure.AtMost(0.5).Times())
	reportMedians("Browser's first echo: median, ms", "a page's second join", ours.repeated, theirs.repeated, measure.Target{})
	reportMedians("Browser's first echo: median, ms", "cold page load", ours.cold, theirs.cold, measure.Target{})
	reportMedians("Browser's direct path: median, ms", "code loaded", ours.direct, theirs.direct, measure.Target{})
}

// measureDelays returns the one-way delays in ms of the messages that arrived under loss, and the fraction that did not.
func (c *comparison) measureDelays(l library, isReliable bool) (delays []float64, lostShare float64) {
	messageCount := int(lossDuration.Seconds() * hertz)
	host, joiner := c.openPages(l, isReliable, messageCount)
	defer host.Close()
	defer joiner.Close()
	joiner.WaitForLine("joined ")
	c.lab.SetLoss(lossShare, 1)
	defer c.lab.SetLoss(0, 0)
	time.Sleep(*lossDuration)
	measure.Check(json.Unmarshal([]byte(host.WaitForLine("delays ")), &delays))
	return delays, 1 - float64(len(delays))/float64(messageCount)
}

func (c *comparison) compareDelays(isReliable bool) {
	// expectedLostShare is the network's own loss, which is no fault of unreliable messages.
	kind, peer, expectedLostShare := "reliable", "PeerJS", 0.0
	if !isReliable {
		kind, peer, expectedLostShare = "unreliable", "PeerJS, unordered", lossShare // PeerJS always retransmits
	}
	ours, ourLostShare := c.measureDelays(c.ours, isReliable)
	theirs, theirLostShare := c.measureDelays(c.theirs, isReliable)
	details := measure.NewDetails("One-way delay of "+kind+" messages between browsers, in ms", "LIBRARY", "MEDIAN", "P90", "P99", "WORST", "LOST")
	addDetails := func(name string, delays []float64, lostShare float64) {
		details.Add("%s\t%.0f\t%.0f\t%.0f\t%.0f\t%.1f%%", name, measure.Median(delays), measure.Quantile(delays, 0.9),
			measure.Quantile(delays, 0.99), measure.Quantile(delays, 1), 100*lostShare)
	}
	addDetails(c.ours.name, ours, ourLostShare)
	addDetails(peer, theirs, theirLostShare)
	details.Print()
	measure.Report(measure.Row{
		What: "Browser's delay: p99, ms", Case: fmt.Sprintf("%s, %.0f%% loss", kind, 100*lossShare), Ours: measure.Quantile(ours, 0.99),
		Peer: peer, Theirs: measure.Quantile(theirs, 0.99), Lost: max(ourLostShare-expectedLostShare, 0), Target: measure.AtMost(0.5).Times(),
	})
}
