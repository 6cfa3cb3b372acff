package keyfile

import (
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
)

const (
	secretText = "aebagaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaad7q"
	line       = "punchthrough-server-key 1 " + secretText
)

var secret = [32]byte{1, 2, 3, 31: 0xff}

func writeTempFile(t *testing.T, text string) (path string) {
	t.Helper()
	path = filepath.Join(t.TempDir(), "key")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestLoadAcceptsVariantWhiteSpace(t *testing.T) {
	for _, text := range []string{
		Server.Format(secret), line, line + "\r\n", "\ufeff" + line + "\r\n\r\n", "\n  " + line + " \n",
		strings.ReplaceAll(line, " ", "\t"), strings.ReplaceAll(line, " ", "\u00a0"), strings.ReplaceAll(line, " 1 ", " 1\n"),
	} {
		if actual, created, err := Server.Load(writeTempFile(t, text)); err != nil || created || actual != secret {
			t.Errorf("%q: %x, created %v, %v", text, actual, created, err)
		}
	}
}

func TestDamagedFileIsExplainedAndKept(t *testing.T) {
	for text, cause := range map[string]string{
		"":                                         "it is empty",
		"\r\n":                                     "it is empty",
		secretText:                                 "does not start with",
		Player.Format(secret):                      `does not start with "punchthrough-server-key"`,
		"\xff\xfep\x00u\x00":                       "UTF-8",
		strings.Replace(line, " 1 ", " ", 1):       "and a version",
		strings.Replace(line, " 1 ", " 1", 1):      "and a version",
		strings.Replace(line, " 1 ", " 2 ", 1):     "format is 2, which needs a newer release",
		strings.TrimSuffix(line, secretText):       "exactly one key",
		line + "\n" + line:                         "exactly one key",
		line[:len(line)-2]:                         "not 50",
		line[:len(line)-1] + "0":                   "digits 2 to 7",
		strings.Repeat("not a key\n", maxFileSize): "too long to be the right file",
	} {
		path := writeTempFile(t, text)
		_, _, err := Server.Load(path)
		if err == nil || !strings.Contains(err.Error(), cause) || !strings.Contains(err.Error(), path) || strings.Contains(err.Error(), secretText[:8]) {
			t.Errorf("%.90q: error %v, expected one with the path and %q, and without the secret", text, err, cause)
		}
		if kept, _ := os.ReadFile(path); string(kept) != text {
			t.Errorf("%.90q became %q", text, kept)
		}
	}
}

func TestLoadCreatesPrivateFileOnce(t *testing.T) {
	path := filepath.Join(t.TempDir(), "new", "directories", "key")
	first, created, err := Player.Load(path)
	if err != nil || !created || first == [32]byte{} {
		t.Fatalf("first load: %x, created %v, %v", first, created, err)
	}
	if second, created, err := Player.Load(path); err != nil || created || second != first {
		t.Errorf("second load: %x, created %v, %v", second, created, err)
	}
	if info, err := os.Stat(path); err != nil || info.Mode() != 0o600 && runtime.GOOS != "windows" {
		t.Errorf("the file is %v, %v", info, err)
	}
	if _, _, err := Player.Load(filepath.Dir(path)); err == nil || !strings.Contains(err.Error(), "read the player key") {
		t.Errorf("loading a directory: %v", err)
	}
}

func TestConcurrentLoadsCreateOneKey(t *testing.T) {
	for range 20 {
		dir := t.TempDir()
		var callers sync.WaitGroup
		var secrets [8][32]byte
		var creators atomic.Int32
		for i := range secrets {
			callers.Go(func() {
				secret, created, err := Server.Load(filepath.Join(dir, "key"))
				secrets[i] = secret
				if err != nil {
					t.Error(err)
				} else if created {
					creators.Add(1)
				}
			})
		}
		callers.Wait()
		if files, _ := os.ReadDir(dir); len(slices.Compact(secrets[:])) != 1 || creators.Load() != 1 || len(files) != 1 {
			t.Fatalf("%d made a key, and left %v", creators.Load(), files)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add("\ufeff" + line + "\r\n")
	f.Fuzz(func(t *testing.T, text string) {
		actual, err := Server.Parse(text)
		if err != nil {
			return
		}
		if again, err := Server.Parse(Server.Format(actual)); err != nil || again != actual {
			t.Fatalf("%q read as %x, and that as %x, %v", text, actual, again, err)
		}
		if _, err := Player.Parse(text); err == nil {
			t.Fatalf("%q is a key of both kinds", text)
		}
	})
}
