package main

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

func writeFile(dir, name string, content []byte) error {
	name = filepath.Join(dir, name)
	if err := os.MkdirAll(filepath.Dir(name), 0o755); err != nil {
		return err
	}
	return os.WriteFile(name, content, 0o644)
}

func copyFile(dir, name, from string) error {
	content, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	return writeFile(dir, name, content)
}

func copyTree(dir, name string) error { return os.CopyFS(filepath.Join(dir, name), os.DirFS(name)) }

func copyExamples(dir string) error {
	return errors.Join(copyTree(dir, "examples/c"), copyTree(dir, "examples/python"), copyTree(dir, "examples/java"))
}

// addDocuments adds to dir the manual, and the licences that apply to packages.
func (b builder) addDocuments(dir string, packages []string) error {
	return errors.Join(b.addLicences(dir, packages), copyFile(dir, "README.md", "README.md"), copyTree(dir, "docs"))
}

// addLicences adds to dir the project's licence, and the licences of every module that packages link.
func (b builder) addLicences(dir string, packages []string) error {
	const format = `{{with .Module}}{{if not .Main}}{{.Path}} {{.Dir}}{{end}}{{end}}`
	listed, listErr := b.goCommand(append([]string{"list", "-deps", "-f", format}, packages...)...)
	goRoot, envErr := b.goCommand("env", "GOROOT")
	if err := errors.Join(listErr, envErr); err != nil {
		return err
	}
	var notices []byte
	for _, line := range slices.Compact(slices.Sorted(strings.Lines("Go " + string(goRoot) + string(listed)))) {
		module, source, _ := strings.Cut(strings.TrimSpace(line), " ")
		texts, err := readLicences(source)
		if err != nil {
			return fmt.Errorf("the licence of %s: %w", module, err)
		}
		notices = fmt.Appendf(notices, "==== %s ====\n\n%s\n", module, texts)
	}
	return errors.Join(writeFile(dir, "THIRD-PARTY-LICENSES", notices), copyFile(dir, "LICENSE", "LICENSE"))
}

func readLicences(dir string) (texts []byte, err error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		name := strings.ToUpper(entry.Name())
		if !entry.IsDir() && (strings.HasPrefix(name, "LICEN") || strings.HasPrefix(name, "COPYING") || name == "NOTICE") {
			text, err := os.ReadFile(filepath.Join(dir, entry.Name()))
			if err != nil {
				return nil, err
			}
			texts = append(texts, text...)
		}
	}
	if texts == nil {
		return nil, fmt.Errorf("%s has no licence file", dir)
	}
	return texts, nil
}

// modified is the time of every archived file. For reproducibility, files also have no owner and one of two
// modes.
var modified = time.Date(2000, time.January, 1, 0, 0, 0, 0, time.UTC)

// createArchive archives the files in stagingDir under topDirectory: as zip for Windows, and otherwise as
// tar.gz.
func createArchive(stagingDir, topDirectory string, p platform) (name string, archive []byte, err error) {
	var out bytes.Buffer
	if p.isWindows() {
		w := zip.NewWriter(&out)
		err = addFiles(stagingDir, topDirectory, func(name string, mode fs.FileMode, _ int) (io.Writer, error) {
			header := &zip.FileHeader{Name: name, Method: zip.Deflate, Modified: modified}
			header.SetMode(mode)
			return w.CreateHeader(header)
		})
		err = errors.Join(err, w.Close())
		return topDirectory + ".zip", out.Bytes(), err
	}
	compressed := gzip.NewWriter(&out)
	w := tar.NewWriter(compressed)
	err = addFiles(stagingDir, topDirectory, func(name string, mode fs.FileMode, size int) (io.Writer, error) {
		return w, w.WriteHeader(&tar.Header{Name: name, Mode: int64(mode), Size: int64(size), ModTime: modified})
	})
	err = errors.Join(err, w.Close(), compressed.Close())
	return topDirectory + ".tar.gz", out.Bytes(), err
}

func addFiles(stagingDir, topDirectory string, create func(name string, mode fs.FileMode, size int) (io.Writer, error)) error {
	return fs.WalkDir(os.DirFS(stagingDir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		info, infoErr := entry.Info()
		content, readErr := os.ReadFile(filepath.Join(stagingDir, name))
		if err := errors.Join(infoErr, readErr); err != nil {
			return err
		}
		mode := fs.FileMode(0o644)
		if info.Mode()&0o100 != 0 {
			mode = 0o755
		}
		w, err := create(path.Join(topDirectory, name), mode, len(content))
		if err == nil {
			_, err = w.Write(content)
		}
		return err
	})
}
