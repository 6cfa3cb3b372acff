package cmdline

import (
	"errors"
	"fmt"
	"os"
	"reflect"
	"slices"

	"github.com/alecthomas/kong"
)

// The struct tag blank defines the meaning of a blank value, which an unset shell variable
// produces. Without the tag, a blank environment variable counts as unset.
const (
	blankTag = "blank"
	// blankRefuse is for a setting whose default is less restrictive, or is another identity.
	blankRefuse = "refuse"
	// blankKeep is for a setting whose blank value has a meaning of its own.
	blankKeep = "keep"
)

const blankAdvice = "give a value, or remove the setting to use its default"

// applyBlankTags makes parser refuse blank arguments as tagged, and skip blank
// variables, which [checkBlankVariables] examines after parsing.
func applyBlankTags(parser *kong.Kong) {
	for _, value := range collectNodes[*kong.Value](parser) {
		policy := value.Tag.Get(blankTag)
		if policy == blankRefuse {
			value.Mapper = nonBlankMapper{value.Mapper}
		}
		if policy != blankKeep {
			value.Tag.Envs = slices.DeleteFunc(slices.Clone(value.Tag.Envs), isBlankVariable)
		}
	}
}

type nonBlankMapper struct{ kong.Mapper }

func (m nonBlankMapper) Decode(ctx *kong.DecodeContext, target reflect.Value) error {
	if text, isText := ctx.Scan.Peek().Value.(string); isText && trimQuotes(text) == "" {
		return errors.New("the value is blank; " + blankAdvice)
	}
	return m.Mapper.Decode(ctx, target)
}

// checkBlankVariables refuses the blank variables of command's tagged flags,
// except those that an argument overrides.
func checkBlankVariables(command *kong.Context) error {
	var errs []error
	for _, flag := range command.Flags() {
		overridden := slices.ContainsFunc(command.Path, func(p *kong.Path) bool { return p.Flag == flag })
		index := slices.IndexFunc(flag.Envs, isBlankVariable)
		if index >= 0 && !overridden && flag.Tag.Get(blankTag) == blankRefuse {
			errs = append(errs, fmt.Errorf("--%s: the variable %s is blank; %s", flag.Name, flag.Envs[index], blankAdvice))
		}
	}
	return errors.Join(errs...)
}

func isBlankVariable(name string) bool {
	value, isSet := os.LookupEnv(name)
	return isSet && trimQuotes(value) == ""
}
