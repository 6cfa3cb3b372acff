package tunnel_test

import (
	"strings"
	"testing"

	"github.com/punchthrough-net/punchthrough/pkg/tunnel"
)

func TestEveryPresetCanBeFoundAndShared(t *testing.T) {
	presets := tunnel.ListGamePresets()
	if len(presets) < 25 {
		t.Errorf("there are %d presets; expected at least 25", len(presets))
	}
	for _, preset := range presets {
		for _, name := range []string{preset.Name, preset.Title, " " + strings.ToUpper(preset.Title) + "\r\n"} {
			if found, err := tunnel.FindGamePreset(name); found.Name != preset.Name {
				t.Errorf("%q found %q (%v); expected %q", name, found.Name, err, preset.Name)
			}
		}
		if _, err := tunnel.NewServer(tunnel.ServerConfig{Ports: preset.Ports}); err != nil {
			t.Errorf("%s: %v", preset.Name, err)
		}
	}
}
