// Package files reads the small text files that people write, copy and restore, and replaces files atomically.
package files

import (
	"errors"
	"os"
	"path/filepath"
)

// Replace writes content to the file name with mode 0600, and creates its directory. If it is
// interrupted, the file has either its old content or the new.
func Replace(name string, content []byte) error {
	if err := os.MkdirAll(filepath.Dir(name), 0o700); err != nil {
		return err
	}
	temp, err := os.CreateTemp(filepath.Dir(name), filepath.Base(name)+".*")
	if err != nil {
		return err
	}
	defer os.Remove(temp.Name())
	_, err = temp.Write(content)
	if err := errors.Join(err, temp.Sync(), temp.Close()); err != nil {
		return err
	}
	return os.Rename(temp.Name(), name)
}
