//go:build linux

package natlab

import (
	"fmt"
	"net/netip"
	"os"
	"regexp"
)

// WaitForOutput waits for a line of standard output that matches pattern, and returns
// the match.
func (p *Process) WaitForOutput(pattern string) (match string) {
	p.t.Helper()
	return p.waitForLine(&p.stdout, pattern)
}

// WaitForLog is [Process.WaitForOutput] for standard error.
func (p *Process) WaitForLog(pattern string) (match string) {
	p.t.Helper()
	return p.waitForLine(&p.stderr, pattern)
}

func (p *Process) waitForLine(lines *[]Line, pattern string) (match string) {
	p.t.Helper()
	expected := regexp.MustCompile(pattern)
	p.waitUntil(WaitTimeout, func() bool {
		for _, line := range *lines {
			match = expected.FindString(line.Text)
			if match != "" {
				return true
			}
		}
		return p.state != nil
	})
	if match == "" {
		p.t.Fatalf("%s never said %q", p.name, pattern)
	}
	return match
}

// WrapServerProcess waits for a program that runs rendezvousd on the machine, such as a
// container engine, to print the URL. The server cannot be restarted.
func (m *Machine) WrapServerProcess(p *Process) *Server {
	m.t.Helper()
	return &Server{Process: p, Machine: m, URL: p.WaitForOutput(`punch://\S+`)}
}

// UpdateHostsEntry makes name resolve to addr after [Node.SetHostsEntry], including for running programs.
func (n *Node) UpdateHostsEntry(name string, addr netip.Addr) {
	n.t.Helper()
	must(n.t, os.WriteFile(n.hostsFile, fmt.Appendln(nil, addr, name), 0o600))
}
