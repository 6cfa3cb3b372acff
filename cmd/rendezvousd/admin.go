package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/punchthrough-net/punchthrough/internal/platform/cmdline"
	"github.com/punchthrough-net/punchthrough/internal/platform/files"
	"github.com/punchthrough-net/punchthrough/internal/server/access"
	"github.com/punchthrough-net/punchthrough/internal/server/admin"
	"github.com/punchthrough-net/punchthrough/internal/server/daemon"
)

var adminTools = []daemon.Tool{
	{Name: "status", Command: &statusCommand{}, Summary: "Print the link to the status page. It shows private sessions' codes to whoever has it.", Examples: "rendezvousd status"},
	{Name: "show", Command: &showCommand{}, Summary: "List the players in a session, with each way to ban them.", Examples: "rendezvousd show K7QD-4MZX"},
	{
		Name: "close", Command: &closeCommand{}, Summary: "End a session. Its code is refused for 10 minutes.",
		Examples: `rendezvousd close K7QD-4MZX --message "the name breaks our rules"`,
	},
	{
		Name: "ban", Command: &banCommand{}, Summary: "Remove a player from every session, and refuse the player from now on. Without tokens a player can make a new key, so ban the address.",
		Examples: "rendezvousd ban subject:1042 --message cheating\nrendezvousd ban address:203.0.113.7",
	},
	{Name: "unban", Command: &unbanCommand{}, Summary: "Remove a ban.", Examples: "rendezvousd unban subject:1042"},
	{
		Name: "games", Command: &gamesCommand{}, Summary: "Serve only the games named. Sessions of other games continue, but nobody can host or join one.",
		Examples: "rendezvousd games dodgeball \"punch tunnel\"\nrendezvousd games --all",
	},
	{
		Name: "minimum", Command: &minimumCommand{}, Summary: "Refuse older versions of a game. Their running sessions continue.",
		Examples: "rendezvousd minimum dodgeball 1.4 --message \"get 1.4 from example.com\"\nrendezvousd minimum dodgeball --any",
	},
	{Name: "rules", Command: &rulesCommand{}, Summary: "Print the bans and the other rules as JSON.", Examples: "rendezvousd rules"},
	{
		Name: "import", Command: &importCommand{}, Summary: "Add the rules of a backup. No present rule is changed or removed.",
		Examples: "rendezvousd import backup/rules.json\nrendezvousd import - < backup/rules.json",
	},
}

type messageFlag struct {
	Message string `env:"-" placeholder:"TEXT" help:"What the players are told, in at most 256 bytes."`
}

// adminFlags locate a running daemon and its admin token.
type adminFlags struct {
	daemon.AdminClient
	StateDir string `type:"path" placeholder:"DIR" help:"The daemon's state directory, which holds the admin token (default: ~/.punchthrough/rendezvousd)."`
}

// sendRequest makes one request with the admin token, and returns the response body.
func (f *adminFlags) sendRequest(ctx context.Context, method, path string, body io.Reader) (string, error) {
	token, err := daemon.ReadAdminToken(daemon.StateDir(f.StateDir, "rendezvousd"))
	if err != nil {
		return "", fmt.Errorf("read the admin token: %w; check that the daemon has started, and run this command as its user, "+
			"with its RENDEZVOUSD_STATE_DIR or --state-dir", err)
	}
	f.Token = token
	return f.SendRequest(ctx, method, path, body)
}

// sendChange sends change to the daemon, and prints confirmation once it is in effect.
func (f *adminFlags) sendChange(ctx context.Context, change admin.Change, confirmation string) error {
	body, err := json.Marshal(change)
	if err == nil {
		_, err = f.sendRequest(ctx, http.MethodPost, admin.RulesPath, bytes.NewReader(body))
	}
	if err == nil {
		fmt.Println(confirmation)
	}
	return err
}

type statusCommand struct{ adminFlags }

func (c *statusCommand) Run(ctx context.Context) error {
	// The request verifies that the daemon runs and has this token.
	if _, err := c.sendRequest(ctx, http.MethodGet, "/", nil); err != nil {
		return err
	}
	link, err := c.URL(daemon.ReadOnlyPath(c.Token))
	if err == nil {
		fmt.Println(link)
	}
	return err
}

type showCommand struct {
	adminFlags
	Code string `arg:"" help:"The session's code."`
}

func (c *showCommand) Run(ctx context.Context) error {
	response, err := c.sendRequest(ctx, http.MethodGet, admin.SessionsPath+url.PathEscape(c.Code), nil)
	var members []admin.Member
	if err == nil {
		err = json.Unmarshal([]byte(response), &members)
	}
	for _, m := range members {
		fmt.Print(quoteMemberName(m))
		if m.Host {
			fmt.Print(" (host)")
		}
		for _, target := range m.Targets {
			fmt.Print("\n  ", target.ShellWord())
		}
		fmt.Println()
	}
	return err
}

// quoteMemberName returns the name of m in quotes, since it is untrusted text.
func quoteMemberName(m admin.Member) string {
	if m.Name == "" {
		return "no name"
	}
	return strconv.Quote(m.Name)
}

type closeCommand struct {
	adminFlags
	messageFlag
	Code string `arg:"" help:"The session's code."`
}

func (c *closeCommand) Run(ctx context.Context) error {
	return c.sendChange(ctx, admin.Change{Close: c.Code, Message: c.Message}, "closed")
}

type unbanCommand struct {
	adminFlags
	Player string `arg:"" help:"subject:SUBJECT, key:KEY or address:IP, as show prints them."`
}

func (c *unbanCommand) Run(ctx context.Context) error {
	return c.sendChange(ctx, admin.Change{Unban: c.Player}, "unbanned")
}

type banCommand struct {
	unbanCommand
	messageFlag
}

func (c *banCommand) Run(ctx context.Context) error {
	return c.sendChange(ctx, admin.Change{Ban: c.Player, Message: c.Message}, "banned")
}

type gamesCommand struct {
	adminFlags
	Names   []string `arg:"" optional:"" help:"The games, as they name themselves."`
	All     bool     `env:"-" help:"Serve every game again."`
	Unnamed bool     `env:"-" help:"Include games that set no name."`
}

func (c *gamesCommand) Run(ctx context.Context) error {
	names := []string{}
	for _, name := range c.Names {
		names = append(names, strings.TrimSpace(name))
	}
	// An unset shell variable must not replace the list, which would refuse every named game.
	if slices.Contains(names, "") {
		return errors.New("a game's name is blank; to serve games that set no name, give --unnamed")
	}
	if c.Unnamed {
		names = append(names, "")
	}
	if c.All == (len(names) > 0) {
		return errors.New("name the games to serve, or give --all")
	}
	confirmation := fmt.Sprintf("serving only %q", names)
	if c.All {
		confirmation = "serving all games"
	}
	return c.sendChange(ctx, admin.Change{Games: &names}, confirmation)
}

type minimumCommand struct {
	adminFlags
	messageFlag
	Game    string `arg:"" optional:"" help:"The game, as it names itself."`
	Oldest  string `arg:"" optional:"" help:"The oldest version to serve."`
	Any     bool   `env:"-" help:"Serve every version again."`
	Unnamed bool   `env:"-" help:"Apply to games that set no name, in place of a game's name."`
}

func (c *minimumCommand) Run(ctx context.Context) error {
	game, oldest, confirmation := strings.TrimSpace(c.Game), strings.TrimSpace(c.Oldest), "serving any version"
	switch {
	case c.Unnamed && oldest != "":
		return errors.New("give a game's name or --unnamed, not both")
	case c.Unnamed:
		game, oldest = "", game
	case game == "": // probably an unset shell variable
		return errors.New("the game's name is blank; for games that set no name, give --unnamed")
	}
	if c.Any == (oldest != "") {
		return errors.New("give the oldest version to serve, or --any")
	}
	if !c.Any {
		confirmation = fmt.Sprintf("serving %q from version %q", game, oldest)
	}
	return c.sendChange(ctx, admin.Change{Game: &game, Version: oldest, Message: c.Message}, confirmation)
}

type rulesCommand struct{ adminFlags }

func (c *rulesCommand) Run(ctx context.Context) error {
	response, err := c.sendRequest(ctx, http.MethodGet, admin.RulesPath, nil)
	if err == nil {
		fmt.Print(response)
	}
	return err
}

type importCommand struct {
	adminFlags
	File string `arg:"" help:"A copy of rules.json, or the output of the rules command. - reads standard input."`
}

func (c *importCommand) Run(ctx context.Context) error {
	text, err := c.readBackup()
	if err != nil {
		return err
	}
	response, err := c.sendRequest(ctx, http.MethodPost, admin.ImportPath, strings.NewReader(text))
	if err != nil {
		return err
	}
	var result admin.ImportResult
	if err := json.Unmarshal([]byte(response), &result); err != nil {
		return err
	}
	fmt.Printf("added %d rules, and skipped %d that are already set or have expired\n", result.Added, result.Skipped)
	return nil
}

func (c *importCommand) readBackup() (string, error) {
	if c.File != "-" {
		return files.ReadText(cmdline.ExpandPath(c.File), access.MaxRulesSize)
	}
	return files.DecodeText(os.Stdin, "standard input", access.MaxRulesSize)
}
