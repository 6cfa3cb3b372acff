package cmdline

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/alecthomas/kong"
)

// A decoder is a [kong.Mapper] that sets target from text, which has been trimmed.
type decoder func(text string, target reflect.Value) error

func (d decoder) Decode(ctx *kong.DecodeContext, target reflect.Value) error {
	var text string
	if err := ctx.Scan.PopValueInto("a", &text); err != nil {
		return err
	}
	return d(strings.TrimSpace(text), target)
}

// decodeNumber sets target to the non-negative decimal number in text. Kong's decoder would read
// 010 as octal.
func decodeNumber(text string, target reflect.Value) error {
	bits := target.Type().Bits()
	if target.CanInt() {
		bits--
	}
	number, err := strconv.ParseUint(text, 10, bits)
	if errors.Is(err, strconv.ErrRange) {
		return fmt.Errorf("%s is over %d", text, number)
	} else if err != nil {
		return fmt.Errorf("%q is not a whole number of 0 or more; write digits alone", text)
	}
	target.Set(reflect.ValueOf(number).Convert(target.Type()))
	return nil
}

func decodeDuration(text string, target reflect.Value) error {
	duration, err := time.ParseDuration(strings.ToLower(strings.ReplaceAll(text, " ", "")))
	if err != nil {
		return fmt.Errorf("%q is not a duration; write a number and a unit, such as 30s, 10m or 2h", text)
	}
	if duration < 0 {
		return fmt.Errorf("%s is negative; write 0s or more", text)
	}
	target.SetInt(int64(duration))
	return nil
}

// fileContent matches keys and URLs. Some flags would create a file with such a name.
var fileContent = regexp.MustCompile(`punchthrough-[a-z]+-key\s|-----BEGIN |^[A-Za-z]{2,}://|\n`)

// decodePath sets target to the absolute form of text. Blank text stays empty, where kong's decoder
// would give the working directory.
func decodePath(text string, target reflect.Value) error {
	if fileContent.MatchString(text) {
		return errors.New("expected a file name, but the value is a key, a URL or several lines (" + redactionNote + "); save it in a file and give that file's name")
	}
	if text != "" {
		text = ExpandPath(text)
	}
	target.SetString(text)
	return nil
}

// ExpandPath returns the absolute form of path. It expands ~/, which a shell does not do after = or in
// quotes.
func ExpandPath(path string) string {
	// If HOME is unset, as for a service, kong uses the account's home directory.
	if home, err := os.UserHomeDir(); err == nil && strings.HasPrefix(path, "~/") {
		path = filepath.Join(home, path[1:])
	}
	return kong.ExpandPath(path)
}

var (
	scheme      = regexp.MustCompile(`^[A-Za-z]+://`)
	spacedColon = regexp.MustCompile(`\s*:\s*`)
)

// TrimAddress returns text, which is a host, a port or both, without the spaces, quotes, scheme and
// trailing slash that a copied address may have.
func TrimAddress(text string) string {
	text = scheme.ReplaceAllString(strings.Trim(text, " \t\r\n\"'"), "")
	return spacedColon.ReplaceAllString(strings.TrimRight(text, "/"), ":")
}
