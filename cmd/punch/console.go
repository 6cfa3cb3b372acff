package main

import (
	"fmt"
	"io"
	"net/netip"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/printable"
	"github.com/punchthrough-net/punchthrough/internal/platform/spool"
)

// An event is one line of --json output.
type event struct {
	Event  string  `json:"event"`
	Code   string  `json:"code,omitempty"`
	Invite string  `json:"invite,omitempty"`
	Listen string  `json:"listen,omitempty"`
	Path   string  `json:"path,omitempty"`
	Reason string  `json:"reason,omitempty"`
	PingMS float64 `json:"ping_ms,omitempty"`
	Peer   string  `json:"peer,omitempty"`
	Error  string  `json:"error,omitempty"`

	ReasonCode    string   `json:"reason_code,omitempty"`
	JitterMS      *float64 `json:"jitter_ms,omitempty"`
	MaxPacketSize int      `json:"max_packet_size,omitempty"`

	Players []playerRecord `json:"players,omitzero"`
	Ports   []portMapping  `json:"ports,omitempty"`
	// These describe the player in a host's events.
	Player  int        `json:"player,omitempty"`
	Name    string     `json:"name,omitempty"`
	Subject string     `json:"subject,omitempty"`
	Address netip.Addr `json:"address,omitzero"`
}

// A portMapping is a port of the host's game, and where the joiner listens for it.
type portMapping struct {
	Protocol string         `json:"protocol"`
	Port     uint16         `json:"port"`
	Listen   netip.AddrPort `json:"listen"`
}

// A console prints text or JSON lines, and never blocks its caller.
type console struct {
	stdout, stderr *spool.Writer
	json           bool
	// input has the player's answers and the host's commands.
	input lineReader
}

func newConsole(stdin io.Reader, stdout, stderr io.Writer, asJSON bool) *console {
	return &console{spool.NewWriter(stdout), spool.NewWriter(stderr), asJSON, newLineReader(stdin)}
}

// printLine prints value in JSON mode, and otherwise text unless that is empty.
func (c *console) printLine(value any, text string) {
	if c.json {
		_ = printable.WriteJSON(c.stdout, value) // These values always encode.
	} else if text != "" {
		fmt.Fprintln(c.stdout, printable.Text(text))
	}
}

// printNote prints text, a progress message, to standard error, except in JSON mode.
func (c *console) printNote(text string) {
	if !c.json {
		fmt.Fprintln(c.stderr, text)
	}
}

func (c *console) printError(err error) {
	c.printLine(event{Event: "error", Error: err.Error()}, "")
	fmt.Fprintln(c.stderr, "punch:", printable.Text(err.Error()))
}

func (c *console) close() {
	deadline := time.Now().Add(spool.DrainTimeout)
	c.stdout.Drain(deadline)
	c.stderr.Drain(deadline)
}

// A sanitizingWriter applies [printable.Text] to everything written.
type sanitizingWriter struct{ io.Writer }

func (p sanitizingWriter) Write(text []byte) (int, error) {
	_, err := io.WriteString(p.Writer, printable.Text(string(text)))
	return len(text), err
}
