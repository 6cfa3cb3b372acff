package cli

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/punchthrough-net/punchthrough/internal/testing/testenv"
)

const descriptorLimit = 1024

// A streamSet is the connections of many players to one port, each from its own loopback address.
type streamSet struct {
	address, greeting string
	conns             []net.Conn
}

func (s *streamSet) openStreams(count int) {
	for range count {
		index := len(s.conns)
		dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 1, byte(index/200), byte(1+index%200))}, Timeout: waitTimeout}
		s.conns = append(s.conns, must(dialer.Dial("tcp", s.address)))
		s.sendGreeting(index)
	}
}

func (s *streamSet) sendGreeting(index int) {
	_, _ = s.conns[index].Write([]byte(s.greeting)) // fails if the daemon has closed the connection
}

func (s *streamSet) closeStreams() {
	for _, conn := range s.conns {
		conn.Close()
	}
}

func TestStreamsCannotStarveHealthCheckOrSaving(t *testing.T) {
	t.Parallel()
	const bindingRequest = "\x00\x01\x00\x00\x21\x12\xa4\x42transaction."
	for _, c := range []struct{ daemon, flag, greeting string }{
		{"relayd", "--listen", bindingRequest},
		{"rendezvousd", "--listen", bindingRequest},
		{"rendezvousd", "--tls-listen", ""},
		{"rendezvousd", "--http-listen", "GET /sessions HTTP/1.1\r\nHost: a\r\n\r\n"},
	} {
		t.Run(c.daemon+c.flag, func(t *testing.T) {
			t.Parallel()
			address, daemon := testenv.Address(t).String(), serverCommand(t)
			if c.daemon == "relayd" {
				daemon = relaydCommand(t)
			}
			daemon.Args = append(daemon.Args, c.flag, address)
			admin := daemon.startProcess().adminAddress()
			must(0, unix.Prlimit(daemon.Process.Pid, unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: descriptorLimit, Max: descriptorLimit}, nil))
			streams := &streamSet{address: address, greeting: c.greeting}
			t.Cleanup(streams.closeStreams)
			streams.openStreams(descriptorLimit + 100)

			// The timeout is below that of an idle stream, whose end would free a descriptor.
			client := http.Client{Timeout: 8 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
			response, err := client.Get(fmt.Sprintf("http://%s/healthz", admin))
			if err != nil || response.StatusCode != http.StatusOK {
				t.Fatalf("/healthz: %v, %v", response, err)
			}
			response.Body.Close()
			waitUntil(t, "the warning", func() bool {
				streams.openStreams(20) // which replace those that time out on a slow machine
				return strings.Contains(daemon.getAdminPath("/metrics"), `kind="descriptors_low"`)
			})
			if c.daemon == "rendezvousd" {
				daemon.runAdmin(0, "ban", "address:192.0.2.1")
			}
			if c.greeting == bindingRequest { // only these streams outlast the interval between saves by far
				countFile := filepath.Join(daemon.stateDir(), "budget.json")
				must(0, os.Remove(countFile))
				streams.sendGreeting(0)
				waitUntil(t, "the count to be saved", func() bool { _, err := os.Stat(countFile); return err == nil })
			}

			streams.closeStreams()
			waitUntil(t, "the warning to end", func() bool { return !strings.Contains(daemon.getAdminPath("/metrics"), "descriptors_low") })
			if log := daemon.stopWithSignal(syscall.SIGINT).stderr.String(); strings.Contains(log, "too many open files") {
				t.Error("the daemon ran out of descriptors")
			}
		})
	}
}
