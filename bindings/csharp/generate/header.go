package main

import (
	"fmt"
	"regexp"
	"strings"
)

// A header holds the declarations of punch.h, in their order.
type header struct {
	constants []constant
	structs   []structure
	functions []function
}

// A constant is an enumerator, or a macro whose value is a string.
type constant struct{ name, value, comment string }

// A variable is a field or a parameter. arrayLength is empty unless it is an array.
type variable struct{ cType, name, arrayLength string }

type structure struct {
	name   string
	fields []variable
}

type function struct {
	name, resultType string
	parameters       []variable
}

var (
	commentPattern    = regexp.MustCompile(`(?s)/\*.*?\*/`)
	macroPattern      = regexp.MustCompile(`(?m)^#define (PUNCH_\w+) (".*")`)
	enumPattern       = regexp.MustCompile(`enum \{([^}]*)\};`)
	enumeratorPattern = regexp.MustCompile(`^(PUNCH_\w+) = (-?\w+)$`)
	structPattern     = regexp.MustCompile(`typedef struct (punch_\w+) \{([^}]*)\} \w+;`)
	functionPattern   = regexp.MustCompile(`(?m)^(\w[\w *]*)\b(punch_\w+)\(([^)]*)\);`)
	variablePattern   = regexp.MustCompile(`^(\w[\w *]*)\b(\w+)(?:\[(\w+)\])?$`)
	// ignoredPattern matches the lines that need no counterpart in C#.
	ignoredPattern = regexp.MustCompile(`(?m)^(#ifn?def .*|#endif|#include .*|#define PUNCH_H|extern "C" \{|\}|typedef uint32_t punch_handle;)$`)
)

// parseHeader parses the text of punch.h. It fails on any declaration that it does not recognize, so none
// is omitted silently.
func parseHeader(text string) (h header, err error) {
	text = strings.ReplaceAll(text, "\r\n", "\n")
	code := commentPattern.ReplaceAllString(text, "")
	extractMatches := func(pattern *regexp.Regexp) [][]string {
		matches := pattern.FindAllStringSubmatch(code, -1)
		code = pattern.ReplaceAllString(code, "")
		return matches
	}
	for _, match := range extractMatches(macroPattern) {
		h.constants = append(h.constants, constant{match[1], match[2], findComment(text, "#define "+match[1])})
	}
	for _, match := range extractMatches(enumPattern) {
		for _, enumerator := range splitList(match[1], ",") {
			parts := enumeratorPattern.FindStringSubmatch(enumerator)
			if parts == nil {
				return h, fmt.Errorf("the enumerator %q is not of the form PUNCH_NAME = VALUE", enumerator)
			}
			h.constants = append(h.constants, constant{parts[1], parts[2], findComment(text, enumerator)})
		}
	}
	for _, match := range extractMatches(structPattern) {
		fields, err := parseVariables(match[2], ";")
		if err != nil {
			return h, err
		}
		h.structs = append(h.structs, structure{match[1], fields})
	}
	for _, match := range extractMatches(functionPattern) {
		parameters, err := parseVariables(match[3], ",")
		if err != nil {
			return h, err
		}
		h.functions = append(h.functions, function{match[2], strings.TrimSpace(match[1]), parameters})
	}
	if rest := strings.TrimSpace(ignoredPattern.ReplaceAllString(code, "")); rest != "" {
		return h, fmt.Errorf("unrecognized declaration %q", rest)
	}
	return h, nil
}

// splitList returns the non-empty items of list, with each run of white space as one space.
func splitList(list, separator string) (items []string) {
	for item := range strings.SplitSeq(list, separator) {
		if words := strings.Fields(item); len(words) > 0 {
			items = append(items, strings.Join(words, " "))
		}
	}
	return items
}

func parseVariables(list, separator string) (variables []variable, err error) {
	if list == "void" {
		return nil, nil
	}
	for _, declaration := range splitList(list, separator) {
		parts := variablePattern.FindStringSubmatch(declaration)
		if parts == nil {
			return nil, fmt.Errorf("unrecognized field or parameter %q", declaration)
		}
		variables = append(variables, variable{strings.TrimSpace(parts[1]), parts[2], parts[3]})
	}
	return variables, nil
}

// findComment returns the comment that follows declaration on its line in text, or an empty string.
func findComment(text, declaration string) string {
	match := regexp.MustCompile(regexp.QuoteMeta(declaration) + `,? */\* (.*) \*/`).FindStringSubmatch(text)
	if match == nil {
		return ""
	}
	return match[1]
}
