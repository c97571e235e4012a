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
	// harmlessInFlow says that it is no fault between brackets or braces, as in JSON.
	harmlessInFlow bool
}

// falseSpace is a character that looks like a space, or like nothing, and that YAML takes for a letter.
const falseSpace = `[\x{A0}\x{1680}\x{2000}-\x{200B}\x{202F}\x{205F}\x{3000}]`

var (
	fence = pasteFault{
		line: regexp.MustCompile("^[ \t]*(```|~~~)"), cause: "remove the Markdown fence, and any text around it",
	}
	// It is in the indentation, or after a dash or a key.
	noBreakSpace = pasteFault{
		line:  regexp.MustCompile(`^[ \t-]*(?:["']?[\w./-]+["']?: *)?` + falseSpace),
		cause: "there is a non-breaking space here",
	}
	tab = pasteFault{
		line: regexp.MustCompile(`^ *\t\s*[^\s#]`), cause: "YAML is indented with spaces, not tabs", harmlessInFlow: true,
	}
	slashComment = pasteFault{
		line: regexp.MustCompile(`^\s*(//|/\*)(\s|\*)`), cause: "JSON has no comments, and YAML's begin with #",
	}
)

// findPasteFault returns the first line with a fault that explains a syntax error, and its cause, or 0.
func (s section) findPasteFault(errorLine int) (line int, cause string) {
	for _, fault := range []pasteFault{fence, noBreakSpace, tab, slashComment} {
		if line := s.find(fault, errorLine); line > 0 {
			return line, fault.cause
		}
	}
	return 0, ""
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
		isHarmless := fault.harmlessInFlow && tokens.flowDepth > 0
		start += len(line)
		if !isText && !isHarmless && fault.line.Match(line[:min(len(line), margin)]) {
			return number
		}
		if number == errorLine {
			break
		}
	}
	return 0
}
