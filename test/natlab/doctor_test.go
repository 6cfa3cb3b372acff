//go:build lab && linux

package natlab

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

type check struct{ Name, Status, Result, Detail, Advice string }

// A diagnosis is the output of punch doctor, by check name.
type diagnosis struct {
	t      *testing.T
	checks map[string]check
	exit   int
}

// runDoctor runs punch doctor, and requires advice with every warning and failure.
func runDoctor(t *testing.T, m *Machine, server *Server, args ...string) diagnosis {
	t.Helper()
	doctor := m.StartCommand("punch", append([]string{"doctor", "--server", server.URL, "--json"}, args...)...)
	exit := doctor.Wait()
	recordTime(t, "doctor", time.Since(doctor.started), noTarget)
	var output []byte
	for _, line := range doctor.Stdout() {
		output = append(output, line.Text...)
	}
	var report struct{ Checks []check }
	must(t, json.Unmarshal(output, &report))

	d := diagnosis{t, map[string]check{}, exit}
	for _, c := range report.Checks {
		d.checks[c.Name] = c
		if (c.Status == "warn" || c.Status == "fail") && c.Advice == "" {
			t.Errorf("no advice in %+v", c)
		}
	}
	return d
}

func (d diagnosis) expectStatus(name string, expected ...string) {
	d.t.Helper()
	if c := d.checks[name]; !slices.Contains(expected, c.Status) {
		d.t.Errorf("%s: want status %s, got %+v", name, strings.Join(expected, " or "), c)
	}
}

func (d diagnosis) expectResult(name, expected string) {
	d.t.Helper()
	if c := d.checks[name]; c.Result != expected {
		d.t.Errorf("%s: want result %s, got %+v", name, expected, c)
	}
}

func (d diagnosis) expectExit(expected int) {
	d.t.Helper()
	if d.exit != expected {
		d.t.Errorf("exit status %d, expected %d", d.exit, expected)
	}
}

func TestDoctorClassifiesEachNAT(t *testing.T) {
	t.Parallel()
	const loose, strict = "open-or-by-address", "by-address-and-port"
	for nat, expected := range map[NAT]struct{ mapping, filtering, hairpin string }{
		Public:         {"none", loose, ""},
		FullCone:       {"endpoint-independent", loose, "yes"},
		Restricted:     {"endpoint-independent", loose, "no"},
		PortRestricted: {"endpoint-independent", strict, "no"},
		Leaky:          {"endpoint-independent", strict, "no"},
		Sequential:     {"sequential", strict, "no"},
		Random:         {"random", strict, "no"},
	} {
		t.Run(string(nat), func(t *testing.T) {
			t.Parallel()
			lab := New(t)
			m := lab.Site(nat).Machine()
			if expected.hairpin == "yes" {
				m.Site.Router.Hairpin()
			}
			d := runDoctor(t, m, lab.Server("--tls-listen", ":443"))
			for _, port := range []string{"server-udp", "server-second-port", "server-tcp", "server-tls"} {
				d.expectStatus(port, "ok")
			}
			d.expectResult("mapping", expected.mapping)
			d.expectResult("filtering", expected.filtering)
			if expected.hairpin != "" {
				d.expectResult("hairpin", expected.hairpin)
			}
		})
	}
}

func TestDoctorFindsClosedServerPorts(t *testing.T) {
	t.Parallel()
	lab := New(t)
	server := lab.Server("--tls-listen", ":443")
	server.Machine.Firewall("udp dport 3478")
	d := runDoctor(t, lab.Site(PortRestricted).Machine(), server)
	d.expectStatus("server-udp", "ok")
	for _, port := range []string{"server-second-port", "server-tcp", "server-tls"} {
		d.expectStatus(port, "warn", "fail")
	}
}

func TestDoctorFindsBlockedUDP(t *testing.T) {
	t.Parallel()
	lab := New(t)
	office := lab.Site(PortRestricted)
	office.Router.Block(anyUDP)
	d := runDoctor(t, office.Machine(), lab.Server())
	d.expectStatus("server-udp", "warn", "fail")
	d.expectStatus("server-tcp", "ok")
	d.expectStatus("mapping", "unknown")
	d.expectExit(0)
}

func TestDoctorFindsTheMachinesFirewall(t *testing.T) {
	t.Parallel()
	lab := New(t)
	server, m := lab.Server(), lab.Site(Public).Machine()
	runDoctor(t, m, server).expectStatus("firewall", "ok")
	m.Firewall()
	runDoctor(t, m, server).expectResult("firewall", "blocks-inbound")
	m.NFT("insert rule inet firewall input udp dport 61478 accept")
	runDoctor(t, m, server, "--port", "61478").expectStatus("firewall", "ok")
	m.NFT("add chain inet firewall output { type filter hook output priority filter; }\nadd rule inet firewall output %s drop", anyUDP)
	runDoctor(t, m, server).expectResult("firewall", "blocks-outbound")
}

func TestDoctorTestsAPortMapping(t *testing.T) {
	forEachMappingProtocol(t, func(t *testing.T, protocol string, lab *Lab, home *mappingHome) {
		server, m := lab.Server(), home.Machine()
		// The server's unsolicited packet reaches the mapped port only if the NAT preserves ports.
		home.Router.Rule("postrouting", `oifname "wan" masquerade`)
		d := runDoctor(t, m, server)
		d.expectResult("filtering", "by-address-and-port")
		d.expectResult("firewall", "open")
		if c := d.checks["port-mapping"]; c.Status != "ok" || !strings.HasSuffix(c.Detail, "by "+protocol) {
			t.Errorf("expected a mapping by %s, got %+v", protocol, c)
		}
		m.Firewall("ip saddr 192.168.1.1")
		runDoctor(t, m, server).expectResult("firewall", "blocks-inbound")
		runDoctor(t, m, server, "--no-port-mapping").expectStatus("port-mapping", "unknown")
		home.expectMappings(0)
	})
}

func TestDoctorGoesThroughAProxy(t *testing.T) {
	t.Parallel()
	lab := New(t)
	server := lab.Server("--tls-listen", ":443")
	m, proxy := proxiedOffice(t, lab, startHTTPProxy)
	runDoctor(t, m, server).expectExit(1)
	d := runDoctor(t, m, server, "--proxy", proxy)
	d.expectStatus("server-tcp", "warn")
	d.expectStatus("server-tls", "ok")
	d.expectExit(0)
}

func TestDoctorReportsWrongKey(t *testing.T) {
	t.Parallel()
	lab := New(t)
	url, err := wire.ParseServerURL(lab.Server().URL)
	must(t, err)
	url.Root[0]++
	d := runDoctor(t, lab.Site(PortRestricted).Machine(), &Server{URL: url.String()})
	d.expectResult("server-udp", "wrong-key")
	d.expectExit(1)
}

func TestDoctorFindsIPv6(t *testing.T) {
	t.Parallel()
	lab := New(t)
	with, without := lab.DualStackSite(Random).Machine(), lab.Site(Random).Machine()
	server := dualStackServer(lab, with, without)
	runDoctor(t, with, server).expectStatus("ipv6", "ok")
	runDoctor(t, without, server).expectStatus("ipv6", "warn", "fail", "unknown")
}
