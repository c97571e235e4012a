package specs

import (
	"bytes"
	"strings"
)

// tokenCounter counts the scalars, indicators and comments of a YAML document. The YAML libraries build a whole tree
// before anything can count its nodes, so this runs first. It parses just enough to tell where a scalar ends, since a
// megabyte of CSV in a ConfigMap is one token. The count for a document with bad syntax does not matter.
type tokenCounter struct {
	text          []byte
	at, lineStart int
	flowDepth     int
	// parent is the column of the last key or dash. The further lines of a scalar are indented more.
	parent int
	// key is the column where what may turn out to be a key began, or -1.
	key int
	// textEnd is where the last block scalar or quoted scalar ended.
	textEnd int
}

func newTokenCounter(text []byte) *tokenCounter {
	return &tokenCounter{text: text, parent: -1, key: -1}
}

// hasMoreTokens reports whether a YAML document has more tokens than limit. Comments aside, it has at most two for
// each value, and about one at the least.
func hasMoreTokens(text []byte, limit int) bool {
	c := newTokenCounter(text)
	for c.at < len(text) && limit >= 0 {
		limit -= c.next()
	}
	return limit < 0
}

// isInsideScalar reports whether a line begins in a block scalar or a quoted one. Lines are asked about in order.
func (c *tokenCounter) isInsideScalar(lineStart int) bool {
	for c.at < lineStart {
		c.next()
	}
	return lineStart < c.textEnd
}

// next advances by a token or some white space, and returns the number of tokens to count.
func (c *tokenCounter) next() int {
	column := c.at - c.lineStart
	char := c.text[c.at]
	switch {
	case c.isBlank(c.at):
		c.advance()
		return 0
	case char == '#':
		c.skipLine()
	case char == ',':
		c.at++
	case char == ']' || char == '}':
		c.at++
		c.flowDepth = max(c.flowDepth-1, 0)
		return 0
	case strings.IndexByte("-?:", char) >= 0 && c.isBlank(c.at+1) || (char == '?' || char == ':') && c.flowDepth > 0:
		return c.indicator(char, column)
	case (char == '|' || char == '>') && c.flowDepth == 0:
		c.skipBlockScalar()
		c.textEnd = c.lineStart
		if c.at >= len(c.text) {
			c.textEnd = c.at
		}
	default:
		if c.key < 0 {
			c.key = column
		}
		return c.node(char)
	}
	return 1
}

func (c *tokenCounter) indicator(char byte, column int) (count int) {
	c.at++
	count = 1
	if char == ':' && c.key >= 0 {
		column = c.key
	} else if char != '-' {
		count = 2 // it may stand for both a key and a value
	}
	if c.flowDepth == 0 {
		c.parent = column
		c.key = -1
	}
	return count
}

func (c *tokenCounter) node(char byte) (count int) {
	switch char {
	case '[', '{':
		c.at++
		c.flowDepth++
	case '"', '\'':
		c.skipQuoted(char)
		c.textEnd = c.at
	case '&', '!', '*':
		for !c.isBlank(c.at) && !c.isFlowIndicator() {
			c.at++
		}
		if char != '*' {
			return 0 // it belongs to the node that follows
		}
	default:
		c.skipPlain()
	}
	return 1
}

func (c *tokenCounter) skipQuoted(quote byte) {
	escape := []byte(`\`)
	if quote == '\'' {
		escape = []byte(`''`)
	}
	for c.at++; c.at+1 < len(c.text); c.advance() {
		if bytes.HasPrefix(c.text[c.at:], escape) {
			c.at++
		} else if c.text[c.at] == quote {
			break
		}
	}
	c.at++
}

func (c *tokenCounter) skipPlain() {
	for c.at++; c.at < len(c.text); {
		if c.text[c.at] == ':' && c.isBlank(c.at+1) || c.isFlowIndicator() {
			return
		}
		if !c.isBlank(c.at) {
			c.at++
			continue
		}
		c.skipBlanks()
		if c.at < len(c.text) && c.text[c.at] == '#' || c.flowDepth == 0 && c.at-c.lineStart <= c.parent {
			return
		}
	}
}

func (c *tokenCounter) skipBlockScalar() {
	for {
		c.skipLine()
		c.skipBlanks()
		if c.at >= len(c.text) || c.at-c.lineStart <= c.parent {
			return
		}
	}
}

func (c *tokenCounter) skipLine() {
	for c.at < len(c.text) && c.breakLength(c.at) == 0 {
		c.at++
	}
}

func (c *tokenCounter) skipBlanks() {
	for c.at < len(c.text) && c.isBlank(c.at) {
		c.advance()
	}
}

// advance moves on by a byte or a line break.
func (c *tokenCounter) advance() {
	length := c.breakLength(c.at)
	c.at += max(length, 1)
	if length > 0 {
		c.lineStart = c.at
	}
	if length > 0 && c.flowDepth == 0 {
		c.key = -1
	}
}

func (c *tokenCounter) isFlowIndicator() bool {
	return c.flowDepth > 0 && strings.IndexByte(",[]{}", c.text[c.at]) >= 0
}

func (c *tokenCounter) isBlank(at int) bool {
	return at >= len(c.text) || c.text[at] == ' ' || c.text[at] == '\t' || c.breakLength(at) > 0
}

// breakLength is the length of the line break at an offset, or 0. YAML 1.1 counts Unicode's two separators.
func (c *tokenCounter) breakLength(at int) int {
	switch rest := c.text[at:]; {
	case rest[0] == '\n' || rest[0] == '\r':
		return 1
	case rest[0] == 0xe2 && (bytes.HasPrefix(rest, []byte("\u2028")) || bytes.HasPrefix(rest, []byte("\u2029"))):
		return len("\u2028")
	}
	return 0
}
