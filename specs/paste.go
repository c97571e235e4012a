package specs

import (
	"bytes"
	"encoding/json"
	"regexp"
)

// A pasteFault is something that an editor, a web page or a chat does to a line, and that the eye does not catch.
type pasteFault struct {
	line  *regexp.Regexp
	cause string
}

// falseSpace is a character that looks like a space, or like nothing, and that YAML takes for a letter.
const falseSpace = `[\x{A0}\x{1680}\x{2000}-\x{200B}\x{202F}\x{205F}\x{3000}]`

var (
	fence = pasteFault{regexp.MustCompile("^[ \t]*(```|~~~)"), "remove the Markdown fence, and any text around it"}
	tab   = pasteFault{regexp.MustCompile(`^[ -]*\t`), "YAML is indented with spaces, not tabs"}
	// It is in the indentation, or after a dash or a key.
	noBreakSpace = pasteFault{
		regexp.MustCompile(`^[ \t-]*(?:["']?[\w./-]+["']?: *)?` + falseSpace), "there is a non-breaking space here",
	}
)

// findPasteFault returns the first line with a fault that explains a syntax error, and its cause, or 0.
func (s section) findPasteFault(errorLine int) (line int, cause string) {
	if line := s.find(fence, errorLine); line > 0 {
		return line, fence.cause
	}
	if line := s.find(noBreakSpace, errorLine); line > 0 {
		return line, noBreakSpace.cause
	}
	return s.find(tab, errorLine), tab.cause
}

// falseIndentation finds the no-break space that has made another document of one whose syntax is sound.
func (s section) falseIndentation() *Problem {
	if json.Valid(s.text) {
		return nil
	}
	if line := s.find(noBreakSpace, 0); line > 0 {
		return s.problem(line, noBreakSpace.cause+"; YAML is indented with plain spaces")
	}
	return nil
}

// find returns the first line that has a fault, or 0. It looks no further than errorLine, unless that is 0.
// A block scalar may hold anything, such as a Makefile or a README, so in one it looks only at errorLine.
func (s section) find(fault pasteFault, errorLine int) int {
	const margin = 200 // the part of a line that is looked at
	tokens := newTokenCounter(s.text)
	number, start := 0, 0
	for line := range bytes.Lines(s.text) {
		number++
		isText := tokens.isInsideScalar(start) && number != errorLine
		start += len(line)
		if !isText && fault.line.Match(line[:min(len(line), margin)]) {
			return number
		}
		if number == errorLine {
			break
		}
	}
	return 0
}
