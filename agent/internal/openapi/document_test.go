package openapi

import (
	"encoding/json"
	"regexp"
	"testing"
)

func TestEachDocumentHasWhatItRefersTo(t *testing.T) {
	reference := regexp.MustCompile(`"\$ref":"` + referencePrefix + `([^"]*)"`)
	seen := map[string]bool{}
	for _, r := range Resources() {
		gv := r.Kind.GroupVersion()
		if seen[gv.String()] {
			continue
		}
		seen[gv.String()] = true
		doc := NewDocument(gv, "/apis/"+gv.String(), "test")
		text, err := json.Marshal(doc)
		if err != nil {
			t.Fatal(err)
		}
		references := reference.FindAllSubmatch(text, -1)
		if len(references) == 0 {
			t.Errorf("%s refers to no schema", gv)
		}
		for _, match := range references {
			if doc.Components.Schemas[string(match[1])] == nil {
				t.Errorf("%s refers to %s, which it does not have", gv, match[1])
			}
		}
	}
}
