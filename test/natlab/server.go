//go:build linux

package natlab

import (
	"os"
	"path"
	"slices"
	"sync"

	"github.com/punchthrough-net/punchthrough/internal/testing/testenv"
)

// binaries caches the module's commands, each built once. They are held open, so that they can be
// executed after the test that built them has removed the files.
var binaries = struct {
	sync.Mutex
	built map[string]*os.File
}{built: map[string]*os.File{}}

// binaryPath returns the path of one of the module's commands, such as "punch".
func (n *Node) binaryPath(command string) string {
	n.t.Helper()
	binaries.Lock()
	defer binaries.Unlock()
	if binaries.built[command] == nil {
		file, err := os.Open(testenv.Build(n.t, path.Join("cmd", command)))
		must(n.t, err)
		binaries.built[command] = file
	}
	return descriptorPath(binaries.built[command])
}

// StartCommand starts one of the module's commands, such as "punch".
func (n *Node) StartCommand(command string, args ...string) *Process {
	n.t.Helper()
	return n.startProcess(command, n.binaryPath(command), args)
}

// A Server is a running rendezvousd.
type Server struct {
	*Process
	Machine *Machine
	URL     string

	args []string
}

// Server runs rendezvousd at a Public site of its own, with every port open.
func (l *Lab) Server(args ...string) *Server {
	l.t.Helper()
	m := l.Site(Public).Machine()
	return m.Serve(m.IPv4.String(), args...)
}

// Serve starts rendezvousd with publicHost in its URL, and waits until it is ready.
func (m *Machine) Serve(publicHost string, args ...string) *Server {
	m.t.Helper()
	setupMutex.Lock()
	defer setupMutex.Unlock()
	s := &Server{Machine: m, args: slices.Concat([]string{"--public-host", publicHost, "--state-dir", m.t.TempDir()}, args)}
	s.URL = s.startDaemon()
	return s
}

func (s *Server) startDaemon() (url string) {
	s.Machine.t.Helper()
	s.Process = s.Machine.StartCommand("rendezvousd", s.args...)
	if !s.awaitStdout(WaitTimeout, func(lines []Line) bool { return len(lines) > 0 }) {
		s.t.Fatal("rendezvousd printed no URL")
	}
	return s.Stdout()[0].Text
}

// Restart kills the server and starts it again with the same state.
func (s *Server) Restart() {
	s.t.Helper()
	s.Stop(os.Kill)
	if url := s.startDaemon(); url != s.URL {
		s.t.Fatalf("a restart changed the URL from %s to %s", s.URL, url)
	}
}

// Forwarded returns the bytes that the server has forwarded between players, through its TURN relay
// and outside it.
func (s *Server) Forwarded() (relay, rendezvous int) {
	s.t.Helper()
	metrics, err := s.Machine.Metrics(RendezvousAdmin)
	must(s.t, err)
	return metrics.Sum("relay_forwarded_bytes_total"), metrics.Sum("rendezvous_forwarded_bytes_total")
}
