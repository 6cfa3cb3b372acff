package main

import (
	"fmt"
	"strings"
	"text/tabwriter"

	"github.com/punchthrough-net/punchthrough/pkg/tunnel"
)

// gamesCommand prints the games that punch host knows by name.
type gamesCommand struct{}

// A gameRecord is a game in --json output.
type gameRecord struct {
	Name  string   `json:"name"`
	Title string   `json:"title"`
	UDP   []uint16 `json:"udp,omitempty"`
	TCP   []uint16 `json:"tcp,omitempty"`
}

func (gamesCommand) Run(out *console) error { //nolint:unparam // Kong requires the result.
	var records []gameRecord
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "NAME\tGAME\tPORTS")
	for _, game := range tunnel.ListGamePresets() {
		records = append(records, gameRecord{game.Name, game.Title, listPortNumbers(game.Ports, tunnel.UDP), listPortNumbers(game.Ports, tunnel.TCP)})
		fmt.Fprintf(table, "%s\t%s\t%s\n", game.Name, game.Title, strings.ReplaceAll(formatPortsWithProtocols(game.Ports), "127.0.0.1:", ""))
	}
	table.Flush()
	out.printLine(map[string]any{"games": records}, strings.TrimSpace(text.String()))
	return nil
}

func listPortNumbers(ports []tunnel.SharedPort, protocol tunnel.Protocol) (numbers []uint16) {
	for _, port := range ports {
		if port.Protocol == protocol {
			numbers = append(numbers, port.Address.Port())
		}
	}
	return numbers
}
