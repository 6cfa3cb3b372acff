// Package godot checks what can be checked of the Godot 4 addon without Godot 4.
package godot

import (
	"os"
	"regexp"
	"slices"
	"testing"
)

// listDeclarations returns the signals, variables, constants and functions of the script at path, in order.
func listDeclarations(t *testing.T, path string) (declarations []string) {
	script, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	for _, match := range regexp.MustCompile(`(?m)^(?:@?\w+ )?((?:signal|var|const|func) \w+)`).FindAllSubmatch(script, -1) {
		declarations = append(declarations, string(match[1]))
	}
	return declarations
}

func TestBothVersionsDeclareSameMembers(t *testing.T) {
	for _, script := range []string{"addons/punchthrough/punchthrough.gd", "addons/punchthrough/sidecar.gd", "lobby.gd"} {
		expected, actual := listDeclarations(t, "godot3/"+script), listDeclarations(t, "godot4/"+script)
		if len(expected) == 0 || !slices.Equal(actual, expected) {
			t.Errorf("godot4/%s declares\n%q\nand godot3's\n%q", script, actual, expected)
		}
	}
}
