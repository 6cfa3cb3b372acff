package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"
)

const (
	// pasteTimeout is longer than the gap between the lines of one paste, and shorter than the time
	// to type another line.
	pasteTimeout = 50 * time.Millisecond
	// maxAnswerSize, in bytes, far exceeds a message that contains an invite. Further lines are
	// dropped.
	maxAnswerSize = 16 << 10
)

// errInputClosed reports that the player closed the input or interrupted the program.
var errInputClosed = errors.New("no more answers")

// A prompter prints questions and reads the answers.
type prompter struct {
	lineReader
	out io.Writer
}

func (p *prompter) printText(format string, args ...any) { fmt.Fprintf(p.out, format+"\n", args...) }

// askQuestion repeats question until accept returns nil for the answer. An empty answer means
// defaultAnswer. All lines of a paste form one answer.
func (p *prompter) askQuestion(ctx context.Context, question, defaultAnswer string, accept func(answer string) error) error {
	if defaultAnswer != "" {
		question += " [" + defaultAnswer + "]"
	}
	for {
		fmt.Fprint(p.out, question, " ")
		answer, ok := p.readLine(ctx, nil)
		if !ok {
			return errInputClosed
		}
		err := accept(cmp.Or(strings.TrimSpace(answer+p.readPendingLines(ctx)), defaultAnswer))
		if err == nil {
			return nil
		}
		p.printText("  %v", err)
	}
}

// readPendingLines returns the lines that arrive within pasteTimeout of each other, including any
// typed while no question was open.
func (p *prompter) readPendingLines(ctx context.Context) string {
	var text strings.Builder
	for {
		line, ok := p.readLine(ctx, time.After(pasteTimeout))
		if !ok {
			return text.String()
		}
		if text.Len() < maxAnswerSize {
			text.WriteString("\n" + line)
		}
	}
}
