package sidecar

import (
	"bytes"
	"encoding/json/jsontext"
	"errors"
	"io"
	"regexp"
	"strings"
	"testing"

	"github.com/punchthrough-net/punchthrough/internal/facade/methods"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
)

// answerAll returns the responses to input. The method "echo" returns its parameter "value", and "busy" fails.
func answerAll(t *testing.T, input io.Reader) string {
	var output bytes.Buffer
	dispatcher := &methods.Dispatcher{Table: methods.Table{
		"echo": func(p *methods.Params) methods.Action {
			value := p.Text("value")
			return func() (any, error) { return value, nil }
		},
		"bytes": func(p *methods.Params) methods.Action {
			data := p.Bytes()
			return func() (any, error) { return data, nil }
		},
		"busy": func(*methods.Params) methods.Action { return func() (any, error) { return nil, punch.ErrBusy } },
	}}
	s := newStream(struct {
		io.Reader
		io.Writer
	}{input, &output})
	for {
		err := s.answerLine(dispatcher.Call)
		if errors.Is(err, io.EOF) {
			return output.String()
		}
		if err != nil {
			t.Fatalf("the connection ended with %v", err)
		}
	}
}

const echoRequest = `{"jsonrpc":"2.0","id":1,"method":"echo","params":{"value":"a"}}`

var exchanges = []struct{ name, input, expected string }{
	{"a request", echoRequest, `^{"jsonrpc":"2.0","id":1,"result":"a"}$`},
	{"blank lines and CRLF", "\r\n \n " + echoRequest + "\r", `^{.*"result":"a"}$`},
	{"a payload", `{"jsonrpc":"2.0","id":"x","method":"bytes","params":{"data":"AP8="}}`, `"id":"x","result":"AP8="}$`},
	{"an empty array of parameters", `{"jsonrpc":"2.0","id":1,"method":"echo","params":[]}`, `"result":""`},
	{"a notification", `{"jsonrpc":"2.0","method":"busy"}`, `^$`},
	{"a coded error", `{"jsonrpc":"2.0","id":1,"method":"busy"}`, `^{"jsonrpc":"2.0","id":1,"error":{"code":-4,.*"data":{"name":"busy"}}}$`},
	{"an unknown method", `{"jsonrpc":"2.0","id":1,"method":"x"}`, `"id":1,"error":{"code":-32601`},
	{"an invalid parameter", `{"jsonrpc":"2.0","id":1,"method":"echo","params":{"value":1}}`, `"code":-32602,.*value is 1`},
	{"positional parameters", `{"jsonrpc":"2.0","id":1,"method":"echo","params":["a"]}`, `"id":1,"error":{"code":-32602`},
	{"no version", `{"id":1,"method":"echo"}`, `"id":1,"error":{"code":-32600`},
	{"an object as id", `{"jsonrpc":"2.0","id":{},"method":"echo"}`, `"id":null,"error":{"code":-32600`},
	{"malformed JSON", `{"jsonrpc":`, `"id":null,"error":{"code":-32700`},
	{"excessive nesting", strings.Repeat("[", 10_001) + strings.Repeat("]", 10_001), `"code":-32700`},
	{"a batch", "[" + echoRequest + `,{"jsonrpc":"2.0","method":"echo"},7]`, `^\[{[^{]*"result":"a"},{[^{]*"error":{"code":-32600.*}\]$`},
	{"a batch of notifications", `[{"jsonrpc":"2.0","method":"echo"}]`, `^$`},
	{"an empty batch", "[]", `"code":-32600`},
	{"an oversized batch", "[" + strings.Repeat("1,", maxBatchCount) + "1]", `^{.*1025 requests`},
}

func TestEachLineGetsItsResponseAndLeavesConnectionUsable(t *testing.T) {
	oversized := exchanges[0]
	oversized.name, oversized.input, oversized.expected = "an oversized line", strings.Repeat("x", maxLineSize), "too long"
	for _, exchange := range append(exchanges, oversized) {
		output := answerAll(t, strings.NewReader(exchange.input+"\n"+echoRequest+"\n"))
		actual, isUsable := strings.CutSuffix(output, `{"jsonrpc":"2.0","id":1,"result":"a"}`+"\n")
		if !isUsable || !regexp.MustCompile(exchange.expected).MatchString(strings.TrimSuffix(actual, "\n")) {
			t.Errorf("the output for %s is %q; expected a match for %s, and then the next response", exchange.name, output, exchange.expected)
		}
	}
}

func TestResponseReplacesInvalidUTF8(t *testing.T) {
	response, err := encodeResponse(nullID, methods.Object{"name": "a\xff\n"}, nil)
	if err != nil || !bytes.Contains(response, []byte(`"a`+"\uFFFD"+`\n"`)) {
		t.Errorf("the response is %q with the error %v; expected U+FFFD and an escaped newline", response, err)
	}
}

func FuzzStream(f *testing.F) {
	for _, exchange := range exchanges {
		f.Add([]byte(exchange.input + "\n"))
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		first, _ := newStream(bytes.NewBuffer(bytes.Clone(input))).readFirstRequest()
		if first.method != "" && !bytes.HasPrefix(bytes.TrimLeft(input, " \t\r\n\ufeff"), []byte("{")) {
			t.Errorf("%q was accepted as a first request", input)
		}
		output := answerAll(t, bytes.NewReader(input))
		if strings.Count(output, "\n") > bytes.Count(input, []byte("\n")) {
			t.Errorf("the output %q has more lines than the input", output)
		}
		for line := range strings.Lines(output) {
			if !jsontext.Value(line).IsValid() || !strings.HasSuffix(line, "\n") {
				t.Errorf("the response %q is not a line of JSON", line)
			}
		}
	})
}
