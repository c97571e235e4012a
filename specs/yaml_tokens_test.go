package specs

import (
	"strings"
	"testing"

	yamltree "go.yaml.in/yaml/v4"
	"pgregory.net/rapid"
)

func countNodes(node *yamltree.Node) int {
	count := 1
	for _, child := range node.Content {
		count += countNodes(child)
	}
	return count
}

// Whatever comes before a long list, the counter sees the list exactly if the parser does.
func TestTokensAreCountedWhereTheParserFindsThem(t *testing.T) {
	pieces := rapid.SampledFrom([]string{
		"a", "a: ", "b: ", "- ", "? ", ": ", "\n", "\n ", "\n  ", "\r\n", " ", "|\n", ">-\n", "|1\n", `"`, "'", "''", `\`,
		" #", "#", "[", "]", "{", "}", ",", ":", "&x ", "!!str ", "\u2028",
	})
	list := "[" + strings.Repeat("1,", 100) + "]"
	rapid.Check(t, func(t *rapid.T) {
		before := strings.Join(rapid.SliceOfN(pieces, 0, 8).Draw(t, "before"), "")
		for _, after := range []string{"", `"`, "'", "]", "}"} {
			text := []byte(before + list + after)
			var tree yamltree.Node
			if yamltree.Unmarshal(text, &tree) != nil {
				continue
			}
			if got, want := hasMoreTokens(text, 100), countNodes(&tree) > 100; got != want {
				t.Fatalf("%q: seen by the counter: %v, by the parser: %v", before+"[...]"+after, got, want)
			}
		}
	})
}
