//go:build lab && linux

package deploy

import (
	"crypto/rand"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/testing/testenv"
	"github.com/punchthrough-net/punchthrough/test/natlab"
)

// waitUntil polls condition until it is true, and fails with description on timeout.
func waitUntil(t *testing.T, description string, condition func() bool) {
	t.Helper()
	for deadline, tick := time.Now().Add(natlab.WaitTimeout), time.Tick(100*time.Millisecond); !condition(); <-tick {
		if time.Now().After(deadline) {
			t.Fatal("timed out waiting for: ", description)
		}
	}
}

func waitForMetric(t *testing.T, m *natlab.Machine, adminPort, line string) {
	t.Helper()
	client := http.Client{Timeout: natlab.WaitTimeout, Transport: &http.Transport{DialContext: m.Dial, DisableKeepAlives: true}}
	waitUntil(t, line, func() bool {
		response, err := client.Get("http://127.0.0.1:" + adminPort + "/metrics")
		if err != nil {
			return false
		}
		defer response.Body.Close()
		metrics, _ := io.ReadAll(response.Body)
		return strings.Contains(string(metrics), "\n"+line+"\n")
	})
}

// A project is the real compose file, run by Docker's compose on a machine
// whose engine is podman.
type project struct {
	t       *testing.T
	machine *natlab.Machine
	name    string
	dir     string
}

// newProject returns a project on m whose .env file holds settings.
func newProject(t *testing.T, e engine, m *natlab.Machine, settings string) project {
	testenv.NeedProgram(t, "docker-compose")
	p := project{t, m, strings.ToLower(rand.Text()[:8]), t.TempDir()}
	writeFile(t, p.dir+"/.env", settings, 0o600)
	e.runPodman(t, "tag", "rendezvousd", p.name+"-rendezvousd", p.name+"-second")

	socket := filepath.Join(p.dir, "api")
	m.Env = e
	m.Start("podman", "system", "service", "--time=0", "unix://"+socket)
	waitUntil(t, "podman's socket", func() bool { _, err := os.Stat(socket); return err == nil })
	m.Env = []string{"DOCKER_HOST=unix://" + socket}
	t.Cleanup(func() { p.runCompose("down", "--volumes", "--timeout=0").Wait() })
	return p
}

func (p project) runCompose(args ...string) *natlab.Process {
	return p.machine.Start("docker-compose", append([]string{
		"--file", moduleRoot + "/deploy/docker/compose.yaml", "--project-directory", p.dir, "--project-name", p.name,
	}, args...)...)
}

func (p project) composeUp() *natlab.Process { return p.runCompose("up", "--no-build", "--pull=never") }

func testComposeAlone(t *testing.T, e engine) {
	lab := natlab.New(t)
	p := newProject(t, e, lab.Site(natlab.Public).Machine(), "")
	first := p.machine.WrapServerProcess(p.composeUp())
	if status := p.runCompose("down").Wait(); status != 0 {
		t.Fatalf("down ended with status %d", status)
	}
	server := p.machine.WrapServerProcess(p.composeUp())
	expectEqual(t, "the URL of a new container", server.URL, first.URL)

	// Only a server that sees the players' real addresses can punch these NATs.
	direct := server.Host(lab.Site(natlab.PortRestricted).Machine()).Join(lab.Site(natlab.PortRestricted).Machine())
	direct.ExpectPath(natlab.Direct)
	playRelayedGame(t, server.Host(lab.Site(natlab.Random).Machine()), lab.Site(natlab.Random).Machine())
}

func testComposeCluster(t *testing.T, e engine) {
	lab := natlab.New(t)
	file := must(os.ReadFile(moduleRoot + "/deploy/docker/compose.yaml"))
	e.buildRedisImage(t, string(regexp.MustCompile(`image: (redis:\S+)`).FindSubmatch(file)[1]))
	// As in a cloud, the machine has a name, and no public address of its own.
	cloud := lab.Site(natlab.FullCone)
	m := cloud.Machine()
	hosting, joining := lab.Site(natlab.Random).Machine(), lab.Site(natlab.Random).Machine()
	hosting.SetHostsEntry(serverName, cloud.IPv4)
	joining.SetHostsEntry(serverName, cloud.IPv4)
	p := newProject(t, e, m, "COMPOSE_PROFILES=cluster\nRENDEZVOUSD_PUBLIC_HOST="+serverName+"\n")
	up := p.composeUp()
	for _, service := range []string{"redis", "rendezvousd", "second"} {
		e.waitUntilHealthy(t, m, p.name+"-"+service+"-1")
	}
	expectEqual(t, "Redis's network", e.runPodman(t, "inspect", "--format={{.HostConfig.NetworkMode}}", p.name+"-redis-1"), "none")

	// Hosted on the second node, and joined through the first.
	server := m.WrapServerProcess(up)
	server.URL = up.WaitForOutput(`punch://\S+:3488/\S+`)
	host := server.Host(hosting)
	waitForMetric(t, m, "9488", "rendezvous_sessions 1")
	server.URL = up.WaitForOutput(`punch://\S+:3478/\S+`)
	playRelayedGame(t, host, joining)
}
