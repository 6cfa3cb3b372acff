package token

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/punchthrough-net/punchthrough/internal/platform/files"
)

// A jwksCache is a file that holds the last JWKS from one URL, after a header line with the format number
// and the URL's hash.
type jwksCache struct{ path, header string }

func newJWKSCache(path, location string) *jwksCache {
	return &jwksCache{path, fmt.Sprintf("punchthrough jwks 1 %x\n", sha256.Sum256([]byte(location)))}
}

// readDocument returns the saved JWKS, or "" if the file is unreadable or belongs to another URL.
func (c *jwksCache) readDocument() string {
	text, err := files.ReadText(c.path, len(c.header)+maxJWKSSize)
	if document, found := strings.CutPrefix(text, c.header); found && err == nil {
		return document
	}
	return ""
}

// writeDocument saves document, unless the file already holds it.
func (c *jwksCache) writeDocument(document string) error {
	if c.readDocument() == document {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(c.path), 0o700); err != nil {
		return err
	}
	return files.Replace(c.path, []byte(c.header+document))
}
