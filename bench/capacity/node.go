//go:build linux

package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/punchthrough-net/punchthrough/bench/internal/measure"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// A node is rendezvousd in a container with 1 GiB and one core, and otherwise its defaults.
type node struct {
	// dir has the container's root, the state directory and the file with the process's ID.
	dir    string
	core   int
	url    wire.ServerURL
	podman measure.Process
	// pid is the server's process ID while it runs. The signal handler's goroutine may clear it.
	pid atomic.Int64
}

func newNode(binary string, core int) *node {
	n := &node{dir: measure.TempDir(), core: core}
	// After one large write the kernel would map all of the program's pages, used or not.
	measure.Start(exec.Command("install", "-D", binary, n.filePath("root/rendezvousd"))).Finish()
	measure.Check(os.Mkdir(n.filePath("state"), 0o700))
	measure.AtExit(n.killServer) // a container outlives the process that started it
	return n
}

func (n *node) filePath(name string) string { return filepath.Join(n.dir, name) }

// startServer runs the server, on the port that it had before if it has run before.
func (n *node) startServer() {
	n.podman = measure.Start(exec.Command("podman", "--runtime", "runc", "run", "--rm", "--network", "host", "--read-only", "--cap-drop", "all",
		"--memory", "1g", "--memory-swap", "1g", "--cpuset-cpus", strconv.Itoa(n.core),
		"--ulimit", "nofile=4096:4096", "--ulimit", "nproc=1024:1024", "--pidfile", n.filePath("pid"), "--volume", n.filePath("state")+":/state",
		"--rootfs", n.filePath("root"),
		"/rendezvousd", "--listen", fmt.Sprint("127.0.0.1:", n.url.Port), "--state-dir", "/state", "--admin", "127.0.0.1:0", "--log-level", "error"))
	url := n.podman.Line() // There is none unless it was built with CGO_ENABLED=0.
	n.pid.Store(measure.Must(strconv.ParseInt(strings.TrimSpace(string(measure.Must(os.ReadFile(n.filePath("pid"))))), 10, 0)))
	n.url = measure.Must(wire.ParseServerURL(url))
}

// killServer sends the server SIGKILL.
func (n *node) killServer() {
	if pid := n.pid.Swap(0); pid != 0 {
		_ = syscall.Kill(int(pid), syscall.SIGKILL) // it may have died by itself
		_ = n.podman.Wait()                         // which reports the signal
	}
}

// A usage is the server's resource usage at one time.
type usage struct {
	at  time.Time
	cpu time.Duration
	// These are resident memory, in MiB.
	rss, peak float64
}

func (n *node) readUsage() usage {
	pid := int(n.pid.Load())
	return usage{time.Now(), measure.CPUTime(pid), measure.KiB(pid, "VmRSS") / 1024, measure.KiB(pid, "VmHWM") / 1024}
}

// percentSince returns the CPU usage since earlier, as a percentage of one core.
func (u usage) percentSince(earlier usage) float64 {
	return 100 * float64(u.cpu-earlier.cpu) / float64(u.at.Sub(earlier.at))
}
