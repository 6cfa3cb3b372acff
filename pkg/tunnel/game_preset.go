package tunnel

import (
	"fmt"
	"net/netip"

	"github.com/punchthrough-net/punchthrough/internal/client/gamecatalog"
	engine "github.com/punchthrough-net/punchthrough/internal/client/tunnel"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
)

// A GamePreset has the default ports of a popular game.
type GamePreset struct {
	// Name is the game's name on a command line, such as "minetest", and Title its full name.
	Name, Title string
	// Ports is for [ServerConfig].Ports.
	Ports []SharedPort
}

// ListGamePresets returns the presets in the order of their names.
func ListGamePresets() (presets []GamePreset) {
	for _, game := range gamecatalog.ListGames() {
		presets = append(presets, convertGame(game))
	}
	return presets
}

// FindGamePreset returns the preset with name as its name or title, ignoring case, spaces and
// punctuation. The error matches [punch.ErrInvalid].
func FindGamePreset(name string) (GamePreset, error) {
	game, isFound := gamecatalog.FindGame(name)
	if !isFound {
		return GamePreset{}, fmt.Errorf("%w: there is no preset for the game %.64q", punch.ErrInvalid, name)
	}
	return convertGame(game), nil
}

func convertGame(game gamecatalog.Game) GamePreset {
	preset := GamePreset{Name: game.Name, Title: game.Title}
	for protocol, numbers := range [...][]uint16{UDP: game.UDP, TCP: game.TCP} {
		for _, number := range numbers {
			preset.Ports = append(preset.Ports, SharedPort{Protocol(protocol), netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), number)})
		}
	}
	return preset
}

// IsPortInUse reports whether a program has bound port for protocol at any address of this machine.
// It looks as [Server.CheckGame] does.
func IsPortInUse(protocol Protocol, port uint16) bool {
	return engine.IsPortInUse(engine.Port{Protocol: engine.Protocol(protocol), Number: port})
}
