package main

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"

	"github.com/punchthrough-net/punchthrough/pkg/punch"
)

// maxPlayerIdentities is how many joiners of one user can have a saved key at once.
const maxPlayerIdentities = 64

// loadPlayerIdentity returns the first identity in the settings directory that no other joiner is
// using, and locks it until release is called. Joiners that run at once on one machine are thereby
// separate players.
func loadPlayerIdentity() (identity punch.Identity, release func(), err error) {
	settingsFile, err := settingsPath()
	if err != nil {
		return identity, nil, err
	}
	directory := filepath.Dir(settingsFile)
	if err := os.MkdirAll(directory, 0o700); err != nil {
		return identity, nil, err
	}
	for index := range maxPlayerIdentities {
		path := filepath.Join(directory, fmt.Sprint("player-", index+1))
		lock := flock.New(path + ".lock")
		isLocked, err := lock.TryLock()
		if err != nil {
			return identity, nil, err
		} else if !isLocked {
			continue
		}
		release = func() { _ = lock.Unlock() } // the process's exit unlocks it too
		identity, err = punch.LoadIdentity(path + ".key")
		if err != nil {
			release()
			return identity, nil, err
		}
		return identity, release, nil
	}
	return identity, nil, fmt.Errorf("all %d keys in %s are in use", maxPlayerIdentities, directory)
}
