package sidecar

import (
	"bufio"
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/punchthrough-net/punchthrough/internal/facade/methods"
)

const (
	// maxLineSize holds a payload of 1 MiB in base64.
	maxLineSize = 2 << 20
	// maxFirstLineSize bounds what a connection can make the sidecar store before it authenticates.
	maxFirstLineSize = 4096
	maxBatchCount    = 1024
)

var errLineTooLong = errors.New("the line is too long")

// A stream reads requests and writes responses, one message a line. It reads the next line only when it has written
// the last response, so a client that does not read is slowed down and nothing accumulates.
type stream struct {
	reader *bufio.Reader
	writer *bufio.Writer
	line   []byte
}

// A methodCaller is [methods.Dispatcher.Call].
type methodCaller func(name string, params methods.Object) (any, error)

func newStream(conn io.ReadWriter) *stream {
	return &stream{reader: bufio.NewReaderSize(conn, maxFirstLineSize), writer: bufio.NewWriter(conn)}
}

// readFirstRequest returns the first request. It skips whitespace and a byte order mark, which .NET's StreamWriter sends,
// and fails at the first byte of any other protocol, such as a web page's HTTP request.
func (s *stream) readFirstRequest() (request, error) {
	invalid := request{id: nullID}
	start, _, err := s.reader.ReadRune()
	for err == nil && strings.ContainsRune(" \t\r\n\ufeff", start) {
		start, _, err = s.reader.ReadRune()
	}
	if err != nil || start != '{' {
		return invalid, errors.New("it is not a JSON object")
	}
	_ = s.reader.UnreadRune() // it cannot fail after ReadRune
	line, err := s.reader.ReadSlice('\n')
	if err != nil {
		return invalid, fmt.Errorf("it does not end with a newline within %d bytes", maxFirstLineSize)
	}
	first, failure := parseRequest(line)
	if failure != nil {
		return invalid, errors.New(failure.Message)
	}
	return first, nil
}

// answerFirstRequest sends the response to first, with failure if that is not nil.
func (s *stream) answerFirstRequest(first request, failure *rpcError) {
	if first.id != nil {
		_ = s.writeLine(first.id, nil, failure) // the next read fails too
	}
}

// readLine returns the next line, which is valid until the next call. It discards a line over maxLineSize.
func (s *stream) readLine() ([]byte, error) {
	s.line = s.line[:0]
	for size := 0; ; {
		part, err := s.reader.ReadSlice('\n')
		size += len(part)
		if size <= maxLineSize {
			s.line = append(s.line, part...)
		}
		switch {
		case errors.Is(err, bufio.ErrBufferFull):
		case err == nil && size > maxLineSize:
			return nil, errLineTooLong
		default:
			return s.line, err
		}
	}
}

// answerLine reads a request or a batch, passes it to call and sends the response. An error ends the connection.
func (s *stream) answerLine(call methodCaller) error {
	line, err := s.readLine()
	line = bytes.TrimSpace(line)
	switch {
	case errors.Is(err, errLineTooLong):
		return s.writeLine(nullID, nil, newInvalidError(codeInvalidRequest, "the line is too long; expected at most %d bytes", maxLineSize))
	case err != nil || len(line) == 0:
		return err
	case line[0] == '[':
		return s.answerBatch(line, call)
	}
	id, result, failure := runRequest(line, call)
	if id == nil {
		return nil
	}
	return s.writeLine(id, result, failure)
}

// runRequest passes the request in text to call. id is nil if no response is due.
func runRequest(text jsontext.Value, call methodCaller) (id jsontext.Value, result any, failure *rpcError) {
	parsed, failure := parseRequest(text)
	if failure != nil {
		return parsed.id, nil, failure
	}
	result, err := call(parsed.method, parsed.params)
	return parsed.id, result, convertError(err)
}

// answerBatch writes each response as it has it, so a batch needs no more memory than its largest one.
func (s *stream) answerBatch(line []byte, call methodCaller) error {
	var batch []jsontext.Value
	if err := json.Unmarshal(line, &batch); err != nil {
		return s.writeLine(nullID, nil, newInvalidError(codeParseError, "the batch is not JSON: %.200v", err))
	}
	if len(batch) == 0 || len(batch) > maxBatchCount {
		return s.writeLine(nullID, nil, newInvalidError(codeInvalidRequest, "the batch has %d requests; expected 1 to %d", len(batch), maxBatchCount))
	}
	separator := "["
	for _, text := range batch {
		id, result, failure := runRequest(text, call)
		if id == nil {
			continue
		}
		if err := s.writeResponse(separator, id, result, failure); err != nil {
			return err
		}
		separator = ","
	}
	if separator == "[" {
		return nil // all were notifications
	}
	return s.endLine("]\n")
}

func (s *stream) writeLine(id jsontext.Value, result any, failure *rpcError) error {
	if err := s.writeResponse("", id, result, failure); err != nil {
		return err
	}
	return s.endLine("\n")
}

func (s *stream) writeResponse(prefix string, id jsontext.Value, result any, failure *rpcError) error {
	response, err := encodeResponse(id, result, failure)
	if err != nil {
		return err
	}
	_, _ = s.writer.WriteString(prefix) // the writer returns an error again on each later call
	_, err = s.writer.Write(response)
	return err
}

func (s *stream) endLine(suffix string) error {
	_, _ = s.writer.WriteString(suffix) // Flush returns the error
	return s.writer.Flush()
}
