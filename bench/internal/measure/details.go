package measure

import (
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"
)

// Details is a table of all of a benchmark's figures. It has no targets, and is written to standard
// error.
type Details struct{ lines strings.Builder }

// NewDetails starts with a title and the columns' names.
func NewDetails(title string, columns ...string) *Details {
	d := new(Details)
	d.Add("%s\n%s", title, strings.Join(columns, "\t"))
	return d
}

// Add adds a line, whose cells the format separates with tabs.
func (d *Details) Add(format string, args ...any) { fmt.Fprintf(&d.lines, format+"\n", args...) }

// Print writes the table to standard error.
func (d *Details) Print() { writeAligned(os.Stderr, "\n"+d.lines.String()+"\n") }

func writeAligned(w io.Writer, lines string) {
	columns := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprint(columns, lines)
	columns.Flush()
}
