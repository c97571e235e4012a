package sandbox

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestEditingHostsMovesNoLineThatStays(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const own = "127.0.0.1\tlocalhost\n192.0.2.1 added-by-the-container"
		text := []byte(own)
		for range 8 {
			wanted := rapid.SliceOfDistinct(rapid.StringMatching(`10\.0\.0\.[12]\t[ab]{1,3}`), rapid.ID).Draw(t, "lines")
			next := editHosts(text, wanted)
			var found []string
			for line := range strings.Lines(string(next[len(own):])) {
				entry, ours := strings.CutSuffix(line, serviceMark)
				if ours {
					found = append(found, entry)
				} else if line != "\n" {
					t.Fatalf("stray line %q", line)
				}
				if was := bytes.Index(text, []byte(line)); ours && was >= 0 && was != bytes.Index(next, []byte(line)) {
					t.Fatalf("%q has moved from %q to %q", line, text, next)
				}
			}
			if !bytes.HasPrefix(next, []byte(own)) || !slices.Equal(slices.Sorted(slices.Values(found)), slices.Sorted(slices.Values(wanted))) {
				t.Fatalf("%q for %q", next, wanted)
			}
			text = next
		}
	})
}

func TestTheHostsFileDoesNotGrowWithChurn(t *testing.T) {
	text := []byte("127.0.0.1\tlocalhost\n")
	for i := range 1000 {
		text = editHosts(text, []string{"10.0.0.1\tstays", "10.0.0.2\t" + strings.Repeat("x", 1+i%9)})
	}
	if len(text) > 120 {
		t.Errorf("it has %d bytes: %q", len(text), text)
	}
}
