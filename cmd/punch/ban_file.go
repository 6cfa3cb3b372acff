package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/punchthrough-net/punchthrough/internal/platform/files"
	"github.com/punchthrough-net/punchthrough/pkg/tunnel"
)

const (
	// banFileVersion increases only when an older release would misread the file.
	banFileVersion = 1
	// maxSavedBans keeps the file within maxBanFileSize.
	maxSavedBans   = 4096
	maxBanFileSize = 8 << 20
)

// A savedBan is a ban with the name that the player had.
type savedBan struct {
	Name string `json:"name"`
	tunnel.Ban
}

// A banFile is the content of bans.json, which applies to every game that the user hosts.
type banFile struct {
	Version int        `json:"version"`
	Bans    []savedBan `json:"bans"`
}

func getBanFilePath() (string, error) {
	settingsFile, err := settingsPath()
	return filepath.Join(filepath.Dir(settingsFile), "bans.json"), err
}

// loadBans returns the saved bans, oldest first. A user with no configuration directory has none.
func loadBans() ([]savedBan, error) {
	path, noDirectory := getBanFilePath()
	text, err := files.ReadText(path, maxBanFileSize)
	if noDirectory != nil || errors.Is(err, fs.ErrNotExist) {
		return nil, nil //nolint:nilerr // See the doc comment.
	} else if err != nil {
		return nil, fmt.Errorf("read the saved bans: %w", err)
	}
	var content banFile
	err = json.Unmarshal([]byte(text), &content)
	if err == nil && content.Version != banFileVersion {
		err = fmt.Errorf("the version is %d; expected %d", content.Version, banFileVersion)
	}
	if err != nil {
		return nil, fmt.Errorf("read the saved bans from %s: %w; repair or delete the file", path, err)
	}
	return content.Bans, nil
}

// updateBans replaces the saved bans with the result of update. It reads the file again, because
// another punch may have changed it.
func updateBans(update func([]savedBan) []savedBan) error {
	path, err := getBanFilePath()
	if err != nil {
		return err
	}
	bans, err := loadBans()
	if err != nil {
		return err
	}
	bans = update(bans)
	if len(bans) > maxSavedBans {
		return fmt.Errorf("%s has reached the limit of %d bans", path, maxSavedBans)
	}
	content, _ := json.MarshalIndent(banFile{banFileVersion, bans}, "", "  ") // These fields always encode.
	return files.Replace(path, append(content, '\n'))
}
