package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/punchthrough-net/punchthrough/internal/platform/files"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

const (
	// settingsVersion increases only when an older release would misread the file.
	settingsVersion = 1
	// maxSettingsSize is about a hundred times the file's usual size.
	maxSettingsSize = 32 << 10
)

var errNewerSettings = errors.New("it is from a newer release of punch")

// settings are the answers that the wizard offers as defaults on its next run.
type settings struct {
	Version int    `json:"version"`
	Server  string `json:"server,omitempty"`
	Port    uint16 `json:"port,omitempty"`
	// Game is the last answer that was not one port number. It takes precedence over Port.
	Game       string `json:"game,omitempty"`
	PlayerName string `json:"player_name,omitempty"`
}

func settingsPath() (string, error) {
	dir, err := os.UserConfigDir()
	return filepath.Join(dir, "punchthrough", "punch.json"), err
}

// loadSettings reads the settings file, and returns the zero value if it does not exist.
func loadSettings() (settings, error) {
	path, err := settingsPath()
	if err != nil {
		return settings{}, err
	}
	text, err := files.ReadText(path, maxSettingsSize)
	if errors.Is(err, fs.ErrNotExist) {
		return settings{}, nil
	} else if err != nil {
		return settings{}, err
	}
	s, err := parseSettings([]byte(text))
	if err != nil {
		return settings{}, fmt.Errorf("%s: %w", path, err)
	}
	return s, nil
}

func parseSettings(content []byte) (s settings, err error) {
	err = json.Unmarshal(content, &s)
	switch {
	case s.Version > settingsVersion:
		return s, errNewerSettings
	case err != nil:
		return s, fmt.Errorf("it is damaged: %w", err)
	case s.Version < 1:
		return s, errors.New("it is damaged: the version is missing")
	case s.Server != "":
		_, err = wire.ParseServerURL(s.Server)
	}
	return s, err
}

// saveToFile writes s to the settings file, unless a newer release wrote that file.
func (s settings) saveToFile() error {
	if _, err := loadSettings(); errors.Is(err, errNewerSettings) {
		return err
	}
	path, err := settingsPath()
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	s.Version = settingsVersion
	content, _ := json.Marshal(s) // These fields always encode.
	return os.WriteFile(path, append(content, '\n'), 0o600)
}
