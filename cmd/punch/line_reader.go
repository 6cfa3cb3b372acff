package main

import (
	"bufio"
	"context"
	"io"
	"sync"
	"time"
)

// A lineReader reads lines with a timeout. It reads nothing until the first call of readLine.
type lineReader struct{ getLines func() <-chan string }

// newLineReader returns a reader of in that splits a line after maxAnswerSize bytes.
func newLineReader(in io.Reader) lineReader {
	return lineReader{sync.OnceValue(func() <-chan string {
		lines := make(chan string)
		go func() {
			defer close(lines)
			for reader := bufio.NewReaderSize(in, maxAnswerSize); ; {
				line, _, err := reader.ReadLine()
				if err != nil {
					return
				}
				lines <- string(line)
			}
		}()
		return lines
	})}
}

// readLine returns the next line, or false at the end of the input, of ctx or of timeout, which may be nil.
func (r lineReader) readLine(ctx context.Context, timeout <-chan time.Time) (line string, ok bool) {
	select {
	case line, ok = <-r.getLines():
	case <-timeout:
	case <-ctx.Done():
	}
	return line, ok
}
