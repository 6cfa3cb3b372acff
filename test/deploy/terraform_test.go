//go:build lab && linux

package deploy

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/punchthrough-net/punchthrough/internal/testing/testenv"
	"github.com/punchthrough-net/punchthrough/test/natlab"
)

var (
	nodeModule = moduleRoot + "/deploy/terraform/node"
	cloudInit  = nodeModule + "/cloud-init.yaml"
)

const (
	unitPath    = "/etc/systemd/system/punchthrough.service"
	installPath = "/opt/punchthrough/install"
)

// writtenFile returns the content that cloud-init gives a file.
func writtenFile(path string) string {
	entry := regexp.MustCompile(`- path: ` + regexp.QuoteMeta(path) + `\n(?:    .*\n)*?    content: \|\n((?:      .*\n|\n)*)`)
	content := entry.FindStringSubmatch(string(must(os.ReadFile(cloudInit))))[1]
	return regexp.MustCompile(`(?m)^      `).ReplaceAllString(content, "")
}

func TestTerraformFilesAreWellFormed(t *testing.T) {
	t.Parallel()
	runProgram(t, nil, "tofu", "fmt", "-check", "-diff", "-recursive", moduleRoot+"/deploy/terraform")
	runProgram(t, nil, "cloud-init", "schema", "--config-file", cloudInit)

	// systemd-analyze requires the program to exist, and only warns of an unknown directive.
	unit := strings.Replace(writtenFile(unitPath), "/opt/punchthrough/daemon", "/bin/true", 1)
	verify := exec.Command(testenv.NeedProgram(t, "systemd-analyze"), "verify", writeFile(t, t.TempDir()+"/punchthrough.service", unit, 0o644))
	if output, err := verify.CombinedOutput(); err != nil || len(output) > 0 {
		t.Errorf("systemd-analyze: %v\n%s", err, output)
	}
}

// A cloudMachine is a lab machine that the shared module is applied to. The
// module, its upload, the install script and the daemon are real. Scripts stand
// in for ssh, sudo and systemctl, and the test starts the daemon as the unit says.
type cloudMachine struct {
	*natlab.Machine
	t *testing.T
	// dir is where tofu runs, and opt is the machine's /opt/punchthrough.
	dir, opt string
	env      []string
}

func newCloudMachine(t *testing.T, lab *natlab.Lab, arguments string) cloudMachine {
	testenv.NeedProgram(t, "tofu")
	m := cloudMachine{Machine: lab.Site(natlab.Public).Machine(), t: t, dir: t.TempDir(), opt: t.TempDir() + "/punchthrough"}
	writeFile(t, m.opt+"/install", writtenFile(installPath), 0o755)
	bin := t.TempDir()
	for name, script := range map[string]string{
		"ssh": `while [ "$1" != -- ]; do shift; done; shift 2
			exec unshare --mount sh -c "mount --bind ` + filepath.Dir(m.opt) + ` /opt && $*"`,
		"sudo":      `exec "$@"`,
		"systemctl": `echo "asked to $*"`,
	} {
		writeFile(t, filepath.Join(bin, name), "#!/bin/sh\n"+script+"\n", 0o755)
	}
	m.env = []string{"PATH=" + bin + ":" + os.Getenv("PATH"), "GOPROXY=off"}
	for _, name := range []string{"GOCACHE", "GOMODCACHE", "GOFLAGS"} {
		m.env = append(m.env, name+"="+runProgram(t, nil, "go", "env", name))
	}
	writeFile(t, m.dir+"/main.tf", fmt.Sprintf(`
		module "node" {
			source     = %q
			address    = "%v"
			machine_id = "1"
			ssh_user   = "root"
			%s
		}
		output "node" { value = module.node }`, must(filepath.Rel(m.dir, nodeModule)), m.IPv4, arguments), 0o600)
	needCompiled(t)
	if m.runTofu("init").Wait() != 0 {
		t.Fatal("tofu init failed")
	}
	return m
}

func (m cloudMachine) runTofu(args ...string) *natlab.Process {
	m.Env = m.env
	return m.Start("tofu", slices.Concat([]string{"-chdir=" + m.dir}, args, []string{"-no-color"})...)
}

type outputs struct {
	ServerURL string `json:"server_url"`
	RelayLine string `json:"relay_line"`
	Ports     map[string]struct {
		Protocol string
		Port     int
	}
}

// applyModule applies the module, and returns the running daemon, behind a firewall with only the
// module's ports open.
func (m cloudMachine) applyModule() (*natlab.Process, outputs) {
	t := m.t
	t.Helper()
	apply := m.runTofu("apply", "-auto-approve")
	apply.WaitForOutput("asked to restart punchthrough")

	unit, credentials := writtenFile(unitPath), t.TempDir()
	values := func(directive string) (values []string) {
		for _, match := range regexp.MustCompile(`(?m)^`+directive+`=(.*)$`).FindAllStringSubmatch(unit, -1) {
			values = append(values, strings.Replace(match[1], "/opt/punchthrough", m.opt, 1))
		}
		return values
	}
	for _, credential := range values("LoadCredential") {
		name, file, _ := strings.Cut(credential, ":")
		writeFile(t, filepath.Join(credentials, name), string(must(os.ReadFile(file))), 0o400)
	}
	m.Env = strings.Fields(strings.NewReplacer(
		"/run/credentials/"+filepath.Base(unitPath), credentials, "/var/lib/"+values("StateDirectory")[0], t.TempDir(), "'", "",
	).Replace(string(must(os.ReadFile(values("EnvironmentFile")[0])))))
	daemon := m.Start(values("ExecStart")[0])
	if apply.Wait() != 0 {
		t.Fatal("tofu apply failed")
	}

	var out outputs
	if err := json.Unmarshal([]byte(m.runTofu("output", "-json", "-no-color", "node").WaitForOutput(".+")), &out); err != nil {
		t.Fatal(err)
	}
	var open []string
	for port := range maps.Values(out.Ports) {
		open = append(open, fmt.Sprint(port.Protocol, " dport ", port.Port))
	}
	m.Firewall(open...)
	return daemon, out
}

// expectSecretNotInState requires that the last word of file is not in the Terraform state.
func (m cloudMachine) expectSecretNotInState(file string) {
	words := strings.Fields(string(must(os.ReadFile(file))))
	if state := string(must(os.ReadFile(m.dir + "/terraform.tfstate"))); strings.Contains(state, words[len(words)-1]) {
		m.t.Errorf("the state has the secret in %s", file)
	}
}

func newKey(t *testing.T) (file string) {
	file = t.TempDir() + "/server.key"
	writeFile(t, file+".pub", runProgram(t, nil, testenv.Build(t, "cmd/rendezvousd"), "keygen", file)+"\r\n", 0o600)
	return file
}

func formatArguments(role, secretFile, domain, relaysFile, settings string) string {
	return fmt.Sprintf("role = %q\nsecret_file = %q\ndomain = %q\nrelays_file = %q\nsettings = { %s }", role, secretFile, domain, relaysFile, settings)
}

func TestTerraformServer(t *testing.T) {
	t.Parallel()
	lab, key := natlab.New(t), newKey(t)
	m := newCloudMachine(t, lab, formatArguments("server", key, "", "", `budget = "1GB"`))
	daemon, out := m.applyModule()
	server := m.WrapServerProcess(daemon)
	expectEqual(t, "server_url", out.ServerURL, server.URL)
	m.expectSecretNotInState(key)
	playRelayedGame(t, server.Host(lab.Site(natlab.Random).Machine()), lab.Site(natlab.Random).Machine())

	writeFile(t, key, string(must(os.ReadFile(newKey(t)))), 0o600)
	m.runTofu("apply", "-auto-approve").WaitForOutput("is of another key")
}

func TestTerraformRelayAndDomain(t *testing.T) {
	t.Parallel()
	lab, key, secret := natlab.New(t), newKey(t), writeFile(t, t.TempDir()+"/secret", "0123456789abcdef\n", 0o600)
	relay := newCloudMachine(t, lab, formatArguments("relay", secret, "", "", ""))
	_, out := relay.applyModule()
	relay.expectSecretNotInState(secret)

	// No authority answers, as none can until the name points at the new address.
	list := writeFile(t, t.TempDir()+"/relays", strings.Replace(out.RelayLine, "SECRET", "0123456789abcdef", 1), 0o600)
	m := newCloudMachine(t, lab, formatArguments("server", key, " Play.Test", list, `acme-directory = "https://127.0.0.1:1"`))
	daemon, out := m.applyModule()
	server := m.WrapServerProcess(daemon)
	expectEqual(t, "server_url", out.ServerURL, server.URL)
	m.expectSecretNotInState(list)
	waitForMetric(t, m.Machine, "9478", `rendezvous_relay_usable{relay="built-in"} 1`)
	waitForMetric(t, m.Machine, "9478", fmt.Sprintf(`rendezvous_relay_usable{relay="%v:3478"} 1`, relay.IPv4))

	host, joiner := lab.Site(natlab.Random).Machine(), lab.Site(natlab.Random).Machine()
	host.SetHostsEntry(serverName, m.IPv4)
	joiner.SetHostsEntry(serverName, m.IPv4)
	// This joiner can reach the server by TLS alone.
	joiner.Site.Router.Block(fmt.Sprintf("ip daddr %v th dport != 443", m.IPv4))
	playRelayedGame(t, server.Host(host), joiner)
}
