package files

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// ReadText returns the text of the file at path in UTF-8. It applies and removes a byte order mark,
// since Notepad may add one and PowerShell's > writes UTF-16. More than limit bytes is an error. An
// error quotes path only if the file exists, since path may be a secret that was given by mistake.
func ReadText(path string, limit int) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", explainOpenError(path, err)
	}
	defer file.Close()
	return DecodeText(file, strconv.Quote(path), limit)
}

// DecodeText reads source as [ReadText] reads a file. name identifies source in the error for more than limit bytes.
func DecodeText(source io.Reader, name string, limit int) (string, error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(source, unicode.BOMOverride(transform.Nop)), int64(limit)+1))
	if len(text) > limit {
		return "", fmt.Errorf("%s is over %d bytes, too long to be the right file", name, limit)
	}
	return string(text), err
}

func explainOpenError(path string, err error) error {
	if _, statErr := os.Lstat(path); statErr != nil {
		err = fmt.Errorf("open a file under %q: %w (its name is not shown, since it may be a secret given in place of a file name)",
			findExistingParent(path), errors.Unwrap(err))
	}
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("%w; the user that runs this program must be able to read it", err)
	}
	return err
}

// findExistingParent returns the closest ancestor of path that exists.
func findExistingParent(path string) string {
	for {
		parent := filepath.Dir(path)
		if _, err := os.Lstat(parent); err == nil || parent == path {
			return parent
		}
		path = parent
	}
}

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// SplitLines splits text at LF, CRLF and CR, and trims each line of white space and
// of the byte order mark that concatenating files leaves. It returns at least one line.
func SplitLines(text string) []string {
	lines := strings.Split(lineEnds.Replace(text), "\n")
	for index, line := range lines {
		lines[index] = strings.TrimSpace(strings.TrimPrefix(line, "\ufeff"))
	}
	return lines
}
