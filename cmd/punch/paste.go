package main

import (
	"errors"
	"strings"
)

// maxURLFragments is the most parts into which a wrapped URL may be split.
const maxURLFragments = 16

var errNoURL = errors.New("there is no punch:// in that")

func hasURL(text string) bool { return strings.Contains(strings.ToLower(text), "punch://") }

// findURL returns the first punch:// URL in message that parse accepts. The URL may be surrounded
// by other words, and may have been wrapped and quoted by a mail program.
func findURL[T any](message string, parse func(string) (T, error)) (found T, err error) {
	err = errNoURL
	var words []word
	for line := range strings.Lines(message) {
		fields := strings.Fields(strings.TrimLeft(line, "> \t"))
		for _, field := range fields {
			words = append(words, word{field, len(fields) == 1})
		}
	}
	for i, first := range words {
		if !hasURL(first.text) {
			continue
		}
		text, complete := "", false
		for _, w := range words[i:min(i+maxURLFragments, len(words))] {
			// A valid URL may still continue with digits on the next line.
			if complete && !w.alone {
				break
			}
			text += w.text
			if value, cause := parse(text); cause == nil {
				found, complete = value, true
			} else if text == first.text {
				err = cause
			}
		}
		if complete {
			return found, nil
		}
	}
	return found, err
}

type word struct {
	text  string
	alone bool // the only word on its line
}
