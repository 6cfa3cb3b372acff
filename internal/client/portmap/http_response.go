package portmap

import (
	"bufio"
	"fmt"
	"io"
	"net/textproto"
	"strconv"
	"strings"
)

const httpStatusOK = 200

// readHTTPResponse reads one HTTP/1 response (RFC 9112) from source, which the caller must limit.
// Importing net/http for this would add 0.4 MB to each game that links the SDK.
func readHTTPResponse(source io.Reader) (status int, body []byte, err error) {
	reader := textproto.NewReader(bufio.NewReader(source))
	statusLine, err := reader.ReadLine()
	if err != nil {
		return 0, nil, err
	}
	version, rest, _ := strings.Cut(statusLine, " ") // fmt.Sscanf would add 90 KB
	code, _, _ := strings.Cut(strings.TrimSpace(rest), " ")
	status, err = strconv.Atoi(code)
	if err != nil || !strings.HasPrefix(version, "HTTP/") {
		return 0, nil, fmt.Errorf("malformed HTTP status line %.64q", statusLine)
	}
	header, err := reader.ReadMIMEHeader()
	switch length := header.Get("Content-Length"); {
	case err != nil:
	case strings.EqualFold(header.Get("Transfer-Encoding"), "chunked"):
		body, err = readChunkedBody(reader)
	case length != "":
		body, err = readSizedBody(reader.R, length, 10)
	default:
		body, err = io.ReadAll(reader.R)
	}
	return status, body, err
}

func readChunkedBody(reader *textproto.Reader) (body []byte, err error) {
	for {
		sizeLine, err := reader.ReadLine()
		if err != nil {
			return body, err
		}
		size, _, _ := strings.Cut(sizeLine, ";") // the rest is an extension
		chunk, err := readSizedBody(reader.R, size, 16)
		if err != nil || len(chunk) == 0 {
			return body, err
		}
		body = append(body, chunk...)
		if _, err := reader.ReadLine(); err != nil {
			return body, err
		}
	}
}

// readSizedBody reads as many bytes as the text size says, in base.
func readSizedBody(source io.Reader, size string, base int) ([]byte, error) {
	length, err := strconv.ParseUint(strings.TrimSpace(size), base, 63)
	if err != nil {
		return nil, fmt.Errorf("malformed HTTP body size %.64q", size)
	}
	body, err := io.ReadAll(io.LimitReader(source, int64(length)))
	if err == nil && uint64(len(body)) < length {
		err = io.ErrUnexpectedEOF
	}
	return body, err
}
