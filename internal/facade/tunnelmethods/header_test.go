package tunnelmethods

import (
	"maps"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/punchthrough-net/punchthrough/internal/facade"
	"github.com/punchthrough-net/punchthrough/internal/facade/methods"
	"github.com/punchthrough-net/punchthrough/internal/facade/tunnels"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/session"
	"github.com/punchthrough-net/punchthrough/pkg/tunnel"
)

// readHeader returns punch.h without its comments.
func readHeader(t *testing.T) string {
	text, err := os.ReadFile("../../../cmd/libpunch/punch.h")
	if err != nil {
		t.Fatal(err)
	}
	return regexp.MustCompile(`(?s)/\*.*?\*/`).ReplaceAllString(string(text), "")
}

// findAll returns the matches of pattern in header, of which there must be some.
func findAll(t *testing.T, header, pattern string) [][]string {
	matches := regexp.MustCompile(pattern).FindAllStringSubmatch(header, -1)
	if len(matches) == 0 {
		t.Fatalf("nothing in punch.h matches %s", pattern)
	}
	return matches
}

// listStructFields returns the fields of each struct in header, except size and reserved.
func listStructFields(t *testing.T, header string) map[string][]string {
	structs := map[string][]string{}
	for _, definition := range findAll(t, header, `typedef struct (\w+) \{([^}]*)\}`) {
		for _, field := range findAll(t, definition[2], `(\w+)(?:\[\w+\])?;`) {
			if field[1] != "size" && !strings.HasPrefix(field[1], "reserved") {
				structs[definition[1]] = append(structs[definition[1]], field[1])
			}
		}
	}
	return structs
}

// replacedFunctions names the method whose result includes that of a function. A method's error has its own text.
var replacedFunctions = map[string]string{
	"last_error": "", "strerror": "", "poll_many": "poll", "search_listing": "search_listings",
	"session_heirs": "session_info", "session_roster": "session_info", "session_team": "session_info", "session_banned": "session_info",
	"property": "session_info", "property_key": "session_info",
}

// arrayStructs are the structs that a method takes as an array of objects, by their readers.
var arrayStructs = map[string]methods.Method{
	"punch_message":     func(p *methods.Params) methods.Action { methods.ReadMessage(p); return nil },
	"punch_tunnel_port": func(p *methods.Params) methods.Action { readSharedPort(p); return nil },
}

// convertParameter returns the method parameters that stand for the declaration of a function's parameter at index.
func convertParameter(declaration string, index int, structs map[string][]string) []string {
	words := strings.Fields(strings.ReplaceAll(declaration, "*", " * "))
	name := words[len(words)-1]
	isOutput := strings.Contains(declaration, "*") && words[0] != "const"
	switch {
	case isOutput || slices.Contains([]string{"void", "length", "capacity", "count"}, name):
		return nil
	case words[0] == "punch_handle" && index == 0:
		return []string{"handle"}
	case words[1] == "void":
		return []string{"data"}
	case structs[words[1]] != nil && arrayStructs[words[1]] == nil:
		return structs[words[1]]
	}
	return []string{name}
}

func TestEveryFunctionOfHeaderHasMethodWithItsParameters(t *testing.T) {
	header, table := readHeader(t), NewTable()
	structs := listStructFields(t, header)
	for _, function := range findAll(t, header, `\bpunch_(\w+)\(([^)]*)\);`) {
		name := function[1]
		if replacement, isReplaced := replacedFunctions[name]; isReplaced {
			if replacement != "" && table[replacement] == nil {
				t.Errorf("there is no method %s to replace punch_%s", replacement, name)
			}
			continue
		}
		if table[name] == nil {
			t.Errorf("punch_%s has no method", name)
			continue
		}
		actual := methods.ListParameters(table[name])
		for index, declaration := range strings.Split(function[2], ",") {
			for _, expected := range convertParameter(declaration, index, structs) {
				if !slices.Contains(actual, expected) {
					t.Errorf("the method %s has no parameter %s; it has %v", name, expected, actual)
				}
			}
		}
	}
}

func TestEveryStructFieldOfHeaderIsReadOrEncoded(t *testing.T) {
	header := readHeader(t)
	results := map[string]methods.Object{
		"punch_stats":         methods.EncodeStats(punch.Stats{}),
		"punch_member":        methods.EncodeMember(session.Member{}),
		"punch_team":          methods.EncodeTeam(session.Team{}),
		"punch_listing":       methods.EncodeListing(session.Listing{}),
		"punch_info":          methods.EncodeInfo(&session.Session{}),
		"punch_invite":        encodeInvite(tunnel.Invite{}),
		"punch_tunnel_port":   encodePort(tunnel.LocalPort{}),
		"punch_tunnel_player": encodePlayer(&tunnels.Connection{}),
	}
	for name, fields := range listStructFields(t, header) {
		checkFields := func(actual []string) {
			for _, field := range fields {
				if field != "length" && !slices.Contains(actual, field) {
					t.Errorf("%s.%s is missing from %v", name, field, actual)
				}
			}
		}
		if read := arrayStructs[name]; read != nil {
			checkFields(methods.ListParameters(read))
		}
		if isOutput := regexp.MustCompile(`[(,]\s*` + name + ` \*`).MatchString(header); isOutput && name != "punch_event" {
			checkFields(slices.Sorted(maps.Keys(results[name])))
		}
	}
}

func TestEventTypesAndErrorCodesMatchHeader(t *testing.T) {
	for _, constant := range findAll(t, readHeader(t), `PUNCH_(EVENT|E)_(\w+) = (-?\d+)`) {
		value, _ := strconv.Atoi(constant[3])
		actual := facade.Code(value).String()
		if constant[1] == "EVENT" {
			actual = facade.EventType(value).String()
		}
		if expected := strings.ToLower(constant[2]); actual != expected {
			t.Errorf("%s has the name %q in package facade; expected %q", constant[0], actual, expected)
		}
	}
}
