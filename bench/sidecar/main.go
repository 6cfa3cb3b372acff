//go:build linux

// Sidecar measures how long a game's frame waits for punch sidecar:
//
//	make build
//	go -C bench run ./sidecar ../bin
//
// The game hosts a session on loopback. Its frames are 1 ms apart, so each call wakes the sidecar. A frame with
// messages sends them to the host, which is itself, and polls until it has them all. The time includes
// the game's own JSON.
package main

import (
	"bufio"
	"encoding/json/v2"
	"flag"
	"fmt"
	"log"
	"net"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"github.com/punchthrough-net/punchthrough/bench/internal/measure"
)

var frameCount = flag.Int("frames", 5000, "frames of each case")

type object = map[string]any

// A client is a connection to the sidecar.
type client struct {
	conn      net.Conn
	responses *bufio.Reader
}

func (c client) callMethod(method string, params object) any {
	request := measure.Must(json.Marshal(object{"jsonrpc": "2.0", "id": 1, "method": method, "params": params}))
	measure.Must(c.conn.Write(append(request, '\n')))
	var response object
	measure.Check(json.Unmarshal(measure.Must(c.responses.ReadBytes('\n')), &response))
	if response["error"] != nil {
		measure.Check(fmt.Errorf("%s: %v", method, response["error"]))
	}
	return response["result"]
}

// pollEvents polls root until it is empty and expectedCount events of type kind have arrived.
func (c client) pollEvents(root any, kind string, expectedCount int) {
	for {
		events := c.callMethod("poll", object{"handle": root}).([]any)
		for _, event := range events {
			if event.(object)["type"] == kind {
				expectedCount--
			}
		}
		if len(events) == 0 && expectedCount <= 0 {
			return
		}
	}
}

func main() { measure.Main(runBenchmark) }

func runBenchmark() {
	if flag.NArg() != 1 || *frameCount < 1 {
		log.Fatal("usage: sidecar [-frames N] BIN")
	}
	bin := flag.Arg(0)
	server := measure.Start(exec.Command(filepath.Join(bin, "rendezvousd"), "--listen", "127.0.0.1:0", "--state-dir", measure.TempDir(), "--admin", "", "--log-level", "error"))
	defer server.Kill()
	sidecar := measure.Start(exec.Command(filepath.Join(bin, "punch"), "sidecar"))
	defer sidecar.Kill()
	var address object
	measure.Check(json.Unmarshal([]byte(sidecar.Line()), &address))
	conn := measure.Must(net.Dial("tcp", fmt.Sprint("127.0.0.1:", address["port"])))
	c := client{conn, bufio.NewReader(conn)}
	c.callMethod("authenticate", object{"secret": address["secret"]})
	root := c.callMethod("client_open", object{"server_url": server.Line()})
	session := c.callMethod("session_host", object{"handle": root})
	c.pollEvents(root, "host_changed", 1)

	for _, messageCount := range []int{0, 16} {
		messages := slices.Repeat([]object{{"via": session, "data": make([]byte, 100)}}, messageCount)
		var durations []float64
		for range *frameCount {
			time.Sleep(time.Millisecond)
			start := time.Now()
			if messageCount > 0 {
				c.callMethod("send_many", object{"messages": messages})
			}
			c.pollEvents(root, "message", messageCount)
			durations = append(durations, measure.Microseconds(time.Since(start)))
		}
		name := fmt.Sprintf("%d messages of 100 B each way", messageCount)
		measure.Report(measure.Row{What: "Sidecar: wait a frame, µs", Case: name + ", median", Ours: measure.Median(durations)})
		measure.Report(measure.Row{What: "Sidecar: wait a frame, µs", Case: name + ", p99", Ours: measure.Quantile(durations, 0.99)})
	}
}
