// Package methods offers package facade as named methods with JSON parameters, results and events, for the sidecar and
// the WebAssembly build. docs/sidecar.md is the reference.
//
// JSON is passed decoded, as [Object], []any, string, bool and numbers, so that a transport needs no text encoding. A
// payload is a []byte with the key "data", which each transport carries in its own way.
package methods

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/punchthrough-net/punchthrough/internal/facade"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
)

// An Object is a decoded JSON object.
type Object = map[string]any

// A Method reads every parameter that it takes from p, whatever their values, and returns its action. It has no
// effect itself.
type Method func(p *Params) Action

// An Action carries out a method and returns its result. It runs only if every parameter was valid and known.
type Action func() (any, error)

// A Table maps names to methods. A name is that of a function in punch.h, without its prefix.
type Table map[string]Method

// NewTable returns every method but those of tunnels.
func NewTable() Table {
	table := Table{}
	for _, part := range []Table{newRootMethods(), newConnectionMethods(), newSendMethods(), newSessionMethods(), newCommandMethods(), newTransferMethods()} {
		maps.Copy(table, part)
	}
	return table
}

// ListParameters returns the names of the parameters of method, sorted.
func ListParameters(method Method) []string {
	p := &Params{dispatcher: &Dispatcher{}}
	method(p)
	return slices.Sorted(slices.Values(p.knownNames))
}

// ErrUnknownMethod is for a name that is not in a dispatcher's table.
var ErrUnknownMethod = errors.New("unknown method")

// A Dispatcher calls methods on one set of handles. Any goroutine may use it.
type Dispatcher struct {
	Table    Table
	Registry facade.Registry
	// Configure, if set, may change the configuration of each endpoint or client before it is opened for serverURL.
	Configure func(serverURL string, config *punch.Config) error
}

// Call calls the method with name, and returns its result. params may be nil.
func (d *Dispatcher) Call(name string, params Object) (any, error) {
	method, ok := d.Table[name]
	if !ok {
		return nil, facade.AsArgumentError(fmt.Errorf("%w %.64q", ErrUnknownMethod, name))
	}
	p := &Params{dispatcher: d, values: params}
	action := method(p)
	if err := p.checkComplete(); err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	result, err := action()
	if err != nil {
		return nil, err
	}
	return result, nil
}

// WithFound reads the parameter "handle", and returns an action that calls action on what find returns for it.
func WithFound[T any](p *Params, find func(*facade.Registry, facade.Handle) (T, error), action func(T) (any, error)) Action {
	handle := p.Handle()
	return func() (any, error) {
		found, err := find(p.Registry(), handle)
		if err != nil {
			return nil, err
		}
		return action(found)
	}
}

// WithSource is [WithFound] for the source of type T that the handle identifies.
func WithSource[T any](p *Params, action func(T) (any, error)) Action {
	return WithFound(p, facade.Find[T], action)
}

// StartSource is [WithSource] for an action whose result is a new handle.
func StartSource[T any](p *Params, start func(T) (facade.Handle, error)) Action {
	return WithSource(p, func(parent T) (any, error) {
		handle, err := start(parent)
		return uint32(handle), err
	})
}
