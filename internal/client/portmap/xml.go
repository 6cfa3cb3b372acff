package portmap

import (
	"bytes"
	"encoding/xml"
	"io"
	"strings"
)

// maxXMLDepth is several times the depth of a router's description.
const maxXMLDepth = 64

// An xmlElement is a node of a router's document. [xml.Unmarshal] would add 50 KB to every game.
type xmlElement struct {
	name     string
	text     []byte
	children []*xmlElement
}

// parseXML returns the root element of document, or an empty one and errMalformed. It reads any
// charset as UTF-8, since the fields used are ASCII.
func parseXML(document []byte) (*xmlElement, error) {
	decoder := xml.NewDecoder(bytes.NewReader(bytes.ToValidUTF8(document, nil)))
	decoder.Strict = false // Routers put bare ampersands in their names.
	decoder.CharsetReader = func(_ string, input io.Reader) (io.Reader, error) { return input, nil }
	for open := []*xmlElement{{}}; len(open) <= maxXMLDepth; {
		token, err := decoder.Token()
		if err != nil {
			break
		}
		current := open[len(open)-1]
		switch token := token.(type) {
		case xml.StartElement:
			child := &xmlElement{name: token.Name.Local}
			current.children, open = append(current.children, child), append(open, child)
		case xml.CharData:
			current.text = append(current.text, token...)
		case xml.EndElement:
			open = open[:len(open)-1]
			if len(open) == 1 {
				return current, nil
			}
		}
	}
	return &xmlElement{}, errMalformed
}

// findAll returns the outermost descendants of e that have name, in document order.
func (e *xmlElement) findAll(name string) (found []*xmlElement) {
	for _, child := range e.children {
		if child.name == name {
			found = append(found, child)
		} else {
			found = append(found, child.findAll(name)...)
		}
	}
	return found
}

// findText returns the trimmed text of the first descendant of e that has name, or "".
func (e *xmlElement) findText(name string) string {
	if found := e.findAll(name); len(found) > 0 {
		return strings.TrimSpace(string(found[0].text))
	}
	return ""
}
