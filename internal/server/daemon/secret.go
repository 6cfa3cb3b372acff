package daemon

import (
	"fmt"
	"slices"
	"strings"

	"github.com/punchthrough-net/punchthrough/internal/platform/files"
)

// maxSecretFile is the size limit in bytes of a file of secrets.
const maxSecretFile = 4096

// ReadSecrets returns the secrets in values, which were given to flag, or those in file, one per
// line, which was given to flag + "-file". Giving both is an error. It trims white space, and skips
// blank entries and the file's comments.
func ReadSecrets(flag string, values []string, file string) (secrets []string, err error) {
	if file != "" {
		if strings.Join(values, "") != "" {
			return nil, fmt.Errorf("give %s or %[1]s-file, not both", flag)
		}
		text, err := files.ReadText(file, maxSecretFile)
		if err != nil {
			return nil, fmt.Errorf("%s-file: %w", flag, err)
		}
		values = slices.DeleteFunc(files.SplitLines(text), isComment)
		if slices.ContainsFunc(values, func(line string) bool { return strings.HasPrefix(line, "#") }) {
			return nil, fmt.Errorf("%s-file: a line of %q starts with # and could be a comment or a secret; put a space after the #, or use a secret that starts otherwise", flag, file)
		}
	}
	for _, value := range values {
		if secret := strings.TrimSpace(value); secret != "" {
			secrets = append(secrets, secret)
		}
	}
	if file != "" && secrets == nil {
		return nil, fmt.Errorf("%s-file: %q is empty, or has only comments", flag, file)
	}
	return secrets, nil
}

// isComment reports whether the first word of line is "#". A longer word may be a secret that was
// commented out, which must not be accepted, or a generated secret, which must not be dropped
// silently.
func isComment(line string) bool {
	words := strings.Fields(line)
	return len(words) > 0 && words[0] == "#"
}

// ReadSecret returns the first result of [ReadSecrets] for flag, value and file, or "" if there is
// none.
func ReadSecret(flag, value, file string) (string, error) {
	secrets, err := ReadSecrets(flag, []string{value}, file)
	if len(secrets) == 0 {
		return "", err
	}
	return secrets[0], nil
}
