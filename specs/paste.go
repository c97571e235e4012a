package specs

import (
	"bytes"
	"encoding/json"
	"regexp"
)

// A pasteError is damage that an editor, a web page or a chat does to a line, and that is hard to see.
type pasteError struct {
	line  func() *regexp.Regexp
	cause string
	// harmlessInFlow says that the line is valid between brackets or braces, as in JSON.
	harmlessInFlow bool
}

// unicodeSpace matches a character that looks like a space, or is invisible, and that YAML reads as a letter.
const unicodeSpace = `[\x{A0}\x{1680}\x{2000}-\x{200B}\x{202F}\x{205F}\x{3000}]`

var (
	fence = pasteError{
		line: lazyRegexp("^[ \t]*(```|~~~)"), cause: "remove the Markdown fence, and any text around it",
	}
	// The space is in the indentation, or after a dash or a key.
	noBreakSpace = pasteError{
		line:  lazyRegexp(`^[ \t-]*(?:["']?[\w./-]+["']?: *)?` + unicodeSpace),
		cause: "there is a non-breaking space here",
	}
	tab = pasteError{
		line:           lazyRegexp(`^ *\t\s*[^\s#]`),
		cause:          "YAML is indented with spaces, not tabs",
		harmlessInFlow: true,
	}
	slashComment = pasteError{
		line: lazyRegexp(`^\s*(//|/\*)(\s|\*)`), cause: "JSON has no comments, and YAML's begin with #",
	}
)

// findPasteError returns the first line with a pasteError that explains a syntax error, and the cause. The
// line is 0 if there is none.
func (s section) findPasteError(errorLine int) (line int, cause string) {
	for _, e := range []pasteError{fence, noBreakSpace, tab, slashComment} {
		if line := s.find(e, errorLine); line > 0 {
			return line, e.cause
		}
	}
	return 0, ""
}

// findUnicodeIndentation finds a no-break space that leaves a document's syntax valid but changes its structure.
func (s section) findUnicodeIndentation() *Problem {
	if json.Valid(s.text) {
		return nil
	}
	if line := s.find(noBreakSpace, 0); line > 0 {
		return s.problem(line, noBreakSpace.cause+"; YAML is indented with plain spaces")
	}
	return nil
}

// find returns the first line that has an error of one type, or 0. It looks no further than errorLine, unless that is
// 0. A block scalar may hold anything, such as a Makefile or a README, so in one it looks only at errorLine.
func (s section) find(e pasteError, errorLine int) int {
	const margin = 200 // the part of a line that is looked at
	tokens := newTokenCounter(s.text)
	number, start := 0, 0
	for line := range bytes.Lines(s.text) {
		number++
		isText := tokens.isInsideScalar(start) && number != errorLine
		isHarmless := e.harmlessInFlow && tokens.flowDepth > 0
		start += len(line)
		if !isText && !isHarmless && e.line().Match(line[:min(len(line), margin)]) {
			return number
		}
		if number == errorLine {
			break
		}
	}
	return 0
}
