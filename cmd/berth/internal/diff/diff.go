// Package diff shows what an apply would change in an object, and what that would do to its pods.
package diff

import (
	"bytes"
	"encoding/json"
	"strings"

	textdiff "github.com/rogpeppe/go-internal/diff"
	corev1 "k8s.io/api/core/v1"

	"berth/cmd/berth/internal/manifest"
	"berth/cmd/berth/internal/render"
	"berth/cmd/berth/internal/terminal"
	"berth/specs"
)

// lineColors is by the first character of a line of a unified diff.
var lineColors = map[byte]terminal.Color{
	'd': terminal.Bold, '@': terminal.Faint, '-': terminal.Red, '+': terminal.Green,
}

// Lines returns the unified diff of an object, and a last line with the effect on its pods. before is nil for a new
// object. There are no lines if nothing changes. A Secret's values are masked.
func Lines(before, after specs.Object) (lines []terminal.Span, err error) {
	live, err := diffText(before, after, "before")
	if err != nil {
		return nil, err
	}
	merged, err := diffText(after, before, "after")
	if err != nil {
		return nil, err
	}
	name := strings.ReplaceAll(specs.KeyOf(after).String(), "//", "/")
	for line := range strings.Lines(string(textdiff.Diff("live/"+name, live, "merged/"+name, merged))) {
		lines = append(lines, lineColors[line[0]].Span(strings.TrimSuffix(line, "\n")))
	}
	if effect := effectOnPods(before, after); effect != "" && len(lines) > 0 {
		lines = append(lines, terminal.Yellow.Span("# "+specs.Ref(after)+": "+effect))
	}
	return lines, nil
}

// diffText is one side of a diff, which may be nil. The last applied manifest is left out, since it
// repeats a Secret's values.
func diffText(obj, other specs.Object, side string) ([]byte, error) {
	if obj == nil {
		return nil, nil
	}
	obj = manifest.WithoutServerMetadata(obj)
	secret, ok := obj.(*corev1.Secret)
	if !ok {
		text, err := manifest.WithoutStatus(obj)
		if err != nil {
			return nil, err
		}
		return render.JSONToYAML(text)
	}
	masked := struct {
		*corev1.Secret
		Data map[string]string `json:"data,omitempty"`
	}{secret, map[string]string{}}
	for key, value := range secret.Data {
		masked.Data[key] = "***"
		if other == nil {
			continue
		}
		if counterpart, both := specs.DataOf(other)[key]; both && !bytes.Equal(value, counterpart) {
			masked.Data[key] += " (" + side + ")"
		}
	}
	text, err := json.Marshal(masked)
	if err != nil {
		return nil, err
	}
	return render.JSONToYAML(text)
}
