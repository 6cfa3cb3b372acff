package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"go.uber.org/zap"

	"github.com/punchthrough-net/punchthrough/internal/protocol/keyfile"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/server/daemon"
	"github.com/punchthrough-net/punchthrough/internal/server/rendezvous"
	"github.com/punchthrough-net/punchthrough/internal/server/serverkey"
)

func readKeys(path string) (*serverkey.Keys, error) {
	text, err := keyfile.Read(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("there is no key at that path: %w; restore it, or for a new URL make one with rendezvousd keygen", err)
	} else if err != nil {
		return nil, fmt.Errorf("read the key: %w", err)
	}
	keys, err := serverkey.ParseKeys(text)
	if err != nil {
		return nil, fmt.Errorf("%s is not a server key or working key: %w; restore it from your backup", path, err)
	}
	return keys, nil
}

// reloadKeys reads the key at path and installs it in server. It warns if the lineage changes.
func reloadKeys(server *rendezvous.Server, path string, log *zap.Logger) error {
	keys, err := readKeys(path)
	if err != nil {
		return err
	}
	previous := server.Keys()
	if err := server.SetKeys(keys); err != nil {
		return err
	}
	if keys.SeedFingerprint() != previous.SeedFingerprint() {
		log.Warn("the key is of a new lineage: earlier tickets and relay credentials are invalid, and stable codes change", zap.String("lineage", keys.SeedFingerprint()))
	}
	return nil
}

var keygenTool = daemon.Tool{
	Name: "keygen",
	Summary: "Make a server key, and print the part of the URL that it gives. " +
		"If FILE holds a key already, that is kept and its part is printed.",
	Examples: "rendezvousd keygen server.key\nrendezvousd --key-file server.key",
	Command:  &keygenCommand{},
}

type keygenCommand struct {
	File string `arg:"" type:"path" blank:"refuse" help:"Where to keep the key."`
}

func (c *keygenCommand) Run(context.Context) error {
	created, err := keyfile.Server.Ensure(c.File)
	if err != nil {
		return err
	}
	keys, err := readKeys(c.File)
	if err != nil {
		return err
	}
	if created {
		if err := clearPublicKeyRecord(c.File); err != nil {
			return err
		}
		fmt.Fprintf(os.Stderr, "Made %q. Back it up, since the URL depends on it.\n", c.File)
	} else {
		fmt.Fprintf(os.Stderr, "Kept the key that is already in %q.\n", c.File)
	}
	fmt.Println(wire.FormatKey(keys.Root()))
	return nil
}

var issueTool = daemon.Tool{
	Name: "issue",
	Summary: "Make a working key that expires, so that the server key can stay offline. " +
		"Give it to the servers as --key-file. The URL stays the same.",
	Examples: `
rendezvousd issue --root server.key --renew server.key first.key  # take the root off the servers
rendezvousd issue --root server.key --renew first.key second.key  # before first.key expires
rendezvousd issue --root server.key --fresh third.key             # after a leak`,
	Command: &issueCommand{},
}

type issueCommand struct {
	File  string `arg:"" type:"path" blank:"refuse" help:"Where to put the working key. It must not exist."`
	Root  string `required:"" env:"-" type:"path" placeholder:"FILE" blank:"refuse" help:"The server key, from keygen."`
	Renew string `xor:"lineage" env:"-" type:"path" placeholder:"FILE" blank:"refuse" help:"The key that the servers have now. Sessions, stable codes and relay credentials carry over from it."`
	Fresh bool   `xor:"lineage" env:"-" help:"Carry nothing over, for a new service or after a leak."`
	Days  int    `default:"90" env:"-" placeholder:"N" help:"The key's lifetime in days, which bounds the use of a stolen copy (default: ${default})."`
}

const maxDays = 3650

// Validate is called by kong.
func (c *issueCommand) Validate() error {
	if c.Renew == "" && !c.Fresh {
		return errors.New("give --renew=FILE or --fresh: the first with the key that the servers have now, the second for a new service or after a leak")
	}
	return nil
}

func (c *issueCommand) Run(context.Context) error {
	if c.Days < 1 || c.Days > maxDays {
		return fmt.Errorf("--days is %d; expected 1 to %d", c.Days, maxDays)
	}
	root, err := c.readRootSeed()
	if err != nil {
		return fmt.Errorf("--root: %w", err)
	}
	var previous *serverkey.Keys
	if !c.Fresh {
		previous, err = readKeys(c.Renew)
		if err != nil {
			return fmt.Errorf("--renew: %w", err)
		}
		if previous.Root() != root.Root() {
			return fmt.Errorf("--renew: %s is for another URL than %s", c.Renew, c.Root)
		}
	}
	expires := time.Now().UTC().AddDate(0, 0, c.Days)
	if err := keyfile.Create(c.File, root.IssueWorkingKey(previous, expires).Format()); errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s exists, and a key is never overwritten; choose another name", c.File)
	} else if err != nil {
		return err
	}
	fmt.Fprintf(os.Stderr, "Made %q, which expires at %s.\n", c.File, expires.Format(time.RFC3339))
	fmt.Println(wire.FormatKey(root.Root()))
	return nil
}

func (c *issueCommand) readRootSeed() (serverkey.Seed, error) {
	text, err := keyfile.Read(c.Root)
	if err != nil {
		return serverkey.Seed{}, err
	}
	if keyfile.IsWorking(text) {
		return serverkey.Seed{}, fmt.Errorf("%s is a working key, which cannot issue others; give the server key that keygen made", c.Root)
	}
	seed, err := keyfile.Server.Parse(text)
	if err != nil {
		return serverkey.Seed{}, fmt.Errorf("%s is not a server key: %w", c.Root, err)
	}
	return seed, nil
}
