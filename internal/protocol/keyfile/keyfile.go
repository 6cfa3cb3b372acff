// Package keyfile keeps a 32-byte secret in a file of one line:
//
//	punchthrough-KIND-key 1 SECRET
//
// The 1 is the format's version, and SECRET is base32. A [Working] key has
// more words.
package keyfile

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/punchthrough-net/punchthrough/internal/platform/files"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

const (
	version = "1"
	// maxFileSize is the size limit in bytes of a key file.
	maxFileSize = 4096
)

// A Kind is the type of a key file. It prevents the use of a server's secret as a player's, or the
// reverse.
type Kind string

// The kinds.
const (
	Server Kind = "server"
	Player Kind = "player"

	working Kind = "working"
)

func (k Kind) fileTag() string { return "punchthrough-" + string(k) + "-key" }

// Format returns the line that holds secret.
func (k Kind) Format(secret [32]byte) string {
	return k.fileTag() + " " + version + " " + wire.FormatKey(secret) + "\n"
}

// Parse returns the secret in text, which has the form of [Kind.Format] with any white space. Its
// errors never quote text, which may hold the secret.
func (k Kind) Parse(text string) ([32]byte, error) {
	words, err := k.splitFields(text, 1)
	if err != nil {
		return [32]byte{}, err
	}
	return wire.ParseKey(words[0])
}

// splitFields verifies the tag and version in text, and returns the count fields that follow them.
func (k Kind) splitFields(text string, count int) ([]string, error) {
	fields := strings.Fields(strings.TrimPrefix(text, "\ufeff"))
	switch {
	case len(fields) == 0:
		return nil, errors.New("it is empty")
	case len(fields) < 2 || fields[0] != k.fileTag() || !isVersion(fields[1]):
		return nil, fmt.Errorf("it does not start with %q and a version, in plain UTF-8", k.fileTag())
	case fields[1] != version:
		return nil, fmt.Errorf("its format is %s, which needs a newer release", fields[1])
	case len(fields) != 2+count:
		return nil, errors.New("it does not hold exactly one key")
	}
	return fields[2:], nil
}

func isVersion(text string) bool {
	_, err := strconv.ParseUint(text, 10, 8)
	return err == nil
}

// Load returns the secret in path, which it creates if it does not exist. It never replaces a file
// that it cannot read.
func (k Kind) Load(path string) (secret [32]byte, created bool, err error) {
	created, err = k.Ensure(path)
	if err != nil {
		return secret, false, err
	}
	text, err := Read(path)
	if err != nil {
		return secret, false, fmt.Errorf("read the %s key: %w", k, err)
	}
	secret, err = k.Parse(text)
	if err != nil {
		return secret, false, fmt.Errorf("%s is no %s key: %w; restore it, or remove it to start with a new key", path, k, err)
	}
	return secret, created, nil
}

// Ensure writes a new secret to path if that file does not exist. Of concurrent callers, one
// creates the file and the others keep it.
func (k Kind) Ensure(path string) (created bool, err error) {
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return false, nil // any other error is reported when the file is read
	}
	var secret [32]byte
	rand.Read(secret[:])
	err = Create(path, k.Format(secret))
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return false, fmt.Errorf("save a new %s key: %w", k, err)
	}
	return err == nil, nil
}

// Read returns the text of the key file at path.
func Read(path string) (string, error) { return files.ReadText(path, maxFileSize) }

// Create atomically creates path with text and mode 0600. It fails with [fs.ErrExist] if path
// exists.
func Create(path, text string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	tempPath := path + "." + rand.Text()
	if err := writeNewFile(tempPath, text); err != nil {
		return err
	}
	defer os.Remove(tempPath)
	if err := os.Link(tempPath, path); err == nil {
		return nil
	}
	return writeNewFile(path, text) // Android and FAT have no hard links
}

// writeNewFile creates path with text and syncs it. It fails if path exists.
func writeNewFile(path, text string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = file.WriteString(text)
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}
