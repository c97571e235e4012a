package render_test

import (
	"bytes"
	"encoding/json"
	"maps"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"pgregory.net/rapid"

	"berth/cmd/berth/internal/render"
	"berth/specs"
)

func TestAnyTextIsReadBackAsItWas(t *testing.T) {
	piece := rapid.OneOf(rapid.StringN(1, 1, -1), rapid.SampledFrom([]string{
		"\x00", "\x7f", "\u0080", "\u0085", "\u009f", "\u00a0", "\u2028", "\u2029", "\ufeff", "\ufffd", "\ufffe", "\uffff",
		"\n", "\r", "\t", " ", "<<", "---", "...", "```", "#", ": ", "- ", "'", `"`, `\`, "~", "y", "0o7", "1e3", "1_0",
		"2001-01-01", strings.Repeat("word ", 210),
	}))
	text := rapid.Map(rapid.SliceOfN(piece, 0, 5), func(pieces []string) string { return strings.Join(pieces, "") })
	rapid.Check(t, func(t *rapid.T) {
		pod := specs.Pods.New().(*corev1.Pod)
		pod.Name, pod.Spec.Containers = "a", []corev1.Container{{Name: "a", Image: "a"}}
		pod.Spec.NodeSelector = rapid.MapOfN(text, text, 1, 8).Draw(t, "a map whose keys may be anything")
		compact, _ := json.Marshal(pod)
		var tree render.Tree
		_ = json.Unmarshal(compact, &tree)
		asYAML, _ := render.JSONToYAML(compact)
		asJSON, _ := render.JSON(tree, "")
		for _, file := range [][]byte{compact, asYAML, asJSON} {
			var r specs.Reader
			r.Read("file", bytes.NewReader(file))
			if len(r.Manifests) != 1 {
				t.Fatalf("%+q: %v", file, r.Err())
			}
			if got := r.Manifests[0].Object.(*corev1.Pod).Spec.NodeSelector; !maps.Equal(got, pod.Spec.NodeSelector) {
				t.Fatalf("%+q was read as %+q", file, got)
			}
		}
	})
}
