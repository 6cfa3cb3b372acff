//go:build js

package main

import (
	"syscall/js"

	"github.com/punchthrough-net/punchthrough/internal/facade/methods"
)

var (
	arrayClass      = js.Global().Get("Array")
	objectClass     = js.Global().Get("Object")
	uint8ArrayClass = js.Global().Get("Uint8Array")
)

// importValue converts value, which encodeParams in src/values.ts has validated, to the types of package methods.
func importValue(value js.Value) any {
	switch kind := value.Type(); {
	case kind == js.TypeString:
		return value.String()
	case kind == js.TypeNumber:
		return value.Float()
	case kind == js.TypeBoolean:
		return value.Bool()
	case kind == js.TypeNull:
		return nil
	case value.InstanceOf(uint8ArrayClass):
		data := make([]byte, value.Length())
		js.CopyBytesToGo(data, value)
		return data
	case value.InstanceOf(arrayClass):
		items := make([]any, value.Length())
		for index := range items {
			items[index] = importValue(value.Index(index))
		}
		return items
	}
	object, keys := methods.Object{}, objectClass.Call("keys", value)
	for index := range keys.Length() {
		key := keys.Index(index).String()
		object[key] = importValue(value.Get(key))
	}
	return object
}

// exportValue converts a result or an event of package methods to JavaScript. Its objects have no prototype, because
// other players choose the keys of properties.
func exportValue(value any) js.Value {
	switch value := value.(type) {
	case []byte:
		data := uint8ArrayClass.New(len(value))
		js.CopyBytesToJS(data, value)
		return data
	case []any:
		items := arrayClass.New()
		for index, item := range value {
			items.SetIndex(index, exportValue(item))
		}
		return items
	case methods.Object:
		object := objectClass.Call("create", nil)
		for key, field := range value {
			object.Set(key, exportValue(field))
		}
		return object
	default:
		return js.ValueOf(value)
	}
}
