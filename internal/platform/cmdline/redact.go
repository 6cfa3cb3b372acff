package cmdline

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/punchthrough-net/punchthrough/internal/platform/printable"
)

const redactionNote = "not shown, since it may be a secret"

var (
	// These match the parts of kong's errors that quote input of unknown meaning.
	unknownArgument = regexp.MustCompile(`(?s)^(unexpected argument|unknown flag) (.*?)(, did you mean .*)?$`)
	dashedValue     = regexp.MustCompile(`(?s)^(--[\w-]+): expected .* value but got "-.*`)
	variableValue   = regexp.MustCompile(`(?s) \(from envar (\w+)=.*\)$`)

	flagName = regexp.MustCompile(`^--?[A-Za-z][A-Za-z_-]{0,23}$`)
	// userInfo matches a URL up to the end of its user name and password.
	userInfo = regexp.MustCompile(`[^\s"]+@`)
)

// redactMessage removes from message, an error of parsing args, the input that may be a secret.
func redactMessage(message string, args []string) string {
	if match := unknownArgument.FindStringSubmatch(message); match != nil && !flagName.MatchString(match[2]) {
		message = fmt.Sprintf("%s %s(%s)%s", match[1], describePosition(match[2], args), redactionNote, match[3])
	}
	message = dashedValue.ReplaceAllString(message, "$1: the value is missing or starts with a dash; for the latter write $1=VALUE")
	message = variableValue.ReplaceAllString(message, " (from $1)")
	return printable.Text(userInfo.ReplaceAllString(message, "***@"))
}

// describePosition locates argument in args by the closest flag before it.
func describePosition(argument string, args []string) string {
	position := ""
	for _, arg := range args {
		if arg == argument {
			return position
		}
		if name, _, _ := strings.Cut(arg, "="); strings.HasPrefix(name, "--") && flagName.MatchString(name) {
			position = "after " + name + " "
		}
	}
	return ""
}
