package specs

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	kjson "sigs.k8s.io/json"
)

// Manifest is one object that a user wrote.
type Manifest struct {
	// Place is the manifest's location, as a Problem without a message.
	Place Problem
	// JSON is what the user wrote, with a namespace and without server-set fields. Apply needs it, because an omitted
	// field differs from one that is set to its default.
	JSON json.RawMessage
	// Object is JSON decoded and defaulted.
	Object Object
}

// header is the part of a document that says what it is.
type header struct {
	metav1.TypeMeta `json:",inline"`
	Metadata        struct {
		Name      string `json:"name"`
		Namespace string `json:"namespace"`
	} `json:"metadata"`
	Items json.RawMessage `json:"items"`
}

// document reads one JSON document. The items of a typed list inherit their kind from it.
func (r *Reader) document(place Problem, data json.RawMessage, list header) {
	if string(data) == "null" || !r.withinLimits(place.Source) {
		return
	}
	if !bytes.HasPrefix(data, []byte("{")) {
		const message = "this is not a manifest: expected a map with apiVersion and kind"
		r.Problems = append(r.Problems, place.WithMessage("", message))
		return
	}
	var head header
	_ = kjson.UnmarshalCaseSensitivePreserveInts(data, &head) // a wrong type reads as absent here; Decode names it
	head.Kind = cmp.Or(head.Kind, strings.TrimSuffix(list.Kind, "List"))
	head.APIVersion = cmp.Or(head.APIVersion, list.APIVersion)

	if head.Kind == "List" || strings.HasSuffix(head.Kind, "List") && head.Items != nil {
		r.list(place, head, list.Kind != "")
		return
	}
	r.objects++
	place.Object = shorten(head.Kind)
	if head.Metadata.Name != "" {
		place.Object = strings.TrimSpace(fmt.Sprintf("%s %q", place.Object, shorten(head.Metadata.Name)))
		place.Line = 0
	}
	kind, rule, err := classify(head.TypeMeta)
	if r.skipsHook(place, kind, head, data) {
		return
	}
	if rule == needsOperator && !r.NamesOnly && isRoutePolicy(head.Kind, data) {
		rule = routePolicy
	}
	before := len(r.Problems)
	switch {
	case err != nil:
		r.Problems = append(r.Problems, place.withError(err))
	case len(data) > MaxObjectBytes:
		r.Problems = append(r.Problems, place.WithMessage("", errTooManyBytes.Error()))
	case kind != nil:
		r.object(place, kind, head, data)
		r.skipIfInvalid(kind, head, before)
	case rule.level == skippable && !r.SkipUnsupported:
		const remedy = "; pass --skip-unsupported to apply the rest without it"
		r.Problems = append(r.Problems, place.WithMessage("kind", rule.reason+remedy))
	case rule.level == ignored:
		r.Notes = append(r.Notes, place.WithMessage("", "skipped: "+rule.reason))
	case rule == needsOperator:
		namespace := cmp.Or(head.Metadata.Namespace, r.Namespace, metav1.NamespaceDefault)
		r.Warnings = append(r.Warnings, place.WithMessage("", "skipped: "+withoutOperator(head, data, namespace)))
	default:
		r.Warnings = append(r.Warnings, place.WithMessage("", "skipped: "+rule.reason))
	}
	r.noteRouteProblems(r.Problems[before:], head.Kind, rule)
}

func (r *Reader) list(place Problem, head header, nested bool) {
	if !nested && (head.Items == nil || string(head.Items) == "null") {
		return
	}
	items := json.NewDecoder(bytes.NewReader(head.Items)) // one at a time, so as not to hold another copy of them all
	if opening, _ := items.Token(); nested || opening != json.Delim('[') {
		const message = "must be a list of objects that are not lists themselves"
		r.Problems = append(r.Problems, place.WithMessage("items", message))
		return
	}
	for !r.stopped && items.More() {
		var item json.RawMessage
		_ = items.Decode(&item) // the list is valid JSON
		r.document(place, item, head)
	}
}

func (r *Reader) object(place Problem, kind *Kind, head header, data json.RawMessage) {
	before := len(r.Problems)
	namespace, err := r.namespaceFor(head.Metadata.Namespace)
	if kind.NodeWide {
		namespace = ""
	} else if err != nil {
		r.Problems = append(r.Problems, place.WithMessage("metadata.namespace", err.Error()))
		namespace = head.Metadata.Namespace
	}
	written := len(data)
	data = userFields(data, kind, head.APIVersion, namespace)
	// The stored form has some characters escaped. The margin is for the fields that userFields has filled in.
	const margin = 256
	r.size += max(len(data)-written-margin, 0)
	if len(data) > MaxObjectBytes+margin {
		r.Problems = append(r.Problems, place.WithMessage("", errTooManyBytes.Error()))
		return
	}
	obj, errs := kind.Decode(data)
	if unbound := withoutBinding(data, obj); !bytes.Equal(unbound, data) {
		data = unbound
		obj, errs = kind.Decode(data)
	}
	Default(obj)
	data = kind.rules.rewriteManifest(obj, data)
	if r.NamesOnly {
		errs = nil
	}
	if obj.GetName() == "" { // generateName is not enough: apply could never find the object again
		unnamed := field.ErrorList{field.Required(metadataPath.Child("name"), "")}
		errs = append(errs, withoutFollowOnErrors(unnamed, errs)...)
	}
	if !r.NamesOnly {
		invalid, warnings := Validate(obj)
		errs = append(errs, withoutFollowOnErrors(invalid, errs)...)
		for _, warning := range warnings {
			r.Warnings = append(r.Warnings, place.WithMessage("", warning))
		}
	}
	for _, err := range errs {
		r.Problems = append(r.Problems, place.withError(err))
	}
	manifest := Manifest{Place: place, JSON: data, Object: obj}
	if len(r.Problems) == before {
		r.keep(manifest)
	} else if closed, ok := closedForm(manifest, errs); ok {
		r.Closed = append(r.Closed, closed)
	}
}

// skipIfInvalid turns the problems from the index first on into warnings, if SkipInvalid asks for that.
func (r *Reader) skipIfInvalid(kind *Kind, head header, first int) {
	key := kind.Key(cmp.Or(head.Metadata.Namespace, r.Namespace, metav1.NamespaceDefault), head.Metadata.Name)
	if !kind.storedOnly || r.stopped || r.SkipInvalid == nil || !r.SkipInvalid(key) {
		return
	}
	for _, problem := range r.Problems[first:] {
		problem.Message += "; it is skipped"
		r.Warnings = append(r.Warnings, problem)
	}
	r.Problems = r.Problems[:first]
}

// withoutFollowOnErrors drops validation errors about values that are missing only because they failed to decode.
func withoutFollowOnErrors(invalid, undecoded field.ErrorList) field.ErrorList {
	unread := make(map[string]bool, len(undecoded))
	for _, err := range undecoded {
		unread[err.Field] = true
	}
	return slices.DeleteFunc(invalid, func(err *field.Error) bool {
		for path := err.Field; path != ""; path = path[:max(strings.LastIndexAny(path, ".["), 0)] {
			if unread[path] {
				return true
			}
		}
		return false
	})
}

// serverMetadata is in the output of "kubectl get", and belongs to the cluster that it came from.
var serverMetadata = []string{
	"creationTimestamp", "deletionGracePeriodSeconds", "deletionTimestamp",
	"generation", "managedFields", "resourceVersion", "selfLink", "uid",
}

// userFields removes the server-set fields from a document, and fills in its type and namespace.
func userFields(data json.RawMessage, kind *Kind, apiVersion, namespace string) json.RawMessage {
	return edit(data, func(doc members) {
		delete(doc, "status")
		doc["apiVersion"] = quote(apiVersion)
		doc["kind"] = quote(kind.Kind)
		doc["metadata"] = edit(doc["metadata"], func(metadata members) {
			for _, name := range serverMetadata {
				delete(metadata, name)
			}
			if namespace == "" { // charts set one on cluster-scoped objects too
				delete(metadata, "namespace")
			} else if given := string(metadata["namespace"]); given == "" || given == `""` || given == "null" {
				metadata["namespace"] = quote(namespace)
			}
			metadata["annotations"] = edit(metadata["annotations"], func(annotations members) {
				delete(annotations, LastAppliedAnnotation)
				for _, name := range kind.serverAnnotations {
					delete(annotations, name)
				}
			})
		})
	})
}

// edit changes the members of a JSON object, which may be absent. Any other value is returned
// unchanged, for Decode to report.
func edit(object json.RawMessage, change func(members)) json.RawMessage {
	parts := members{}
	if len(object) > 0 && string(object) != "null" && json.Unmarshal(object, &parts) != nil {
		return object
	}
	change(parts)
	edited, _ := json.Marshal(parts) // every member is valid JSON
	return edited
}

// editAt is edit for the object at the end of a path of names.
func editAt(object json.RawMessage, path []string, change func(members)) json.RawMessage {
	if len(path) == 0 {
		return edit(object, change)
	}
	return edit(object, func(parent members) { parent[path[0]] = editAt(parent[path[0]], path[1:], change) })
}

func quote(text string) json.RawMessage {
	quoted, _ := json.Marshal(text) // a string cannot fail
	return quoted
}
