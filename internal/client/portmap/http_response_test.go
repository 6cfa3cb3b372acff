package portmap

import (
	"bufio"
	"io"
	"net/http"
	"strings"
	"testing"
)

var wellFormedResponses = []string{
	"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nhello, and more",
	"HTTP/1.0 500 Internal Server Error\nServer: x\n\nuntil the end",
	"HTTP/1.1 200\r\ntransfer-encoding: Chunked\r\n\r\n2;x=y\r\nhe\r\nA\r\nllo, world\r\n0\r\n\r\n",
	"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n",
}

func TestReadHTTPResponseAgreesWithNetHTTP(t *testing.T) {
	for _, text := range wellFormedResponses {
		expected, err := http.ReadResponse(bufio.NewReader(strings.NewReader(text)), nil)
		if err != nil {
			t.Fatal(err)
		}
		expectedBody, _ := io.ReadAll(expected.Body)
		expected.Body.Close()
		if status, body, err := readHTTPResponse(strings.NewReader(text)); err != nil || status != expected.StatusCode || string(body) != string(expectedBody) {
			t.Errorf("%q gives %d, %q, %v; expected %d, %q", text, status, body, err, expected.StatusCode, expectedBody)
		}
	}
}

func TestReadHTTPResponseRejectsMalformedInput(t *testing.T) {
	const chunked = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
	for _, text := range []string{
		"", "hello\r\n\r\n", "HTTP/1.1 200 OK\r\nServer: x\r\n", "HTTP/1.1 200 OK\r\nContent-Length: -1\r\n\r\n",
		"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nshort", chunked + "5\r\nab", chunked + "2\r\nab\r\n", chunked + "zz\r\n",
	} {
		if _, _, err := readHTTPResponse(strings.NewReader(text)); err == nil {
			t.Errorf("%q gives no error", text)
		}
	}
}

func FuzzReadHTTPResponse(f *testing.F) {
	for _, text := range wellFormedResponses {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if _, body, _ := readHTTPResponse(strings.NewReader(text)); len(body) > len(text) {
			t.Errorf("%d bytes give a body of %d", len(text), len(body))
		}
	})
}
