package cmdline

import (
	"os"
	"slices"
	"strings"

	"github.com/alecthomas/kong"
)

// NormalizeEnvironment removes from the variables that start with prefix the line ends and enclosing
// quotes that Docker's environment files and the Windows shell leave in.
func NormalizeEnvironment(prefix string) {
	for _, name := range listVariables(prefix) {
		os.Setenv(name, trimQuotes(os.Getenv(name)))
	}
}

// UnknownVariables returns the variables with prefix that no flag of parser reads.
func UnknownVariables(parser *kong.Kong, prefix string) []string {
	known := collectNodes[*kong.Flag](parser)
	return slices.DeleteFunc(listVariables(prefix), func(name string) bool {
		return slices.ContainsFunc(known, func(f *kong.Flag) bool { return slices.Contains(f.Envs, name) })
	})
}

func listVariables(prefix string) (names []string) {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, prefix+"_") {
			names = append(names, name)
		}
	}
	return names
}

// trimQuotes trims text, and removes a pair of quotes that encloses all of it.
func trimQuotes(text string) string {
	text = strings.TrimSpace(text)
	for _, quote := range []string{`"`, "'"} {
		if parts := strings.Split(text, quote); len(parts) == 3 && parts[0] == "" && parts[2] == "" {
			return strings.TrimSpace(parts[1])
		}
	}
	return text
}
