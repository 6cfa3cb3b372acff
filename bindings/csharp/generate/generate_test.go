package main

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func readFile(t testing.TB, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return strings.ReplaceAll(string(content), "\r\n", "\n")
}

func TestGeneratedFileMatchesHeader(t *testing.T) {
	expected, err := generateSource(readFile(t, headerPath))
	if err != nil {
		t.Fatal(err)
	}
	if readFile(t, generatedPath) != string(expected) {
		t.Errorf("%s differs from punch.h; run go generate ./bindings/csharp/...", generatedPath)
	}
}

func TestEveryKindOfHeaderChangeIsDetected(t *testing.T) {
	text, generated := readFile(t, headerPath), readFile(t, generatedPath)
	for name, edit := range map[string][2]string{
		"new function":     {"int32_t punch_admit(", "int32_t punch_new(void);\nint32_t punch_admit("},
		"parameter type":   {"punch_finish(uint32_t", "punch_finish(uint64_t"},
		"result type":      {"int64_t punch_session_clock", "int32_t punch_session_clock"},
		"constant value":   {"PUNCH_E_BUSY = -4", "PUNCH_E_BUSY = -9"},
		"new constant":     {"PUNCH_OK = 0,", "PUNCH_OK = 0, PUNCH_NEW = 1,"},
		"implicit value":   {"PUNCH_OK = 0,", "PUNCH_OK = 0, PUNCH_E_NEW,"},
		"string macro":     {`PUNCH_LAN "lan"`, `PUNCH_LAN "local"`},
		"numeric macro":    {"#define PUNCH_LAN", "#define PUNCH_MAX_NEW 1\n#define PUNCH_LAN"},
		"new field":        {"float loss;", "float loss; float gain;"},
		"unknown type":     {"float loss;", "double loss;"},
		"array length":     {"reason[256]", "reason[264]"},
		"size of a handle": {"typedef uint32_t punch_handle", "typedef uint64_t punch_handle"},
	} {
		source, err := generateSource(strings.Replace(text, edit[0], edit[1], 1))
		if err == nil && string(source) == generated {
			t.Errorf("%s: replacing %q with %q leaves the generated source unchanged", name, edit[0], edit[1])
		}
	}
}

func TestPublicAPIUsesEveryFunctionAndField(t *testing.T) {
	h, err := parseHeader(readFile(t, headerPath))
	if err != nil {
		t.Fatal(err)
	}
	paths, _ := filepath.Glob("../Punchthrough/*.cs") // The pattern is valid.
	var sources []string
	for _, path := range paths {
		if filepath.Base(path) != filepath.Base(generatedPath) {
			sources = append(sources, regexp.MustCompile(`//.*`).ReplaceAllString(readFile(t, path), ""))
		}
	}
	isUsed := func(declaration, usePattern string) bool {
		use := regexp.MustCompile(usePattern)
		for _, source := range sources {
			if strings.Contains(source, declaration) && use.MatchString(source) {
				return true
			}
		}
		return false
	}
	for _, f := range h.functions {
		if !isUsed(f.name, `\b`+f.name+`\(`) {
			t.Errorf("no C# method calls %s", f.name)
		}
	}
	for _, s := range h.structs {
		for _, field := range s.fields {
			if field.name != "size" && field.name != "reserved" && !isUsed(s.name, `[nN]ative\.`+field.name+`\b|(?m)^ +`+field.name+` = `) {
				t.Errorf("no C# file that names %s reads or initializes its field %s", s.name, field.name)
			}
		}
	}
}

func FuzzGenerateSource(f *testing.F) {
	f.Add("#define PUNCH_LAN \"lan\"\nenum { PUNCH_OK = 0 };\ntypedef struct punch_a { char b[PUNCH_KEY_SIZE]; } punch_a;\nint32_t punch_c(const punch_a *d);")
	f.Fuzz(func(t *testing.T, text string) {
		source, err := generateSource(text)
		if err == nil && !strings.Contains(string(source), "class NativeMethods") {
			t.Errorf("the source for %q is incomplete", text)
		}
	})
}
