package methods

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/facade"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
)

// maxExactInteger is the largest integer that every JSON implementation represents exactly.
const maxExactInteger = 1<<53 - 1

// Params reads the parameters of one call. A parameter that is absent or null has its type's zero value. The first invalid
// one fails the call, so a reader returns no error.
type Params struct {
	dispatcher *Dispatcher
	values     Object
	knownNames []string
	err        error
}

// Registry returns the handles on which the call acts.
func (p *Params) Registry() *facade.Registry { return &p.dispatcher.Registry }

// Check fails the call with err, unless that is nil.
func (p *Params) Check(err error) { p.err = cmp.Or(p.err, err) }

// Require fails the call if the parameter with name is absent, and returns name.
func (p *Params) Require(name string) string {
	if p.values[name] == nil {
		p.Check(fmt.Errorf("%w: %s is missing", punch.ErrInvalid, name))
	}
	return name
}

func (p *Params) readValue(name string) any {
	if !slices.Contains(p.knownNames, name) {
		p.knownNames = append(p.knownNames, name)
	}
	return p.values[name]
}

// rejectValue fails the call, because the parameter with name has value in place of expected.
func (p *Params) rejectValue(name string, value any, expected string) {
	var actual string
	switch value := value.(type) {
	case string:
		actual = "a string" // which may be a password
	case []any:
		actual = "an array"
	case Object:
		actual = "an object"
	case nil:
		actual = "null"
	default:
		actual = fmt.Sprintf("%.64s", fmt.Sprint(value))
	}
	p.Check(fmt.Errorf("%w: %s is %s; expected %s", punch.ErrInvalid, name, actual, expected))
}

// checkComplete returns an error for a parameter that has not been read, or else for the first invalid one.
func (p *Params) checkComplete() error {
	for name := range p.values {
		if !slices.Contains(p.knownNames, name) {
			return fmt.Errorf("%w: there is no parameter %.64q; expected one of [%s]", punch.ErrInvalid, name, strings.Join(p.knownNames, " "))
		}
	}
	return p.err
}

func readTyped[T any](p *Params, name, expected string) T {
	value := p.readValue(name)
	typed, ok := value.(T)
	if !ok && value != nil {
		p.rejectValue(name, value, expected)
	}
	return typed
}

// Text reads a string.
func (p *Params) Text(name string) string { return readTyped[string](p, name, "a string") }

// Bool reads a boolean.
func (p *Params) Bool(name string) bool { return readTyped[bool](p, name, "true or false") }

func (p *Params) readInteger(name string, minimum, maximum int64) int64 {
	value := p.readValue(name)
	number, isNumber := value.(float64)
	switch value := value.(type) {
	case nil:
		return 0
	case int:
		number, isNumber = float64(value), true
	case uint32: // a handle or an id, from a result
		number, isNumber = float64(value), true
	}
	if !isNumber || number != math.Trunc(number) || number < float64(minimum) || number > float64(maximum) {
		p.rejectValue(name, value, fmt.Sprintf("an integer from %d to %d", minimum, maximum))
		return 0
	}
	return int64(number)
}

// Uint32 reads an integer from 0 to 2^32-1.
func (p *Params) Uint32(name string) uint32 { return uint32(p.readInteger(name, 0, math.MaxUint32)) }

// Uint32Or is like [Params.Uint32], but returns fallback if the parameter is absent.
func (p *Params) Uint32Or(name string, fallback uint32) uint32 {
	if p.readValue(name) == nil {
		return fallback
	}
	return p.Uint32(name)
}

// Int reads an integer of 32 bits.
func (p *Params) Int(name string) int { return int(p.readInteger(name, math.MinInt32, math.MaxInt32)) }

// Int64 reads an integer of at most 53 bits.
func (p *Params) Int64(name string) int64 {
	return p.readInteger(name, -maxExactInteger, maxExactInteger)
}

// Duration reads a number of milliseconds.
func (p *Params) Duration(name string) time.Duration {
	return time.Duration(p.Uint32(name)) * time.Millisecond
}

// Handle reads the required parameter "handle".
func (p *Params) Handle() facade.Handle { return facade.Handle(p.Uint32(p.Require("handle"))) }

// Enum reads one of choices, ignoring case and surrounding spaces, and returns its index. The first is the default.
func (p *Params) Enum(name string, choices ...string) int {
	text := cmp.Or(strings.TrimSpace(p.Text(name)), choices[0])
	index := slices.Index(choices, strings.ToLower(text))
	if index < 0 {
		p.Check(fmt.Errorf("%w: %s is %.64q; expected one of %q", punch.ErrInvalid, name, text, choices))
	}
	return max(index, 0)
}

// Bytes reads the payload "data", which is a []byte or a base64 string.
func (p *Params) Bytes() []byte {
	text, isText := p.readValue("data").(string)
	if !isText {
		return readTyped[[]byte](p, "data", "bytes, or a base64 string")
	}
	data, err := base64.StdEncoding.DecodeString(text)
	if err != nil {
		p.Check(fmt.Errorf("%w: data: %w", punch.ErrInvalid, err))
	}
	return data
}

// Properties reads an object whose values are strings.
func (p *Params) Properties(name string) map[string]string {
	object := readTyped[Object](p, name, "an object")
	properties := make(map[string]string, len(object))
	for _, key := range slices.Sorted(maps.Keys(object)) {
		text, ok := object[key].(string)
		if !ok {
			p.rejectValue(fmt.Sprintf("%s[%.64q]", name, key), object[key], "a string")
		}
		properties[key] = text
	}
	return properties
}

// Texts reads an array of strings.
func (p *Params) Texts(name string) (texts []string) {
	for index, value := range readTyped[[]any](p, name, "an array of strings") {
		text, ok := value.(string)
		if !ok {
			p.rejectValue(fmt.Sprintf("%s[%d]", name, index), value, "a string")
			return nil
		}
		texts = append(texts, text)
	}
	return texts
}

// ReadObjects reads an array of objects, each by read.
func ReadObjects[T any](p *Params, name string, read func(element *Params) T) (items []T) {
	for index, value := range readTyped[[]any](p, name, "an array of objects") {
		object, ok := value.(Object)
		if !ok {
			p.rejectValue(fmt.Sprintf("%s[%d]", name, index), value, "an object")
			return nil
		}
		element := &Params{dispatcher: p.dispatcher, values: object}
		items = append(items, read(element))
		if err := element.checkComplete(); err != nil {
			p.Check(fmt.Errorf("%s[%d]: %w", name, index, err))
			return nil
		}
	}
	return items
}
