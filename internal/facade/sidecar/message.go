package sidecar

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"

	"github.com/punchthrough-net/punchthrough/internal/facade"
	"github.com/punchthrough-net/punchthrough/internal/facade/methods"
)

// The error codes of JSON-RPC 2.0, section 5.1. Any other error has its code from punch.h.
const (
	codeParseError     = -32700
	codeInvalidRequest = -32600
	codeUnknownMethod  = -32601
	codeInvalidParams  = -32602
	codeRefused        = -32000
)

// A request is a JSON-RPC request. It is a notification if id is nil.
type request struct {
	id     jsontext.Value
	method string
	params methods.Object
}

// An rpcError is a JSON-RPC error object.
type rpcError struct {
	Code    int       `json:"code"`
	Message string    `json:"message"`
	Data    errorData `json:"data"`
}

type errorData struct {
	// Name is the [facade.Code]'s, or "unauthenticated".
	Name string `json:"name"`
}

// newInvalidError returns an error with code, for a request that cannot be passed to a method.
func newInvalidError(code int, format string, args ...any) *rpcError {
	return &rpcError{Code: code, Message: fmt.Sprintf(format, args...), Data: errorData{Name: "invalid"}}
}

// convertError returns a method's error as JSON-RPC has it, or nil for nil.
func convertError(err error) *rpcError {
	if err == nil {
		return nil
	}
	code := facade.CodeOf(err)
	converted := &rpcError{Code: int(code), Message: err.Error(), Data: errorData{Name: code.String()}}
	if errors.Is(err, methods.ErrUnknownMethod) {
		converted.Code = codeUnknownMethod
	} else if code.String() == "invalid" {
		converted.Code = codeInvalidParams
	}
	return converted
}

// parseRequest decodes text. After an error, the request has its id if that could be read, and otherwise null.
func parseRequest(text jsontext.Value) (request, *rpcError) {
	var fields struct {
		Version string         `json:"jsonrpc"`
		ID      jsontext.Value `json:"id"`
		Method  string         `json:"method"`
		Params  any            `json:"params"`
	}
	invalid := request{id: nullID}
	err := json.Unmarshal(text, &fields)
	if err != nil && !text.IsValid() {
		return invalid, newInvalidError(codeParseError, "the request is not JSON: %.200v", err)
	}
	switch fields.ID.Kind() {
	case '"', '0':
		invalid.id = fields.ID
	case 'n', 0:
	default:
		return invalid, newInvalidError(codeInvalidRequest, "id has the type %v; expected a string or a number", fields.ID.Kind())
	}
	if err != nil || fields.Version != "2.0" || fields.Method == "" {
		return invalid, newInvalidError(codeInvalidRequest, `expected an object with "jsonrpc": "2.0" and a string "method"`)
	}
	params, isObject := fields.Params.(methods.Object)
	// Lua's encoders write an empty table as an array.
	array, isArray := fields.Params.([]any)
	parsed := request{id: fields.ID, method: fields.Method, params: params}
	if !isObject && fields.Params != nil && (!isArray || len(array) > 0) {
		return parsed, newInvalidError(codeInvalidParams, "params is not an object; expected parameters by name")
	}
	return parsed, nil
}

var nullID = jsontext.Value("null")

// encodeResponse returns the response with id, which has failure if that is not nil and otherwise result.
func encodeResponse(id jsontext.Value, result any, failure *rpcError) ([]byte, error) {
	response := struct {
		Version string         `json:"jsonrpc"`
		ID      jsontext.Value `json:"id"`
		Result  *any           `json:"result,omitzero"`
		Error   *rpcError      `json:"error,omitzero"`
	}{Version: "2.0", ID: id, Error: failure}
	if failure == nil {
		response.Result = &result
	}
	// Another player's text need not be UTF-8. Each invalid byte becomes U+FFFD.
	return json.Marshal(response, jsontext.AllowInvalidUTF8(true))
}
