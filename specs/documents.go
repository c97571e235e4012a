package specs

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"

	yamltree "go.yaml.in/yaml/v4"
	"sigs.k8s.io/yaml"
)

// A section is the text between two document separators.
type section struct {
	text []byte
	line int // where it starts in its file
}

// newSection drops the byte order mark of a file that was joined to another with a separator.
func newSection(text []byte, line int) section {
	if rest, marked := bytes.CutPrefix(text, []byte("\n\uFEFF")); marked {
		return section{rest, line + 1}
	}
	return section{text, line}
}

// separator matches "---" with any directive before it, and the end marker "...".
var separator = lazyRegexp(`^\x{FEFF}?(?:(?:%YAML.*\n)?---|\.\.\.)(?:[ \t\r]|(?m:$))`)

// sections splits a file before parsing, as kubectl does, so that an error in one document does
// not hide errors in the next.
func sections(text []byte) iter.Seq[section] {
	return func(yield func(section) bool) {
		start := 0
		line := 1
		next := 0
		for row := range bytes.Lines(text) {
			at := next
			next += len(row)
			if at < start || !maySeparate(row) {
				continue
			}
			length := len(separator().Find(text[at:]))
			if length == 0 {
				continue
			}
			if !yield(newSection(text[start:at], line)) {
				return
			}
			line += bytes.Count(text[start:at+length], []byte("\n"))
			start = at + length
		}
		yield(newSection(text[start:], line))
	}
}

// maySeparate is a quick test before the regular expression, which would take seconds on every line of a large file.
func maySeparate(row []byte) bool {
	row = bytes.TrimPrefix(row, []byte("\uFEFF"))
	return bytes.HasPrefix(row, []byte("---")) || bytes.HasPrefix(row, []byte("...")) ||
		bytes.HasPrefix(row, []byte("%"))
}

// documents returns a section's documents as JSON: none if it has only comments,
// and several if it is a run of JSON objects.
func (s section) documents() ([]json.RawMessage, *Problem) {
	if len(bytes.Trim(s.text, " \r\n")) == 0 {
		return nil, nil
	}
	if problem := s.checkEncoding(); problem != nil {
		return nil, problem
	}
	if documents, ok := splitJSON(s.text); ok {
		return documents, s.checkJSON(documents)
	}
	if isEmpty, problem := s.checkYAML(); isEmpty || problem != nil {
		return nil, problem
	}
	document, err := yaml.YAMLToJSON(s.text)
	if err != nil {
		return nil, s.syntaxError(err)
	}
	return []json.RawMessage{document}, nil
}

func (s section) checkJSON(documents []json.RawMessage) *Problem {
	if measureJSON(s.text).values > maxApplyValues {
		return s.tooLarge(errTooManyValues)
	}
	for _, document := range documents {
		if isOversized(document) {
			return s.tooLarge(errTooManyBytes)
		}
		if err := measureJSON(document).check(); err != nil {
			return s.tooLarge(err)
		}
	}
	decoder := json.NewDecoder(bytes.NewReader(s.text))
	decoder.UseNumber()
	for range documents {
		if repeated := findRepeatedMember(decoder, s.text); repeated != nil {
			return s.repetition(repeated.key, s.lineAt(int(repeated.first)), s.lineAt(int(repeated.again)))
		}
	}
	return nil
}

// checkYAML finds what the conversion to JSON would not: how far aliases expand, and which keys repeat.
func (s section) checkYAML() (isEmpty bool, _ *Problem) {
	if isOversized(s.text) {
		return false, s.tooLarge(errTooManyBytes)
	}
	if problem := s.checkCharacters(); problem != nil {
		return false, problem
	}
	if hasMoreTokens(s.text, 2*maxDocumentValues) {
		return false, s.tooLarge(errTooManyValues)
	}
	var tree, extra yamltree.Node
	decoder := yamltree.NewDecoder(bytes.NewReader(s.text))
	if err := decoder.Decode(&tree); errors.Is(err, io.EOF) {
		return true, nil
	} else if err != nil {
		return false, s.syntaxError(err)
	}
	if err := decoder.Decode(&extra); err == nil {
		return false, s.problem(extra.Line,
			"a second document begins here; put --- on a line of its own, ended by LF or CRLF")
	} else if !errors.Is(err, io.EOF) {
		return false, s.syntaxError(err)
	}
	expanded := expandedSize(tree.Content[0], map[*yamltree.Node]documentSize{})
	if err := expanded.check(); err != nil {
		return false, s.tooLarge(err)
	}
	if expanded.bytes > MaxObjectBytes && !isList(&tree) {
		return false, s.tooLarge(errTooManyBytes)
	}
	if first, again := repeatedKey(&tree); again != nil {
		return false, s.repetition(again.Value, first.Line, again.Line)
	}
	return false, nil
}

// isOversized detects a document that is too large before it is parsed. Only a List may exceed MaxObjectBytes.
func isOversized(text json.RawMessage) bool {
	return len(text) > MaxObjectBytes && !bytes.Contains(text, []byte("items"))
}

func (s section) problem(line int, message string) *Problem {
	return &Problem{Line: s.line + max(line, 1) - 1, Message: message}
}

func (s section) tooLarge(limit error) *Problem { return s.problem(1, limit.Error()) }

// lineAt returns the number, within the section, of the line that has an offset.
func (s section) lineAt(offset int) int { return 1 + bytes.Count(s.text[:offset], []byte("\n")) }

func (s section) repetition(key string, first, again int) *Problem {
	return s.problem(again, fmt.Sprintf("%q was already given on line %d; remove one, or put --- between two objects",
		key, s.line+first-1))
}

func isList(document *yamltree.Node) bool {
	for _, root := range document.Content {
		for i := 0; i < len(root.Content); i += 2 {
			if root.Content[i].Value == "items" {
				return true
			}
		}
	}
	return false
}

// expandedSize estimates a node's size as JSON, with aliases expanded. It stops once the size is past a limit.
func expandedSize(node *yamltree.Node, anchors map[*yamltree.Node]documentSize) documentSize {
	if node.Kind == yamltree.AliasNode {
		e, complete := anchors[node.Alias]
		if !complete { // it refers to itself
			return documentSize{bytes: MaxApplyBytes + 1}
		}
		return e
	}
	e := documentSize{bytes: quotedLength(node.Value) + 2, values: 1}
	switch {
	case node.Kind != yamltree.ScalarNode:
		e.depth = 1
	case node.Tag == "!!binary": // each of its bytes may need an escape
		e.bytes *= 5
	}
	for _, child := range node.Content {
		inner := expandedSize(child, anchors)
		e = documentSize{e.bytes + inner.bytes, e.values + inner.values, max(e.depth, inner.depth+1)}
		if e.check() != nil {
			break
		}
	}
	if node.Anchor != "" {
		anchors[node] = e
	}
	return e
}

// repeatedKey finds a duplicate key in a map, which would lose one value. It allows a duplicate with the same scalar
// value, which templates often produce.
func repeatedKey(node *yamltree.Node) (first, again *yamltree.Node) {
	if node.Kind == yamltree.MappingNode {
		seen := map[string]int{}
		for i := 0; i < len(node.Content); i += 2 {
			key, value := node.Content[i], node.Content[i+1]
			if at, ok := seen[key.Value]; ok && key.Value != "<<" {
				earlier := node.Content[at+1]
				if value.Kind != yamltree.ScalarNode || earlier.Kind != value.Kind || earlier.Value != value.Value {
					return node.Content[at], key
				}
			}
			seen[key.Value] = i
		}
	}
	for _, child := range node.Content {
		if first, again := repeatedKey(child); again != nil {
			return first, again
		}
	}
	return nil, nil
}
