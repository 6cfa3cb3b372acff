package npm

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/punchthrough-net/punchthrough/internal/facade"
	"github.com/punchthrough-net/punchthrough/internal/facade/methods"
)

// The parts of the facade that the package does not name.
var (
	omittedMethods = []string{
		// The WebAssembly program has cheaper functions for these.
		"poll", "finish", "send", "send_many", "session_send_to", "session_send_to_all", "session_send_to_host", "session_send_to_team",
		// It has functions that take a Blob in place of these methods' paths.
		"session_send_file_to", "session_send_file_to_all", "session_accept_file",
		// These are for a dedicated server and a backend.
		"listen", "verify_result",
	}
	// A page has no ports, proxy setting or files. If it hangs, the SDK stops too, and the host timeout applies.
	omittedParameters = []string{"port", "no_port_mapping", "proxy", "identity_file", "hang_timeout_ms"}
	// These are for dedicated servers and tunnels.
	omittedEvents = []string{"listening", "game_silent", "game_answering", "warning", "ports_changed", "start_server", "join_server", "disconnected"}
	// The package has no handles, caller's buffers or dedicated servers.
	omittedErrors = []string{"handle", "buffer", "no_public_port"}
)

// readPackageSource returns the TypeScript of the package without its comments.
func readPackageSource(t *testing.T) string {
	names, err := filepath.Glob("../../bindings/js/src/*.ts")
	if err != nil {
		t.Fatal(err)
	}
	var source []byte
	for _, name := range names {
		content, err := os.ReadFile(name)
		if err != nil {
			t.Fatal(err)
		}
		source = append(source, content...)
	}
	return regexp.MustCompile(`(?s:/\*.*?\*/)|(?m:^\s*//.*)`).ReplaceAllString(string(source), "")
}

func toCamelCase(name string) string {
	return regexp.MustCompile(`_.`).ReplaceAllStringFunc(name, func(match string) string { return strings.ToUpper(match[1:]) })
}

func TestPackageCoversTheFacade(t *testing.T) {
	source := readPackageSource(t)
	expectMatch := func(pattern, what string) {
		if !regexp.MustCompile(pattern).MatchString(source) {
			t.Errorf("bindings/js/src lacks %s: nothing matches %s", what, pattern)
		}
	}
	for name, method := range methods.NewTable() {
		if slices.Contains(omittedMethods, name) {
			continue
		}
		expectMatch(`\("`+name+`"`, "the method "+name)
		for _, parameter := range methods.ListParameters(method) {
			if !slices.Contains(omittedParameters, parameter) {
				expectMatch(`\b`+toCamelCase(parameter)+`\??:`, "the parameter "+parameter+" of "+name)
			}
		}
	}
	const maxEventType = 1000
	for kind := range facade.EventType(maxEventType) {
		if name := kind.String(); name != "" && !slices.Contains(omittedEvents, name) {
			// The package consumes an event, or declares it.
			expectMatch(`"`+name+`"|\n  `+strings.ReplaceAll(name, "_", "")+`: `, "the event "+name)
		}
	}
	for code := range facade.ListCodes() {
		if name := code.String(); !slices.Contains(omittedErrors, name) {
			expectMatch(`\| "`+name+`"`, "the error "+name)
		}
	}
}
