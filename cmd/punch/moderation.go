package main

import (
	"context"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/tunnel"
)

const moderationHelp = "Type list to see the players, kick or ban with a player's number or name, or bans and unban to undo a ban."

// A playerRecord is a player or a ban in --json output.
type playerRecord struct {
	Number  int        `json:"number"`
	Name    string     `json:"name"`
	Peer    punch.Key  `json:"peer"`
	Subject string     `json:"subject,omitempty"`
	Address netip.Addr `json:"address,omitzero"`
}

// A moderator runs the commands that a host types.
type moderator struct {
	game *tunnel.Server
	out  *console
	// bans are those of game, in the order in which they are numbered.
	bans []savedBan
}

// newModerator returns a moderator for a new server with config and the saved bans.
func newModerator(config tunnel.ServerConfig, out *console) (*moderator, error) {
	bans, err := loadBans()
	if err != nil {
		return nil, err
	}
	for _, ban := range bans {
		config.Bans = append(config.Bans, ban.Ban)
	}
	game, err := tunnel.NewServer(config)
	return &moderator{game, out, bans}, err
}

// startCommands runs commands in the background, until ctx ends or stop is called.
func (m *moderator) startCommands(ctx context.Context) (stop func()) {
	if !m.out.json {
		m.out.printLine(nil, moderationHelp)
	}
	ctx, cancel := context.WithCancel(ctx)
	var runner sync.WaitGroup
	runner.Go(func() { m.runCommands(ctx) })
	return func() {
		cancel()
		runner.Wait()
	}
}

// runCommands runs each line of input until ctx ends or the input does.
func (m *moderator) runCommands(ctx context.Context) {
	for {
		line, ok := m.out.input.readLine(ctx, nil)
		if !ok {
			return
		}
		if err := m.runCommand(line); err != nil {
			m.out.printLine(event{Event: "command-error", Error: err.Error()}, fmt.Sprint("That did not work: ", err))
		}
	}
}

func (m *moderator) runCommand(line string) error {
	words := strings.Fields(line)
	if len(words) == 0 {
		return nil
	}
	switch command := strings.TrimPrefix(normalizeAnswer(words[0]), "/"); command {
	case "list", "players":
		m.printRecords("players", "No player has joined.", m.listPlayers())
	case "bans":
		m.printRecords("bans", "No player is banned.", m.listBans())
	case "kick", "ban":
		return m.removePlayer(words[1:], command == "ban")
	case "unban":
		return m.removeBan(words[1:])
	case "help", "?":
		m.out.printNote(moderationHelp)
	default:
		return fmt.Errorf("%.64q is not a command. %s", words[0], moderationHelp)
	}
	return nil
}

func (m *moderator) listPlayers() []playerRecord {
	records := []playerRecord{}
	for _, player := range m.game.Players() {
		records = append(records, playerRecord{player.Number, player.Name, player.Key, player.Subject, player.Address})
	}
	return records
}

func (m *moderator) listBans() []playerRecord {
	records := []playerRecord{}
	for index, ban := range m.bans {
		records = append(records, playerRecord{Number: index + 1, Name: ban.Name, Peer: ban.Key, Subject: ban.Subject})
	}
	return records
}

// printRecords prints records as an event of kind, or as lines of text, of which emptyText takes the place if there are none.
func (m *moderator) printRecords(kind, emptyText string, records []playerRecord) {
	lines := []string{emptyText}
	if len(records) > 0 {
		lines = nil
	}
	for _, record := range records {
		line := fmt.Sprintf("%4d  %q", record.Number, record.Name)
		if record.Address.IsValid() {
			line += fmt.Sprint(" at ", record.Address)
		}
		lines = append(lines, line)
	}
	m.out.printLine(event{Event: kind, Players: records}, strings.Join(lines, "\n"))
}

// removePlayer kicks or bans the player that words start with. The other words are the reason.
func (m *moderator) removePlayer(words []string, isBan bool) error {
	record, reason, err := findRecord(m.listPlayers(), words, "list")
	if err != nil {
		return err
	}
	if !isBan {
		return m.game.KickPlayer(record.Number, reason)
	}
	if err := m.game.BanPlayer(record.Number, reason); err != nil {
		return err
	}
	ban := savedBan{record.Name, tunnel.Ban{Key: record.Peer, Subject: record.Subject}}
	m.bans = append(m.bans, ban)
	if err := updateBans(func(saved []savedBan) []savedBan { return append(saved, ban) }); err != nil {
		return fmt.Errorf("the ban lasts only until punch exits, because it cannot be saved: %w", err)
	}
	return nil
}

// removeBan removes the ban that words start with.
func (m *moderator) removeBan(words []string) error {
	record, _, err := findRecord(m.listBans(), words, "bans")
	if err != nil {
		return err
	}
	removed := m.bans[record.Number-1].Ban
	withoutRemoved := func(bans []savedBan) []savedBan {
		return slices.DeleteFunc(bans, func(ban savedBan) bool { return ban.Matches(removed) })
	}
	m.game.RemoveBan(removed)
	m.bans = withoutRemoved(m.bans)
	m.printRecords("bans", "No player is banned.", m.listBans())
	return updateBans(withoutRemoved)
}

// numberPrefix matches a player's number at the start of a command's arguments, as in "2", "#2" or "Player 2".
var numberPrefix = regexp.MustCompile(`^(?i:player )?#?(\d{1,9})(?: |$)`)

// findRecord returns the one of records whose number or name words start with, and the remaining
// words. A number takes precedence, so that no player can take another's number as a name.
// listCommand is the command that prints records.
func findRecord(records []playerRecord, words []string, listCommand string) (record playerRecord, rest string, err error) {
	text := strings.Join(words, " ")
	errNotFound := fmt.Errorf("no player has the number or name %.64q; type %s to see them", text, listCommand)
	if match := numberPrefix.FindStringSubmatch(text); match != nil {
		number, _ := strconv.Atoi(match[1]) // nine digits always fit
		index := slices.IndexFunc(records, func(r playerRecord) bool { return r.Number == number })
		if index < 0 {
			return record, "", errNotFound
		}
		return records[index], text[len(match[0]):], nil
	}
	for wordCount := len(words); wordCount > 0; wordCount-- {
		name := strings.Trim(strings.Join(words[:wordCount], " "), `"`)
		matches := slices.DeleteFunc(slices.Clone(records), func(r playerRecord) bool { return !strings.EqualFold(r.Name, name) })
		if len(matches) == 1 {
			return matches[0], strings.Join(words[wordCount:], " "), nil
		} else if len(matches) > 1 {
			return record, "", fmt.Errorf("%d players have the name %q; give the number that %s shows", len(matches), name, listCommand)
		}
	}
	return record, "", errNotFound
}
