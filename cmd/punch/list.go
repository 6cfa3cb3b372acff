package main

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/rivo/uniseg"

	"github.com/punchthrough-net/punchthrough/internal/platform/printable"
	"github.com/punchthrough-net/punchthrough/internal/protocol/listing"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

// The query flags of listCommand read no environment variables; otherwise a host's PUNCH_NAME would
// filter the list.
type listCommand struct {
	discoveryFlags
	Game        string `default:"${tunnelGame}" placeholder:"G" help:"The game to list (default: those shared with punch host)."`
	GameVersion string `placeholder:"V" help:"The version of that game."`

	Name     string        `env:"-" placeholder:"TEXT" help:"Only sessions with this in their names, in any case."`
	Filter   []string      `env:"-" sep:"none" placeholder:"KEY=VALUE" help:"Only sessions with such a property. Also != < <= > and >=. Can be repeated."`
	Joinable bool          `env:"-" help:"Only sessions that can take another player."`
	MaxPing  time.Duration `env:"-" placeholder:"DURATION" help:"Only sessions with an estimated ping of at most this, such as 80ms."`
	Order    string        `env:"-" placeholder:"BY" help:"players (fullest first; the default), name, age (newest first), ping (nearest first) or property:KEY."`
	Reverse  bool          `env:"-" help:"Turn the order round."`
	Offset   uint32        `env:"-" placeholder:"N" help:"Skip this many sessions."`
	Limit    uint32        `env:"-" placeholder:"N" help:"Show this many, at most 50."`
	tokenFlag
	proxyFlag
}

func (c *listCommand) Run(ctx context.Context, out *console) error {
	query, err := c.buildQuery()
	if err != nil {
		return err
	}
	options, server := session.Options{Game: c.Game, Version: c.GameVersion}, extractServerURL(c.Server)
	options.Endpoint.Token, options.Endpoint.Proxy, options.Endpoint.NoPortMapping = c.Token, c.Proxy, true
	if c.LAN {
		server = session.LAN
	} else if server == punch.NoServer {
		return newNoServerError("a list")
	}
	found, err := session.List(ctx, server, options, query)
	if err != nil {
		return err
	}
	page := listing.Page{Total: found.Total, Sessions: []listing.Session{}}
	for _, s := range found.Sessions {
		page.Sessions = append(page.Sessions, listing.Session{
			Code: s.Code, Name: s.Name, Players: s.Players, MaxPlayers: s.MaxPlayers, HasPassword: s.HasPassword,
			Joinable: s.Joinable, IsListener: s.IsListener, Phase: wire.Phase(s.Phase), Properties: s.Properties, Created: s.Created,
			PingMilliseconds: s.Ping.Milliseconds(),
		})
	}
	out.printLine(page, describePage(page, int(c.Offset)))
	return nil
}

func (c *listCommand) buildQuery() (query session.Query, err error) {
	query = session.Query{Name: c.Name, Joinable: c.Joinable, MaxPing: c.MaxPing, Reverse: c.Reverse, Offset: c.Offset, Limit: c.Limit}
	for _, text := range c.Filter {
		filter, err := listing.ParseFilter(text)
		if err != nil {
			return query, err
		}
		query.Filters = append(query.Filters, session.Filter(filter))
	}
	order, property, err := listing.ParseOrder(c.Order)
	query.Order, query.Property = session.Order(order), property
	return query, err
}

func describePage(page listing.Page, offset int) string {
	switch {
	case page.Total == 0:
		return "No sessions found."
	case len(page.Sessions) == 0:
		return fmt.Sprintf("No sessions after the first %d.", page.Total)
	}
	rows := [][]string{{"CODE", "PLAYERS", "ENTRY", "NAME", "PROPERTIES", "PING"}}
	for _, s := range page.Sessions {
		rows = append(rows, describeSession(s))
	}
	text := formatTable(rows)
	if last := offset + len(page.Sessions); last < page.Total {
		text += fmt.Sprintf("\n\n%d to %d of %d. For more, add --offset %d", offset+1, last, page.Total, last)
	}
	return text
}

func describeSession(s listing.Session) []string {
	players, entry := strconv.Itoa(s.Players), "open"
	if s.MaxPlayers > 0 {
		players += "/" + strconv.Itoa(s.MaxPlayers)
	}
	switch {
	case !s.Joinable && s.Players >= s.MaxPlayers:
		entry = "full"
	case !s.Joinable:
		entry = "playing"
	case s.HasPassword:
		entry = "password"
	}
	ping := "-"
	if s.PingMilliseconds > 0 {
		ping = fmt.Sprintf("%d ms", s.PingMilliseconds)
	}
	var properties []string
	for _, key := range slices.Sorted(maps.Keys(s.Properties)) {
		properties = append(properties, key+"="+s.Properties[key])
	}
	return []string{s.Code, players, entry, s.Name, strings.Join(properties, " "), ping}
}

// formatTable aligns the columns of rows by display width, which differs from both bytes and runes.
func formatTable(rows [][]string) string {
	widths := make([]int, len(rows[0]))
	for _, row := range rows {
		for i := range row {
			row[i] = formatCell(row[i])
			widths[i] = max(widths[i], uniseg.StringWidth(row[i]))
		}
	}
	lines := make([]string, len(rows))
	for n, row := range rows {
		for i, text := range row {
			lines[n] += text + strings.Repeat(" ", widths[i]-uniseg.StringWidth(text)+2)
		}
		lines[n] = strings.TrimRight(lines[n], " ")
	}
	return strings.Join(lines, "\n")
}

// formatCell returns text on one line, without the code points that join or modify emoji, because
// terminals disagree on the resulting width.
func formatCell(text string) string {
	const firstSkinTone, lastSkinTone = 0x1F3FB, 0x1F3FF
	return printable.Text(strings.Map(func(r rune) rune {
		switch {
		case unicode.IsSpace(r):
			return ' '
		case unicode.In(r, unicode.Join_Control, unicode.Variation_Selector), firstSkinTone <= r && r <= lastSkinTone:
			return -1
		}
		return r
	}, text))
}
