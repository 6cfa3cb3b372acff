package facade

import (
	"fmt"
	"log/slog"
	"math"
	"os"

	"github.com/punchthrough-net/punchthrough/internal/protocol/listing"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

// A Config is the SDK's configuration, with the fields that take the place of its Go values.
type Config struct {
	punch.Config
	// IdentityFile, if set, keeps the player's key, and is created if it is missing.
	IdentityFile string
	// ScreenJoiners makes each joiner wait for the game's decision on an [EventKnock].
	ScreenJoiners bool
	// Verbose logs changes of state to standard error.
	Verbose bool
}

// buildSDKConfig applies IdentityFile and Verbose.
func (c Config) buildSDKConfig() (config punch.Config, err error) {
	config = c.Config
	if c.Verbose {
		config.Log = slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelDebug}))
	}
	if c.IdentityFile != "" {
		config.Identity, err = punch.LoadIdentity(c.IdentityFile)
	}
	return config, AsArgumentError(err)
}

// ParsePort returns port, or an error if it exceeds 65535.
func ParsePort(port uint32) (uint16, error) {
	if port > math.MaxUint16 {
		return 0, fmt.Errorf("%w: port is %d; expected at most 65535", punch.ErrInvalid, port)
	}
	return uint16(port), nil
}

// ParseFilters parses texts such as "skill>=3".
func ParseFilters(texts []string) (filters []session.Filter, err error) {
	for _, text := range texts {
		filter, err := listing.ParseFilter(text)
		if err != nil {
			return nil, AsArgumentError(err)
		}
		filters = append(filters, session.Filter(filter))
	}
	return filters, nil
}

// ParseKey parses a player's key.
func ParseKey(text string) (key punch.Key, err error) {
	err = key.UnmarshalText([]byte(text))
	return key, AsArgumentError(err)
}
