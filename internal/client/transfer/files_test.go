package transfer

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/client/endpoint"
)

const sampleTemporaryName = ".punch-AAAAAAAAAAAAAAAAAAAAAAAAAA.part"

// A sender chooses the offered name. A file that was saved under this one would later be removed as abandoned.
func TestCreateSinkRefusesNameOfTemporaryFile(t *testing.T) {
	sink, err := CreateSink(filepath.Join(t.TempDir(), sampleTemporaryName))
	if err == nil {
		sink.Close()
	}
	if !errors.Is(err, endpoint.ErrInvalid) {
		t.Errorf("the error is %v; expected %v", err, endpoint.ErrInvalid)
	}
}

func TestCleanupKeepsDirectoryWithNameOfTemporaryFile(t *testing.T) {
	directory := t.TempDir()
	path := filepath.Join(directory, sampleTemporaryName)
	if err := errors.Join(os.Mkdir(path, 0o700), os.Chtimes(path, time.Time{}, time.Now().Add(-2*temporaryFileTTL))); err != nil {
		t.Fatal(err)
	}
	sink, err := CreateSink(filepath.Join(directory, "map"))
	if err != nil {
		t.Fatal(err)
	}
	sink.removeAbandonedFiles()
	sink.Close()
	if _, err := os.Stat(path); err != nil {
		t.Errorf("the directory was removed: %v", err)
	}
}
