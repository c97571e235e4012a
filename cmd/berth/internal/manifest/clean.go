package manifest

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth/specs"
)

// members is a JSON object whose values are left unread.
type members map[string]json.RawMessage

// WithoutServerMetadata returns a copy of an object without the metadata that any server keeps for itself.
func WithoutServerMetadata(obj specs.Object) specs.Object {
	obj = specs.Copy(obj)
	obj.SetUID("")
	obj.SetResourceVersion("")
	obj.SetGeneration(0)
	obj.SetManagedFields(nil)
	obj.SetCreationTimestamp(metav1.Time{})
	delete(obj.GetAnnotations(), specs.LastAppliedAnnotation)
	delete(obj.GetAnnotations(), specs.RevisionAnnotation)
	return obj
}

// WithoutStatus returns an object as JSON, without its status.
func WithoutStatus(obj specs.Object) (json.RawMessage, error) {
	doc, err := json.Marshal(obj)
	return without(doc, []string{"status"}), err
}

// alwaysShown are the fields that a reader would miss, even when they have their default.
var alwaysShown = []string{"replicas", "selector", "clusterIP", "targetPort", "emptyDir"}

// WithoutDefaults drops from an object's manifest each field of the spec that defaulting would bring back as it is.
func WithoutDefaults(doc json.RawMessage, kind *specs.Kind) json.RawMessage {
	read := func(doc json.RawMessage) specs.Object {
		obj := kind.New()
		_ = json.Unmarshal(doc, obj) // it was written from this type
		specs.Default(obj)
		return obj
	}
	if _, fields := partsOf(doc); fields["spec"] == nil {
		return doc
	}
	whole, paths := read(doc), map[string]bool{}
	listPaths(doc, "", paths)
	for _, joined := range slices.Sorted(maps.Keys(paths)) {
		path := strings.Split(joined, " ")[1:]
		if path[0] != "spec" || slices.Contains(alwaysShown, path[len(path)-1]) {
			continue
		}
		if shorter := without(doc, path); len(shorter) < len(doc) && specs.Equal(read(shorter), whole) {
			doc = shorter
		}
	}
	return doc
}

// listPaths adds the path of each field, with a space before each name. All entries of a list share one, so a long
// list costs no more tries.
func listPaths(value json.RawMessage, at string, paths map[string]bool) {
	entries, fields := partsOf(value)
	for _, entry := range entries {
		listPaths(entry, at, paths)
	}
	for name, field := range fields {
		paths[at+" "+name] = true
		listPaths(field, at+" "+name, paths)
	}
}

// without removes the field at a path, from every entry of the lists on the way.
func without(value json.RawMessage, path []string) json.RawMessage {
	switch entries, fields := partsOf(value); {
	case entries != nil:
		for i := range entries {
			entries[i] = without(entries[i], path)
		}
		value, _ = json.Marshal(entries) // every part is valid JSON
	case fields[path[0]] != nil:
		if len(path) == 1 {
			delete(fields, path[0])
		} else {
			fields[path[0]] = without(fields[path[0]], path[1:])
		}
		value, _ = json.Marshal(fields)
	}
	return value
}

// partsOf opens a list or an object. Any other value has neither.
func partsOf(value json.RawMessage) (entries []json.RawMessage, fields members) {
	if json.Unmarshal(value, &fields) != nil {
		_ = json.Unmarshal(value, &entries)
	}
	return entries, fields
}
