// Package pemfile prepares PEM files, as editors save them, for encoding/pem. That passes over a block which it cannot
// read, so a stray byte would lose a key or a link of a chain without a word.
package pemfile

import (
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

var cleaner = strings.NewReplacer("\uFEFF", "", "\r\n", "\n", "\r", "\n")

// Normalize returns a file as UTF-8 with no byte order marks, LF as its line end, and each block on lines of its own.
// The last is for files that were joined, and lacked their last line end.
func Normalize(text []byte) []byte {
	decoded, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), text) // what is invalid is replaced
	cleaned := cleaner.Replace(string(decoded))
	return []byte(strings.ReplaceAll(cleaned, "----------BEGIN ", "-----\n-----BEGIN "))
}
