package files

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func readContent(t *testing.T, content string, limit int) (string, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return ReadText(path, limit)
}

func TestReadDecodesByteOrderMarksAndUTF16(t *testing.T) {
	for content, expected := range map[string]string{
		"":                          "",
		"aé\n":                      "aé\n",
		"\ufeffaé\n":                "aé\n",
		"\xff\xfea\x00\xe9\x00":     "aé",
		"\xfe\xff\x00a\x00\xe9":     "aé",
		"\x80\xff":                  "\x80\xff", // a secret need not be text
		"\xff\xfe\r\x00\n\x00a\x00": "\r\na",
	} {
		if actual, err := readContent(t, content, 4); actual != expected || err != nil {
			t.Errorf("%q read as %q, %v; expected %q", content, actual, err, expected)
		}
	}
}

func TestReadRejectsOversizedOrMissingFile(t *testing.T) {
	if _, err := readContent(t, "12345", 4); err == nil || !strings.Contains(err.Error(), "over 4 bytes") {
		t.Errorf("a long file: %v", err)
	}
	if _, err := ReadText(filepath.Join(t.TempDir(), "missing"), 4); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing file: %v", err)
	}
}
