package rendezvous

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/files"
	"github.com/punchthrough-net/punchthrough/internal/server/access"
)

// A rulesFile is rules.json, which the operator may edit or restore at any time.
type rulesFile struct {
	// path is empty if the rules are not saved.
	path string
	// digest is the SHA-256 of the content last read or written.
	digest [sha256.Size]byte
}

// readIfChanged returns the rules in the file, or nil if it is missing or has
// not changed since it was last read or written.
func (f *rulesFile) readIfChanged() (*access.Rules, error) {
	text, err := files.ReadText(f.path, access.MaxRulesSize)
	digest := sha256.Sum256([]byte(text))
	if f.path == "" || errors.Is(err, fs.ErrNotExist) || err == nil && digest == f.digest {
		return nil, nil
	}
	var rules *access.Rules
	if err == nil {
		rules, err = access.ParseRules(time.Now(), []byte(text))
	}
	if err != nil {
		return nil, fmt.Errorf("read the rules in %s: %w; correct or restore the file, or remove it", f.path, err)
	}
	f.digest = digest
	return rules, nil
}

// isDeleted reports whether the file has been read or written, and no longer exists.
func (f *rulesFile) isDeleted() bool {
	_, err := os.Lstat(f.path)
	return f.digest != [sha256.Size]byte{} && errors.Is(err, fs.ErrNotExist)
}

func (f *rulesFile) writeRules(rules *access.Rules) error {
	if f.path == "" {
		return nil
	}
	text := rules.Format()
	if err := files.Replace(f.path, text); err != nil {
		return fmt.Errorf("save the rules: %w", err)
	}
	f.digest = sha256.Sum256(text)
	return nil
}
