// Package render writes objects as YAML and JSON, laid out as kubectl does, so that any text is read back as it was.
package render

import (
	"bytes"
	"encoding/json"
	"fmt"
	"unicode/utf8"

	"go.yaml.in/yaml/v4"
	kjson "sigs.k8s.io/json"

	"berth/specs"
)

// Tree is an object as the JSON libraries see it.
type Tree = map[string]any

// YAML returns an object, or a list of them, as YAML.
func YAML[T Tree | []Tree](value T) ([]byte, error) {
	return yaml.Dump(value, yaml.WithV2Defaults(), yaml.WithCompactSeqIndent(true))
}

// JSONToYAML converts an object. Its namesake in sigs.k8s.io/yaml reads the JSON as YAML, which has fewer characters.
func JSONToYAML(object []byte) ([]byte, error) {
	var tree Tree
	if err := kjson.UnmarshalCaseSensitivePreserveInts(object, &tree); err != nil {
		return nil, err
	}
	return YAML(tree)
}

// JSON returns an object as indented JSON, with a prefix before each line but the first.
// It is valid YAML too, and has no control character for a terminal to obey.
func JSON(object Tree, prefix string) ([]byte, error) {
	text, err := json.MarshalIndent(object, prefix, "    ")
	var escaped []byte
	for {
		at := bytes.IndexFunc(text, specs.NeedsEscape)
		if at < 0 {
			return append(escaped, text...), err
		}
		r, length := utf8.DecodeRune(text[at:])
		escaped = fmt.Appendf(escaped, `%s\u%04x`, text[:at], r)
		text = text[at+length:]
	}
}
