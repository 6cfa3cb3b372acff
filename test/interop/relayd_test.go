package interop

import (
	"context"
	"net"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/testing/testenv"
)

// startEchoPeer returns the port of a plain UDP peer that echoes.
func startEchoPeer(t *testing.T, host string) (port string) {
	t.Helper()
	conn, err := net.ListenPacket("udp", net.JoinHostPort(host, "0"))
	if err != nil {
		testenv.SkipForMissing(t, "the loopback address "+host)
	}
	t.Cleanup(func() { conn.Close() })
	go func() {
		for buffer := make([]byte, 2048); ; {
			n, from, err := conn.ReadFrom(buffer)
			if err != nil {
				return
			}
			_, _ = conn.WriteTo(buffer[:n], from) // the client counts losses
		}
	}()
	return strconv.Itoa(conn.LocalAddr().(*net.UDPAddr).Port)
}

func runTurnutil(t *testing.T, program, args string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	output, err := exec.CommandContext(ctx, program, strings.Fields(args)...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s %s: %v\n%s", program, args, err, output)
	}
	return string(output)
}

var uclientTotals = regexp.MustCompile(`start_mclient: tot_send_msgs=(\d+), tot_recv_msgs=(\d+)`)

// expectNoLoss checks uclient's output, since its exit status is 0 regardless of loss.
func expectNoLoss(t *testing.T, output string) {
	t.Helper()
	totals := uclientTotals.FindStringSubmatch(output)
	if totals == nil || totals[1] == "0" || totals[1] != totals[2] || !strings.Contains(output, "Total lost packets 0 ") {
		t.Fatalf("packets were lost:\n%s", output)
	}
}

func TestRelaydServesCoturnsClients(t *testing.T) {
	stunclient, uclient := testenv.NeedProgram(t, "turnutils_stunclient"), testenv.NeedProgram(t, "turnutils_uclient")
	binary := testenv.Build(t, "cmd/relayd")

	// uclient sleeps for seconds, so all cases run concurrently, regardless of -parallel.
	var cases sync.WaitGroup
	defer cases.Wait()
	run := func(name string, test func(*testing.T)) { cases.Go(func() { t.Run(name, test) }) }

	run("stunclient", func(t *testing.T) {
		output := runTurnutil(t, stunclient, "-p "+strconv.Itoa(int(StartRelayd(t, binary, "127.0.0.1").Address.Port()))+" 127.0.0.1")
		if !strings.Contains(output, "reflexive addr: 127.0.0.1:") {
			t.Fatalf("no address in:\n%s", output)
		}
	})
	for name, c := range map[string]struct{ host, flags string }{
		"UDP channels":    {"127.0.0.1", ""},
		"UDP indications": {"127.0.0.1", "-s"},
		"TCP channels":    {"127.0.0.1", "-t"},
		"TCP indications": {"127.0.0.1", "-t -s"},
		"TLS channels":    {"127.0.0.1", "-t -S"},
		"TLS indications": {"127.0.0.1", "-t -S -s"},
		"IPv6":            {"::1", "-x"},
	} {
		// The length needs padding. Without -c, uclient also reserves ports for RTCP.
		relay := func(t *testing.T, peer string) {
			relayd := StartRelayd(t, binary, c.host)
			port := strconv.Itoa(int(relayd.Address.Port()))
			if strings.Contains(c.flags, "-S") {
				port = strconv.Itoa(int(relayd.TLSAddress.Port()))
			}
			expectNoLoss(t, runTurnutil(t, uclient,
				strings.Join([]string{"-u bob -W", Secret, "-n 20 -z 5 -l 101 -L", c.host, "-p", port, c.flags, peer, c.host}, " ")))
		}
		run(name+" between clients", func(t *testing.T) {
			startEchoPeer(t, c.host) // skips where the address is missing
			relay(t, "-y")
		})
		run(name+" to an external peer", func(t *testing.T) { relay(t, "-c -e "+c.host+" -r "+startEchoPeer(t, c.host)) })
	}
}
