//go:build linux

package natlab

import (
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"
)

// The daemons' default admin addresses.
const (
	RendezvousAdmin = "127.0.0.1:9478"
	RelayAdmin      = "127.0.0.1:9479"
)

// Metrics is one response from a daemon's /metrics.
type Metrics struct {
	Text string

	t testing.TB
}

// Metrics fetches /metrics from admin, an address of the node.
func (n *Node) Metrics(admin string) (Metrics, error) {
	// Compression would add to the daemon's heap metrics.
	transport := &http.Transport{DialContext: n.Dial, DisableKeepAlives: true, DisableCompression: true}
	client := http.Client{Timeout: WaitTimeout, Transport: transport}
	response, err := client.Get("http://" + admin + "/metrics")
	if err != nil {
		return Metrics{}, err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	return Metrics{string(text), n.t}, err
}

// Sum returns the sum of the metric name over all its labels.
func (m Metrics) Sum(name string) (total int) {
	m.t.Helper()
	found := false
	for line := range strings.Lines(m.Text) {
		if strings.HasPrefix(line, name+" ") || strings.HasPrefix(line, name+"{") {
			fields := strings.Fields(line)
			value, err := strconv.ParseFloat(fields[len(fields)-1], 64)
			must(m.t, err)
			total, found = total+int(value), true
		}
	}
	if !found {
		m.t.Fatalf("/metrics has no %s", name)
	}
	return total
}
