// Halfway reports its argument as a row, and then fails if that is "fails".
package main

import (
	"errors"
	"flag"

	"github.com/punchthrough-net/punchthrough/bench/internal/measure"
)

func main() {
	measure.Main(func() {
		measure.Report(measure.Row{What: flag.Arg(0), Ours: 2, Target: measure.AtMost(1)})
		if flag.Arg(0) == "fails" {
			measure.Check(errors.New("as asked"))
		}
	})
}
