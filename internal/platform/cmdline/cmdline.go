// Package cmdline parses every program's arguments and environment with kong, and normalizes common
// variations in how they are typed.
package cmdline

import (
	"reflect"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/alecthomas/kong"
)

// NewParser returns a parser whose flags also read the variables that start with
// prefix and an underscore. A flag that names a file has the tag type:"path".
// The tag blank:"refuse" makes a blank value an error, and blank:"keep" a value;
// otherwise a blank variable counts as unset.
func NewParser(grammar any, prefix string, options ...kong.Option) *kong.Kong {
	options = append(options, kong.DefaultEnvars(prefix),
		kong.NamedMapper("path", decoder(decodePath)), kong.TypeMapper(reflect.TypeFor[time.Duration](), decoder(decodeDuration)))
	for _, kind := range []reflect.Kind{reflect.Int, reflect.Uint, reflect.Uint16, reflect.Uint32} {
		options = append(options, kong.KindMapper(kind, decoder(decodeNumber)))
	}
	parser := kong.Must(grammar, options...)
	applyBlankTags(parser)
	return parser
}

var commandWord = regexp.MustCompile(`^[A-Za-z]+$`)

// NormalizeCommand returns a copy of args in which a leading command name is in lower case, and "help", "/?"
// and "version" are replaced by --help and --version.
func NormalizeCommand(args []string) []string {
	if len(args) == 0 {
		return nil
	}
	switch first := strings.ToLower(args[0]); {
	case first == "help", first == "/?":
		return append(NormalizeCommand(args[1:]), "--help")
	case first == "version":
		return []string{"--version"}
	case commandWord.MatchString(first):
		return slices.Concat([]string{first}, args[1:])
	}
	return slices.Clone(args)
}

// Parse parses args with parser, and accepts flag names in any case and with any dashes. Its errors
// have exit status 80, and omit input that may be a secret.
func Parse(parser *kong.Kong, args []string) (*kong.Context, error) {
	known := collectNodes[*kong.Flag](parser)
	args = slices.Clone(args)
	for i, arg := range args {
		if arg == "--" {
			break
		}
		// Go's tools use one dash, and editors and chat programs replace two with an en or em dash.
		bare := strings.TrimLeft(arg, "-–—")
		name, _, _ := strings.Cut(bare, "=")
		if found := slices.IndexFunc(known, func(f *kong.Flag) bool { return strings.EqualFold(f.Name, name) }); found >= 0 && bare != arg {
			args[i] = "--" + known[found].Name + bare[len(name):]
		}
	}
	command, err := parser.Parse(args)
	if err == nil {
		err = checkBlankVariables(command)
	}
	if err == nil {
		return command, nil
	}
	message := redactMessage(err.Error(), args)
	if IsStrayArgument(err) && !strings.Contains(message, "did you mean") {
		message += "; a value comes after its flag, in quotes if it has spaces"
	}
	return nil, usageError{message, err}
}

// IsStrayArgument reports whether err, from [Parse], is about an argument that belongs to no flag.
func IsStrayArgument(err error) bool {
	return err != nil && strings.HasPrefix(err.Error(), "unexpected argument")
}

// collectNodes returns the nodes of type T in a program and in all its commands.
func collectNodes[T kong.Visitable](parser *kong.Kong) (nodes []T) {
	_ = kong.Visit(parser.Model, func(node kong.Visitable, next kong.Next) error { // the callback returns no error
		if match, ok := node.(T); ok {
			nodes = append(nodes, match)
		}
		return next(nil)
	})
	return nodes
}

// A usageError has exit status 80, which kong uses for an invalid flag but not for an invalid
// variable.
type usageError struct {
	message string
	cause   error
}

func (e usageError) Error() string { return e.message }
func (e usageError) Unwrap() error { return e.cause }
func (usageError) ExitCode() int   { return 80 }
