package transfer

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/client/endpoint"
)

const (
	temporaryPrefix, temporarySuffix = ".punch-", ".part"
	// temporaryFileTTL is how long after its last write a temporary file counts as abandoned. It is far above silenceTimeout.
	temporaryFileTTL = time.Hour
)

// A Source is the content of a file to send.
type Source struct {
	name    string
	content io.ReaderAt
	size    int64
	// file is content if this package has opened it, and otherwise nil.
	file *os.File
}

// NewSource returns a source with name for the first size bytes of content.
func NewSource(name string, content io.ReaderAt, size int64) (*Source, error) {
	switch {
	case size < 0 || size > MaxFileSize:
		return nil, endpoint.Invalidf("the file's size is %d bytes; expected 0 to %d", size, int64(MaxFileSize))
	case len(name) > MaxNameLength:
		return nil, endpoint.Invalidf("the file's name has %d bytes; the limit is %d", len(name), MaxNameLength)
	}
	return &Source{name: normalizeName(name), content: content, size: size}, nil
}

// OpenSource returns a source with name for the regular file at path.
func OpenSource(name, path string) (*Source, error) {
	info, err := os.Stat(path) // before the open, which would wait for the writer of a FIFO
	if err != nil {
		return nil, endpoint.Classify(endpoint.ErrInvalid, err)
	}
	if !info.Mode().IsRegular() {
		return nil, endpoint.Invalidf("%q is not a regular file", path)
	}
	source, err := NewSource(name, nil, info.Size())
	if err != nil {
		return nil, err
	}
	source.file, err = os.Open(path)
	if err != nil {
		return nil, endpoint.Classify(endpoint.ErrInvalid, err)
	}
	source.content = source.file
	return source, nil
}

// Close closes the file that [OpenSource] has opened.
func (s *Source) Close() {
	if s.file != nil {
		s.file.Close()
	}
}

// readChunk fills chunk with the content at offset.
func (s *Source) readChunk(chunk []byte, offset int64) error {
	_, err := io.ReadFull(io.NewSectionReader(s.content, offset, int64(len(chunk))), chunk)
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}

// A Sink is where a received file goes.
type Sink struct {
	writer io.Writer
	// temporary is writer if that is a file that is to be renamed to path, and otherwise nil.
	temporary *os.File
	path      string
}

// NewSink returns a sink that writes to writer.
func NewSink(writer io.Writer) *Sink { return &Sink{writer: writer} }

// CreateSink returns a sink that writes to a new file in the directory of path, and renames it to path once it is verified.
func CreateSink(path string) (*Sink, error) {
	info, err := os.Stat(path)
	if _, name := filepath.Split(path); name == "" || err == nil && !info.Mode().IsRegular() {
		return nil, endpoint.Invalidf("the path is %q; expected that of a regular file, or of one that does not exist", path)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) { // such as a name that is too long, which only the rename would report
		return nil, endpoint.Classify(endpoint.ErrInvalid, err)
	}
	if isTemporaryName(filepath.Base(path)) {
		return nil, endpoint.Invalidf("the name of %q is reserved for temporary files, which are removed; use another name", path)
	}
	path, err = filepath.Abs(path)
	if err != nil {
		return nil, endpoint.Classify(endpoint.ErrInvalid, err)
	}
	temporary, err := os.OpenFile(filepath.Join(filepath.Dir(path), temporaryPrefix+rand.Text()+temporarySuffix), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return nil, endpoint.Invalidf("create a temporary file for %q: %w", path, err)
	}
	return &Sink{temporary, temporary, path}, nil
}

// isTemporaryName reports whether name has the form that [CreateSink] gives to a temporary file.
func isTemporaryName(name string) bool {
	if !strings.HasPrefix(name, temporaryPrefix) {
		return false
	}
	pattern := temporaryPrefix + strings.Repeat("[A-Z2-7]", len(rand.Text())) + temporarySuffix
	isMatch, _ := filepath.Match(pattern, name) // the pattern is valid
	return isMatch
}

// removeAbandonedFiles removes the temporary files that a crashed process has left beside the sink's own.
// It lists the directory, so it must not run on the game's goroutine.
func (s *Sink) removeAbandonedFiles() {
	if s.temporary == nil {
		return
	}
	directory, ownName := filepath.Split(s.temporary.Name())
	entries, _ := os.ReadDir(directory) // a directory that cannot be listed may still take the new file
	for _, entry := range entries {
		if !entry.Type().IsRegular() || !isTemporaryName(entry.Name()) || entry.Name() == ownName {
			continue
		}
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > temporaryFileTTL {
			_ = os.Remove(filepath.Join(directory, entry.Name())) // the next call tries again
		}
	}
}

// flushFile writes the complete temporary file to its disk, and closes it.
func (s *Sink) flushFile() error {
	if s.temporary == nil {
		return nil
	}
	return wrapSaveError(errors.Join(s.temporary.Sync(), s.temporary.Close()))
}

// commitFile moves the flushed file to its path.
func (s *Sink) commitFile() error {
	if s.temporary == nil {
		return nil
	}
	return wrapSaveError(os.Rename(s.temporary.Name(), s.path))
}

// wrapSaveError returns the result of a transfer whose file was saved with err, which may be nil.
func wrapSaveError(err error) error {
	if err == nil {
		return nil
	}
	return wrapFailure(fmt.Errorf("save the file: %w", err))
}

// Close removes the temporary file that [CreateSink] has created, unless it has been moved to its path.
func (s *Sink) Close() {
	if s.temporary != nil {
		s.temporary.Close()
		_ = os.Remove(s.temporary.Name()) // it does not exist after commitFile
	}
}
