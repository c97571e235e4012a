// Typecheck checks that packages and all that they import are valid Go for $GOARCH: typecheck PATTERN...
//
// It finds what a build for another architecture would: a missing file or name, or a constant that overflows. It
// generates no code, and so takes a small part of the time.
package main

import (
	"log"
	"os"

	"golang.org/x/tools/go/packages"
)

func main() {
	log.SetFlags(0)
	// With these, each library is checked from its source, and nothing is compiled.
	const mode = packages.NeedName | packages.NeedImports | packages.NeedDeps | packages.NeedSyntax |
		packages.NeedTypes | packages.NeedTypesSizes
	loaded, err := packages.Load(&packages.Config{Mode: mode}, os.Args[1:]...)
	if err != nil {
		log.Fatal(err)
	}
	if packages.PrintErrors(loaded) > 0 {
		os.Exit(1)
	}
}
