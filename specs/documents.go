package specs

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	yamltree "go.yaml.in/yaml/v4"
	"sigs.k8s.io/yaml"
)

// A section is the text between two document separators.
type section struct {
	text []byte
	line int // where it starts in its file
}

// A separator takes along the directive before it. The end marker "..." separates too.
var separator = regexp.MustCompile(`(?m)^\x{FEFF}?(?:(?:%YAML.*\n)?---|\.\.\.)(?:[ \t\r]|$)`)

// sections splits a file first, as kubectl does, so that a mistake in one
// document hides none of those in the next.
func sections(text []byte) iter.Seq[section] {
	return func(yield func(section) bool) {
		start, line := 0, 1
		for _, match := range separator.FindAllIndex(text, -1) {
			if !yield(section{text[start:match[0]], line}) {
				return
			}
			line += bytes.Count(text[start:match[1]], []byte("\n"))
			start = match[1]
		}
		yield(section{text[start:], line})
	}
}

// values returns a section's documents as JSON: none if it has only comments,
// and several if it is a run of JSON objects. budget bounds their size with aliases expanded.
func (s section) values(budget int) ([]json.RawMessage, *Problem) {
	for i, line := range bytes.Split(s.text, []byte("\n")) {
		if !utf8.Valid(line) || bytes.ContainsRune(line, 0) {
			return nil, s.problem(i+1, "this is not UTF-8 text; save the file as UTF-8")
		}
	}
	if values, ok := jsonValues(s.text); ok {
		if slices.ContainsFunc(values, isOversized) {
			return nil, s.problem(1, tooLarge)
		}
		// JSON is YAML but for a few escapes, and those rare files go without this check.
		var tree yamltree.Node
		_ = yamltree.Unmarshal(s.text, &tree)
		return values, s.repetition(&tree)
	}

	if isOversized(s.text) {
		return nil, s.problem(1, tooLarge)
	}
	// The tree tells what the conversion would not: how far aliases expand, and which keys repeat.
	var tree, extra yamltree.Node
	decoder := yamltree.NewDecoder(bytes.NewReader(s.text))
	if err := decoder.Decode(&tree); errors.Is(err, io.EOF) {
		return nil, nil
	} else if err != nil {
		return nil, s.syntaxError(err)
	}
	if err := decoder.Decode(&extra); err == nil {
		return nil, s.problem(extra.Line, "a second document begins here; put --- on a line of its own, ended by LF or CRLF")
	} else if !errors.Is(err, io.EOF) {
		return nil, s.syntaxError(err)
	}
	if !isList(&tree) {
		budget = min(budget, MaxObjectBytes)
	}
	if expandedSize(&tree, budget, map[*yamltree.Node]int{}) > budget {
		return nil, s.problem(tree.Line, tooLarge)
	}
	if problem := s.repetition(&tree); problem != nil {
		return nil, problem
	}
	value, err := yaml.YAMLToJSON(s.text)
	if err != nil {
		return nil, s.syntaxError(err)
	}
	return []json.RawMessage{value}, nil
}

// isOversized spots a file of data before it is parsed, which takes a hundred times its size. Only a List may be that long.
func isOversized(text json.RawMessage) bool {
	return len(text) > MaxObjectBytes && !bytes.Contains(text, []byte("items"))
}

func (s section) problem(line int, message string) *Problem {
	return &Problem{Line: s.line + max(line, 1) - 1, Message: message}
}

var (
	secretKind   = regexp.MustCompile(`kind["']?\s*:\s*["']?Secret`)
	quotedAnchor = regexp.MustCompile(`anchor '.*'`)
)

// syntaxError passes on a parser's complaint. In a Secret it leaves out what that quotes, such as a password that begins with *.
func (s section) syntaxError(err error) *Problem {
	syntax, ok := errors.AsType[*yamltree.LoadError](err)
	isSecret := secretKind.Match(s.text)
	if !ok && isSecret {
		return s.problem(1, "a key or a value of this Secret is not plain text; put it in quotes")
	} else if !ok {
		return s.problem(1, strings.TrimPrefix(err.Error(), "yaml: "))
	}
	message, line, from := syntax.Message, max(syntax.Mark.Line, 1), syntax.ContextMark.Line
	if isSecret && quotedAnchor.MatchString(message) {
		message = "a value that begins with * must be in quotes"
	}
	if from > 0 && from < line {
		message += fmt.Sprintf(", %s that begins on line %d", syntax.ContextMsg, s.line+from-1)
	}
	// The parser's words seldom name these causes. It may notice them a line late.
	lines := bytes.Split(s.text, []byte("\n"))
	near := string(bytes.Join(lines[min(max(line-2, 0), len(lines)):min(line, len(lines))], []byte("\n")))
	switch {
	case strings.Contains("\n"+near, "\n\t"):
		message += " (YAML is indented with spaces, not tabs)"
	case strings.Contains(near, "\u00a0"):
		message += " (there is a non-breaking space here)"
	case strings.Contains(near, "```"):
		message += " (remove the Markdown fence)"
	case bytes.Contains(s.text, []byte("{{")):
		message += ` (if this is a Helm template, apply the output of "helm template")`
	}
	return s.problem(line, message)
}

func jsonValues(text []byte) (values []json.RawMessage, ok bool) {
	for decoder := json.NewDecoder(bytes.NewReader(text)); ; {
		var value json.RawMessage
		if err := decoder.Decode(&value); err != nil {
			return values, errors.Is(err, io.EOF)
		}
		values = append(values, value)
	}
}

func (s section) repetition(tree *yamltree.Node) *Problem {
	first, again := repeatedKey(tree)
	if again == nil {
		return nil
	}
	return s.problem(again.Line, fmt.Sprintf("%q was already given on line %d; remove one, or put --- between two objects",
		again.Value, s.line+first.Line-1))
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

// expandedSize estimates a node's size as JSON, giving up once it is over the limit.
func expandedSize(node *yamltree.Node, limit int, anchors map[*yamltree.Node]int) int {
	if node.Kind == yamltree.AliasNode {
		size, complete := anchors[node.Alias]
		if !complete { // it refers to itself
			return limit + 1
		}
		return size
	}
	size := len(node.Value) + 2
	for _, child := range node.Content {
		if size += expandedSize(child, limit, anchors); size > limit {
			break
		}
	}
	if node.Anchor != "" {
		anchors[node] = size
	}
	return size
}

// repeatedKey finds a key that a map gives twice, so that one value would be
// lost. The same plain value twice, which templates often produce, loses nothing.
func repeatedKey(node *yamltree.Node) (first, again *yamltree.Node) {
	if node.Kind == yamltree.MappingNode {
		seen := map[string]int{}
		for i := 0; i < len(node.Content); i += 2 {
			key, value := node.Content[i], node.Content[i+1]
			if at, ok := seen[key.Value]; ok && key.Value != "<<" {
				if earlier := node.Content[at+1]; value.Kind != yamltree.ScalarNode || earlier.Kind != value.Kind || earlier.Value != value.Value {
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
