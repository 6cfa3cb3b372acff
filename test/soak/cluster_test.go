//go:build lab && linux

package soak

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/testing/testenv"
	"github.com/punchthrough-net/punchthrough/test/natlab"
)

const serviceName, relaySecret = "play.test", "soak"

// A clientNetwork is the network configuration of one player group.
type clientNetwork struct {
	nats []natlab.NAT
	// relayOnly sets Config.RelayOnly for the group's players. killable makes its process a target of [killHosts].
	relayOnly, killable bool
}

var clientNetworks = []clientNetwork{
	{nats: []natlab.NAT{natlab.Public}},
	{nats: []natlab.NAT{natlab.FullCone}},
	{nats: []natlab.NAT{natlab.Restricted}},
	{nats: []natlab.NAT{natlab.PortRestricted}},
	{nats: []natlab.NAT{natlab.PortRestricted}},
	{nats: []natlab.NAT{natlab.Leaky}},
	{nats: []natlab.NAT{natlab.Leaky, natlab.PortRestricted}},
	{nats: []natlab.NAT{natlab.Sequential}},
	{nats: []natlab.NAT{natlab.Random}},
	{nats: []natlab.NAT{natlab.PortRestricted}, relayOnly: true},
	{nats: []natlab.NAT{natlab.Random}, relayOnly: true},
	{nats: []natlab.NAT{natlab.Public}, killable: true},
	{nats: []natlab.NAT{natlab.PortRestricted}, killable: true},
}

// A cluster is the lab and every process in it. Only the test's goroutine uses it.
type cluster struct {
	t      *testing.T
	scale  scale
	random *rand.Rand
	lab    *natlab.Lab
	// sites has every site, and roamingSites those to which [changeNetwork] moves machines.
	sites, roamingSites []*natlab.Site

	redis *program
	// The first node and the first relay are never killed, so that leaks accumulate in them.
	nodes, relays [2]*daemon
	groups        []*playerGroup
	tunnel        *tcpTunnel
	programs      []*program
	// reportFiles has the report file of every group process, including killed ones.
	reportFiles []string
}

// A program is a process on its own machine. It can be killed and restarted.
type program struct {
	*natlab.Process
	name    string
	machine *natlab.Machine
	// launch starts the process, and isReady reports whether it is serving.
	launch  func() *natlab.Process
	isReady func() bool

	killed bool
	// inspected is the number of lines of standard error that checkProcesses has scanned.
	inspected int
}

type daemon struct {
	*program
	admin string
}

func newCluster(t *testing.T, scale scale, random *rand.Rand) *cluster {
	w := &cluster{t: t, scale: scale, random: random, lab: natlab.New(t)}
	if isRaceEnabled := testenv.SizeForRace(false, true); isRaceEnabled {
		t.Setenv("GOFLAGS", os.Getenv("GOFLAGS")+" -race") // for the daemons, which the lab builds
	}
	w.lab.SetMaxQueueDelay(200 * time.Millisecond)
	url := w.startService()
	for i, clientNetwork := range clientNetworks {
		w.addGroup(fmt.Sprintf("group %d %v", i, clientNetwork.nats), clientNetwork, url)
	}
	w.startTunnel()
	for _, nat := range []natlab.NAT{natlab.PortRestricted, natlab.Leaky, natlab.Random} {
		w.roamingSites = append(w.roamingSites, w.addSite(nat))
	}
	return w
}

func (w *cluster) addSite(nats ...natlab.NAT) *natlab.Site {
	site := w.lab.Site(nats[0], nats[1:]...)
	w.sites = append(w.sites, site)
	return site
}

func (w *cluster) addProgram(name string, nats ...natlab.NAT) *program {
	p := &program{name: name, machine: w.addSite(nats...).Machine()}
	p.machine.Env = []string{"GORACE=halt_on_error=1"}
	w.programs = append(w.programs, p)
	return p
}

func (w *cluster) addDaemon(name, admin, command string, args func(*natlab.Machine) []string) *daemon {
	d := &daemon{w.addProgram(name, natlab.Public), admin}
	allArgs := append(args(d.machine), "--state-dir", w.t.TempDir(), "--budget", "1TB")
	d.launch = func() *natlab.Process { return d.machine.StartCommand(command, allArgs...) }
	d.isReady = func() bool {
		_, err := d.machine.Metrics(admin)
		return err == nil && (command == "relayd" || len(d.Stdout()) > 0)
	}
	return d
}

func (w *cluster) startService() (url string) {
	redisServer := testenv.NeedProgram(w.t, "redis-server")
	w.redis = w.addProgram("Redis", natlab.Public)
	redis := netip.AddrPortFrom(w.redis.machine.IPv4, 6379)
	w.redis.launch = func() *natlab.Process {
		return w.redis.machine.Start(redisServer, "--bind", redis.Addr().String(), "--requirepass", "soak", "--save", "", "--dir", w.t.TempDir())
	}
	w.redis.isReady = func() bool {
		return slices.ContainsFunc(w.redis.Stdout(), func(l natlab.Line) bool { return strings.Contains(l.Text, "Ready to accept") })
	}
	w.startProgram(w.redis)

	var relays string
	for i := range w.relays {
		w.relays[i] = w.addDaemon(fmt.Sprint("relay ", i), natlab.RelayAdmin, "relayd", func(m *natlab.Machine) []string {
			relays += fmt.Sprintf("%v:3478 %s\n", m.IPv4, relaySecret)
			return []string{"--secret", relaySecret}
		})
		w.startProgram(w.relays[i].program)
	}

	key := filepath.Join(w.t.TempDir(), "server.key")
	if w.redis.machine.StartCommand("rendezvousd", "keygen", key).Wait() != 0 {
		w.t.Fatal("keygen failed")
	}
	for i := range w.nodes {
		w.nodes[i] = w.addDaemon(fmt.Sprint("node ", i), natlab.RendezvousAdmin, "rendezvousd", func(m *natlab.Machine) []string {
			return []string{
				"--key-file", key, "--public-host", serviceName, "--node-host", m.IPv4.String(),
				"--redis", "redis://:soak@" + redis.String(), "--relays", m.WriteFile("relays", relays),
			}
		})
		w.startProgram(w.nodes[i].program)
	}
	return w.nodes[0].Stdout()[0].Text
}

// resolveService makes serviceName resolve to both nodes on machine.
func (w *cluster) resolveService(machine *natlab.Machine) {
	machine.SetHostsEntry(serviceName, w.nodes[0].machine.IPv4, w.nodes[1].machine.IPv4)
}

// startProgram starts p and waits until it is ready. Like a supervisor, it restarts p
// after exit status 1, with which a node exits if Redis responds too slowly.
func (w *cluster) startProgram(p *program) {
	p.killed = true
	w.waitUntil(p.name+" to start", func() bool {
		if p.Process == nil || !p.Running() {
			if p.Process != nil && p.Wait() > 1 {
				w.t.Fatalf("%s crashed during startup:\n%s", p.name, formatExcerpt(p.Stderr()))
			}
			p.Process, p.inspected = p.launch(), 0
		}
		return p.isReady()
	})
	p.killed = false
}

func (w *cluster) killProgram(p *program) {
	w.checkProcesses()
	p.killed = true
	if code := p.Stop(syscall.SIGKILL); code != -1 {
		w.t.Errorf("%s exited before SIGKILL, with status %d", p.name, code)
	}
	w.checkProcesses()
}

func (w *cluster) fetchMetrics(d *daemon) natlab.Metrics {
	metrics, err := d.machine.Metrics(d.admin)
	if err != nil {
		w.checkProcesses()
		w.t.Fatalf("%s: %v", d.name, err)
	}
	return metrics
}

// failurePattern also matches a panic that was recovered and logged, as net/http does.
var failurePattern = regexp.MustCompile(`DATA RACE|panic|fatal error|^` + failurePrefix)

// checkProcesses stops the test if any program has exited unexpectedly, or has written a line that matches [failurePattern].
func (w *cluster) checkProcesses() {
	for _, p := range w.programs {
		if p.Process == nil {
			continue
		}
		running, lines := p.Running(), p.Stderr()
		if i := slices.IndexFunc(lines[p.inspected:], func(l natlab.Line) bool { return failurePattern.MatchString(l.Text) }); i >= 0 {
			time.Sleep(time.Second) // for the rest of a stack trace
			w.t.Fatalf("%s:\n%s", p.name, formatExcerpt(p.Stderr()[p.inspected+i:]))
		}
		p.inspected = len(lines)
		if !running && !p.killed {
			w.t.Fatalf("%s exited unexpectedly with status %d", p.name, p.Wait())
		}
	}
}

func formatExcerpt(lines []natlab.Line) string {
	var text strings.Builder
	for _, line := range lines[:min(len(lines), 100)] {
		fmt.Fprintln(&text, line.Text)
	}
	return text.String()
}

// pollUntil checks the processes until condition is true or timeout has elapsed, and reports whether condition became true.
func (w *cluster) pollUntil(timeout time.Duration, condition func() bool) bool {
	for end, tick := time.Now().Add(timeout), time.Tick(50*time.Millisecond); time.Now().Before(end); <-tick {
		w.checkProcesses()
		if condition() {
			return true
		}
	}
	return false
}

func (w *cluster) monitorFor(d time.Duration) { w.pollUntil(d, func() bool { return false }) }

func (w *cluster) waitUntil(description string, condition func() bool) {
	if !w.pollUntil(w.scale.timeout, condition) {
		w.t.Fatalf("timed out after %v waiting for %s", w.scale.timeout, description)
	}
}

func (w *cluster) logf(format string, args ...any) {
	w.t.Helper()
	w.t.Logf("%s %s", time.Now().Format(timeFormat), fmt.Sprintf(format, args...))
}

// timeFormat is the timestamp format of the lab's logs.
const timeFormat = "15:04:05.000"

func pickRandom[T any](random *rand.Rand, items []T) T { return items[random.IntN(len(items))] }
