// Generate writes the C# package's constants, structs and P/Invoke declarations from punch.h. After a
// change to the header, run:
//
//	go generate ./bindings/csharp/...
package main

//go:generate go run .

import (
	"log"
	"os"
)

const (
	headerPath    = "../../../cmd/libpunch/punch.h"
	generatedPath = "../Punchthrough/Native.g.cs"
)

func main() {
	if err := updateGeneratedFile(); err != nil {
		log.Fatal(err)
	}
}

func updateGeneratedFile() error {
	text, err := os.ReadFile(headerPath)
	if err != nil {
		return err
	}
	source, err := generateSource(string(text))
	if err != nil {
		return err
	}
	return os.WriteFile(generatedPath, source, 0o644)
}
