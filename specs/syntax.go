package specs

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	yamltree "go.yaml.in/yaml/v4"
)

func (s section) checkEncoding() *Problem {
	number := 0
	for line := range bytes.Lines(s.text) {
		number++
		if !utf8.Valid(line) || bytes.IndexByte(line, 0) >= 0 {
			return s.problem(number, "this is not UTF-8 text; save the file as UTF-8")
		}
	}
	return nil
}

// NeedsEscape reports whether YAML can hold a character only as an escape. Its parsers refuse these, but for
// U+0085, which they turn into a space.
func NeedsEscape(r rune) bool {
	return r < ' ' && r != '\t' && r != '\n' && r != '\r' || r >= 0x7f && r <= 0x9f || r == 0xfffe || r == 0xffff
}

func (s section) checkCharacters() *Problem {
	at := bytes.IndexFunc(s.text, NeedsEscape)
	if at < 0 {
		return nil
	}
	r, _ := utf8.DecodeRune(s.text[at:])
	return s.problem(s.lineAt(at), fmt.Sprintf(
		`YAML cannot hold the character %U as it is; write it as \u%04x, in double quotes`, r, r))
}

var (
	secretKind   = lazyRegexp(`kind["']?\s*:\s*["']?Secret`)
	quotedAnchor = lazyRegexp(`anchor '.*'`)
)

// conversionError turns an error of the conversion to JSON, which has only text, into the parser's error type.
func conversionError(err error) *yamltree.LoadError {
	syntax := &yamltree.LoadError{Message: strings.TrimPrefix(err.Error(), "yaml: ")}
	if _, err := fmt.Sscanf(syntax.Message, "line %d:", &syntax.Mark.Line); err == nil {
		_, syntax.Message, _ = strings.Cut(syntax.Message, ": ")
	}
	return syntax
}

// syntaxError turns a parser's error into a Problem. In a Secret it leaves out the text that the parser quotes, such as
// a password that begins with *.
func (s section) syntaxError(err error) *Problem {
	syntax, ok := errors.AsType[*yamltree.LoadError](err)
	isSecret := bytes.Contains(s.text, []byte("Secret")) && secretKind().Match(s.text)
	if !ok && isSecret {
		return s.problem(1, "a key or a value of this Secret is not plain text; put it in quotes")
	}
	if !ok {
		syntax = conversionError(err)
	}
	message := shorten(syntax.Message)
	line := max(syntax.Mark.Line, 1)
	from := syntax.ContextMark.Line
	if strings.HasPrefix(message, "exceeded max depth") {
		return s.tooLarge(errTooDeep)
	}
	if isSecret && quotedAnchor().MatchString(message) {
		message = "a value that begins with * must be in quotes"
	}
	if from > 0 && from < line {
		message += fmt.Sprintf(", %s that begins on line %d", syntax.ContextMsg, s.line+from-1)
	}
	// The parser's messages seldom name these causes, and it may notice them many lines late.
	switch at, cause := s.findPasteError(line); {
	case at == line:
		message += " (" + cause + ")"
	case at > 0:
		line = at
		message = "this is not valid YAML (" + cause + ")"
	case bytes.Contains(s.text, []byte("{{")):
		message += ` (if this is a Helm template, apply the output of "helm template")`
	}
	return s.problem(line, message)
}
