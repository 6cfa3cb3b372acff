package pemfile

import (
	"bytes"
	"encoding/pem"
	"strings"
	"testing"
)

func encodeKey(fill byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: bytes.Repeat([]byte{fill}, 100)}))
}

var first, second = encodeKey(1), encodeKey(2)

func TestParseReadsBothBlocksAsPeopleSaveThem(t *testing.T) {
	for name, text := range map[string]string{
		"indented":         first + "\t " + strings.ReplaceAll(second, "\n", " \n\t "),
		"CRLF":             strings.ReplaceAll(first+second, "\n", "\r\n"),
		"CR":               strings.ReplaceAll(first+second, "\n", "\r"),
		"double spaced":    strings.ReplaceAll(first+second, "\n", "\n\n"),
		"one line":         strings.ReplaceAll(first+second, "\n", " "),
		"no final newline": strings.TrimSpace(first) + strings.TrimSpace(second),
		"byte order mark":  first + "\ufeff" + second,
		"explanatory text": "subject=CN=front-end\n" + first + "---\nnext year's key:\n" + second + "---\n",
		"commented block":  first + "# " + strings.ReplaceAll(encodeKey(3), "\n", "\n# ") + "\n" + second,
	} {
		blocks, err := Parse(text)
		if err != nil || string(Encode(blocks)) != first+second {
			t.Errorf("%s: got %d blocks, %v; expected both", name, len(blocks), err)
		}
	}
}

func TestParseRefusesEveryTruncationOfABlock(t *testing.T) {
	complete := strings.TrimSpace(second)
	for length := 1; length < len(complete); length++ {
		if _, err := Parse(first + complete[:length]); err == nil || !strings.Contains(err.Error(), "line 6") {
			t.Errorf("the first %d bytes: got %v; expected an error for line 6", length, err)
		}
	}
}

func TestParseRefusesDamagedBlocks(t *testing.T) {
	_, withoutBegin, _ := strings.Cut(second, "\n")
	for name, text := range map[string]string{
		"no END before the next": first[:60] + "\n" + second,
		"no BEGIN":               first + withoutBegin,
		"too few dashes":         first + second[1:],
		"lower case":             first + strings.ToLower(second),
		"invalid base64":         first + strings.Replace(second, "AgIC", "A*IC", 1),
		"mismatched END":         first + strings.Replace(second, "END PUBLIC", "END PRIVATE", 1),
	} {
		if _, err := Parse(text); err == nil || strings.Contains(err.Error(), "AgIC") {
			t.Errorf("%s: got %v; expected an error that quotes no content", name, err)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(first + "  " + second)
	f.Fuzz(func(t *testing.T, text string) {
		blocks, err := Parse(text)
		if err != nil {
			return
		}
		for _, block := range blocks {
			if !strings.Contains(text, beginPrefix+block.Type) || block.Line < 1 {
				t.Errorf("a block of type %q at line %d is not in the input", block.Type, block.Line)
			}
		}
	})
}
