package cmdline

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/alecthomas/kong"
)

type testFlags struct {
	Name  string
	Port  uint16
	Count int
	Hold  time.Duration
	Quiet bool
	File  string `type:"path"`
}

func parseArgs(args ...string) (f testFlags, err error) {
	NormalizeEnvironment("TESTCLI")
	_, err = Parse(NewParser(&f, "TESTCLI"), args)
	return f, err
}

func TestFlagsAcceptVariantDashesCaseAndSpacing(t *testing.T) {
	expected := testFlags{Name: "A=b", Port: 10, Hold: 90 * time.Second}
	for _, args := range [][]string{
		{"--name", "A=b", "--port", "10", "--hold", "90s", "--file", " "},
		{"-name=A=b", "-port", "010", "-hold", "1m 30s"},
		{"—name", "A=b", "–port", " 10\r", "--HOLD=90S"},
	} {
		if actual, err := parseArgs(args...); actual != expected || err != nil {
			t.Errorf("%q read as %+v, %v", args, actual, err)
		}
	}
	if actual, err := parseArgs("--name", "port"); actual.Name != "port" || err != nil {
		t.Errorf("a value that is also a flag's name read as %+v, %v", actual, err)
	}
}

func TestInvalidFlagErrorsStateExpectedForm(t *testing.T) {
	for line, expected := range map[string]string{
		"--port 70000":        "--port: 70000 is over 65535",
		"--count 1,000":       `--count: "1,000" is not a whole number`,
		"--count=-1":          "of 0 or more",
		"--hold 30":           "such as 30s",
		"--hold=-1s":          "is negative",
		"--name Friday night": "unexpected argument after --name (not shown, since it may be a secret); a value comes after its flag, in quotes",
		"--prot 1":            `did you mean "--port"`,
	} {
		if _, err := parseArgs(strings.Fields(line)...); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%s: got %v, expected %q", line, err, expected)
		}
	}
}

func TestVariablesAreTrimmedOfQuotesAndLineEnds(t *testing.T) {
	for name, value := range map[string]string{"NAME": `"a" or "b"`, "PORT": "\"10\"\r", "COUNT": "''", "HOLD": " ", "QUIET": "True ", "PROT": "1"} {
		t.Setenv("TESTCLI_"+name, value)
	}
	if actual, err := parseArgs(); actual != (testFlags{Name: `"a" or "b"`, Port: 10, Quiet: true}) || err != nil {
		t.Errorf("got %+v, %v", actual, err)
	}
	if actual := UnknownVariables(NewParser(new(testFlags), "TESTCLI"), "TESTCLI"); !slices.Equal(actual, []string{"TESTCLI_PROT"}) {
		t.Errorf("the unknown variables are %q", actual)
	}
	t.Setenv("TESTCLI_PORT", "any")
	_, err := parseArgs()
	if status := kong.ExitCoder(nil); !errors.As(err, &status) || status.ExitCode() != 80 || !strings.Contains(err.Error(), "TESTCLI_PORT") {
		t.Errorf("a bad variable gives %v", err)
	}
}

func TestTildeExpandsToHomeDirectory(t *testing.T) {
	t.Setenv("HOME", t.TempDir())
	home, _ := os.UserHomeDir()
	if actual, err := parseArgs("--file=~/secret\r"); actual.File != filepath.Join(home, "secret") || err != nil {
		t.Errorf("got %q, %v", actual.File, err)
	}
}

func TestCommand(t *testing.T) {
	for input, expected := range map[string]string{
		"": "[]", "/?": "[--help]", "Help BAN": "[ban --help]", "version": "[--version]", "KEYGEN Key": "[keygen Key]", "—secret=ABC": "[—secret=ABC]",
	} {
		if actual := fmt.Sprint(NormalizeCommand(strings.Fields(input))); actual != expected {
			t.Errorf("%q read as %s, expected %s", input, actual, expected)
		}
	}
}

func TestBareAddress(t *testing.T) {
	for text, expected := range map[string]string{
		"5920": "5920", "\"HTTP://localhost:9478/\"\r\n": "localhost:9478", "127.0.0.1 : 5920": "127.0.0.1:5920", "udp://[::1]:1": "[::1]:1", "a b": "a b",
	} {
		if actual := TrimAddress(text); actual != expected {
			t.Errorf("%q read as %q, expected %q", text, actual, expected)
		}
	}
}
