package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"go.uber.org/zap"

	"github.com/punchthrough-net/punchthrough/internal/platform/files"
	"github.com/punchthrough-net/punchthrough/internal/protocol/keyfile"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/server/access"
	"github.com/punchthrough-net/punchthrough/internal/server/serverkey"
)

const (
	serverKeyName = "server.key"
	// publicKeyName holds the key in the URL that the state directory last served.
	publicKeyName = "last-served.pub"
	// keyFileSuffix follows that key if it came from --key-file.
	keyFileSuffix = " --key-file"
)

// usedStateNames are the entries that a server writes only after it has a key.
var usedStateNames = []string{publicKeyName, "budget.json", "budget.lock", "rules.json", "acme"}

// resolveKeyPath returns the path of the server's key. It creates a key only in an
// unused stateDir: a lost or mistyped one must not become a server with another URL.
func (c *command) resolveKeyPath(stateDir string) (path string, created bool, err error) {
	if c.KeyFile != "" {
		return c.KeyFile, false, nil
	}
	path = filepath.Join(stateDir, serverKeyName)
	// This precedes the check of path, since another process may be starting in stateDir.
	usedName := findUsedState(stateDir)
	if _, err := os.Stat(path); usedName != "" && errors.Is(err, fs.ErrNotExist) {
		return "", false, fmt.Errorf("%q is missing, but the state directory has been used: it holds %s; "+
			"a new key would change the URL and lock out every shipped game, so restore the file from your backup or give the key as --key-file; "+
			"to start afresh with a new URL, run: rendezvousd keygen %[1]q", path, usedName)
	}
	created, err = keyfile.Server.Ensure(path)
	if err != nil {
		return "", false, fmt.Errorf("%w; the first start needs a writable --state-dir, or a --key-file", err)
	}
	return path, created, nil
}

// findUsedState returns the first of usedStateNames that is in stateDir, or "".
func findUsedState(stateDir string) string {
	for _, name := range usedStateNames {
		path := filepath.Join(stateDir, name)
		if _, err := os.Lstat(path); err == nil && (name != "rules.json" || !isHandWrittenRules(path)) {
			return name
		}
	}
	return ""
}

// isHandWrittenRules reports whether the file at path is JSON without the revision that a server always writes.
func isHandWrittenRules(path string) bool {
	var header struct{ Revision int64 }
	text, err := files.ReadText(path, access.MaxRulesSize)
	return err == nil && json.Unmarshal([]byte(text), &header) == nil && header.Revision == 0
}

// checkKeyFileOmitted returns an error if stateDir last served a --key-file other than keys, and
// that flag is now missing. A server.key left by an earlier trial would change the URL.
func (c *command) checkKeyFileOmitted(stateDir string, keys *serverkey.Keys) error {
	path := filepath.Join(stateDir, publicKeyName)
	record, _ := keyfile.Read(path) // without a record there is nothing to compare
	lastKey, fromKeyFile := strings.CutSuffix(strings.TrimSpace(record), keyFileSuffix)
	if c.KeyFile != "" || !fromKeyFile || lastKey == wire.FormatKey(keys.Root()) {
		return nil
	}
	return fmt.Errorf("the last start used a --key-file with the public key %.52q, and %s in the state directory is another key, "+
		"which would change the URL and lock out every shipped game; give that --key-file, or to accept the new URL remove %q", lastKey, serverKeyName, path)
}

// recordPublicKey records in stateDir that the server serves keys. That also marks stateDir as
// used if the flags make the server save nothing else. A failure is only logged.
func (c *command) recordPublicKey(stateDir string, keys *serverkey.Keys, log *zap.Logger) {
	path, record := filepath.Join(stateDir, publicKeyName), wire.FormatKey(keys.Root())
	if c.KeyFile != "" {
		record += keyFileSuffix
	}
	if previous, _ := keyfile.Read(path); previous == record+"\n" {
		return
	}
	if err := files.Replace(path, []byte(record+"\n")); err != nil {
		log.Warn("cannot record the public key in --state-dir", zap.Error(err))
	}
}

// clearPublicKeyRecord removes the record beside newKeyPath, if that is a state directory's
// server key. Creating that file is the operator's request for a new URL.
func clearPublicKeyRecord(newKeyPath string) error {
	if filepath.Base(newKeyPath) != serverKeyName {
		return nil
	}
	err := os.Remove(filepath.Join(filepath.Dir(newKeyPath), publicKeyName))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
