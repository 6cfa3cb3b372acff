// Package pemfile parses files of PEM blocks. Unlike [pem.Decode], it never
// skips a block: each is either returned or reported by its line number.
package pemfile

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"regexp"
	"strings"

	"github.com/punchthrough-net/punchthrough/internal/platform/files"
)

// MaxSize is the size limit of a PEM file, far above any certificate chain or key set.
const MaxSize = 1 << 20

const beginPrefix = "-----BEGIN "

var (
	// boundary matches one BEGIN or END marker (RFC 7468 §2).
	boundary = regexp.MustCompile(`-----(?:BEGIN|END) [A-Z0-9 #.]+-----`)
	// fragment matches what remains of a damaged block: part of a marker, or a full line of base64.
	fragment = regexp.MustCompile(`(?i)(?:--|[–—])\s*(?:BEGIN|END)\b|^(?:BEGIN|END) .*[-–—]$|^-----(?:B|BE|BEG|BEGI)?$|^[a-z0-9+/]{56,}=*$`)
)

// A Block is a PEM block with its position in the file.
type Block struct {
	*pem.Block
	// Line is the number of the line that holds the BEGIN marker, from 1.
	Line int
}

// Read returns the blocks of the file at path. See [Parse].
func Read(path string) ([]Block, error) {
	text, err := files.ReadText(path, MaxSize)
	if err != nil {
		return nil, err
	}
	blocks, err := Parse(text)
	if err != nil {
		return nil, fmt.Errorf("%q: %w", path, err)
	}
	return blocks, nil
}

// Parse returns every block of text. It ignores indentation, the style of line
// ends, lines that start with # and explanatory text between blocks. Its errors
// never quote text, which may hold a private key.
func Parse(text string) ([]Block, error) {
	var p parser
	lines := files.SplitLines(text)
	for index, line := range lines {
		if strings.HasPrefix(line, "#") {
			continue
		}
		// Concatenating or pasting files can put a marker on a line with other text.
		for _, token := range files.SplitLines(boundary.ReplaceAllString(line, "\n$0\n")) {
			if err := p.handleToken(token, index+1); err != nil {
				return nil, err
			}
		}
	}
	if p.beginLine != 0 {
		return nil, newTruncatedError(p.beginLine)
	}
	if last := lines[len(lines)-1]; last != "" && strings.HasPrefix(beginPrefix, last) {
		return nil, newTruncatedError(len(lines))
	}
	return p.blocks, nil
}

type parser struct {
	blocks    []Block
	pending   []byte // the current block, one token a line
	beginLine int    // 0 between blocks
}

// handleToken consumes a marker, or the text of a line around its markers.
func (p *parser) handleToken(token string, line int) error {
	isMarker := boundary.MatchString(token)
	isBegin := isMarker && strings.HasPrefix(token, beginPrefix)
	switch {
	case token == "":
		return nil
	case isBegin && p.beginLine != 0:
		return newTruncatedError(p.beginLine)
	case isBegin:
		p.beginLine = line
	case p.beginLine == 0 && fragment.MatchString(token):
		return fmt.Errorf("line %d is part of a PEM block that has no complete BEGIN line; copy the whole block again", line)
	case p.beginLine == 0:
		return nil
	}
	p.pending = append(p.pending, token+"\n"...)
	if !isMarker || isBegin {
		return nil
	}
	block, _ := pem.Decode(p.pending)
	if block == nil {
		return fmt.Errorf("the PEM block at line %d has invalid base64 or a mismatched END line; copy the whole block again", p.beginLine)
	}
	p.blocks = append(p.blocks, Block{block, p.beginLine})
	p.pending, p.beginLine = nil, 0
	return nil
}

func newTruncatedError(line int) error {
	return fmt.Errorf("the PEM block at line %d is truncated: it has no END line; copy the whole block again", line)
}

// Encode returns blocks as canonical PEM.
func Encode(blocks []Block) (encoded []byte) {
	for _, block := range blocks {
		encoded = append(encoded, pem.EncodeToMemory(block.Block)...)
	}
	return encoded
}

// ReadCertificates returns the certificates of the file at path as canonical PEM.
// It fails if there is none or one is invalid, and omits blocks of other types.
func ReadCertificates(path string) ([]byte, error) {
	blocks, err := Read(path)
	if err != nil {
		return nil, err
	}
	var certificates []Block
	for _, block := range blocks {
		if block.Type != "CERTIFICATE" {
			continue
		}
		if _, err := x509.ParseCertificate(block.Bytes); err != nil {
			return nil, fmt.Errorf("%q: the certificate at line %d is invalid: %w", path, block.Line, err)
		}
		certificates = append(certificates, block)
	}
	if len(certificates) == 0 {
		return nil, fmt.Errorf("%q holds no PEM certificate", path)
	}
	return Encode(certificates), nil
}
