package specs

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation/field"
)

// treatment is what berth does with a kind or a field.
type treatment int

const (
	refused   treatment = iota // the workload cannot run properly without it
	supported                  // it means what it means in Kubernetes; each field inside it has a treatment of its own
	noted                      // it has no meaning on one host
	warned                     // the workload runs without it, but something is lost
	skippable                  // refused, unless the user asks to skip it
)

type fieldRule struct {
	treatment treatment
	// reason says why it is refused, or what is lost.
	reason string
	// passes lists the values that are accepted without a word, beside empty ones.
	passes []string
}

// treat applies fieldRules to an object's spec, or to its pod's.
func treat(obj Object) (field.ErrorList, []string) {
	var t treater
	if spec, path, ok := PodSpecOf(obj); ok {
		spec = spec.DeepCopy()
		spec.DeprecatedServiceAccount = "" // a copy of serviceAccountName
		var tokens []string
		for i, volume := range spec.Volumes {
			if IsTokenVolume(volume) {
				spec.Volumes[i].Projected, tokens = nil, append(tokens, "the API token volume "+volume.Name)
			}
		}
		t.open(path, reflect.ValueOf(spec))
		t.ignored = append(t.ignored, tokens...)
	} else if spec := part(obj, "Spec"); spec.IsValid() && !KindOf(obj).HasPodTemplate() {
		t.open(specPath, spec)
	}
	if len(t.ignored) > 0 {
		t.warnings = slices.Insert(t.warnings, 0, "ignored, as meaningless on one host: "+strings.Join(t.ignored, ", "))
	}
	if len(obj.GetFinalizers()) > 0 && obj.GetDeletionTimestamp() == nil {
		t.warnings = append(t.warnings, "metadata.finalizers is ignored: deletion waits for no other controller")
	}
	return t.errs, t.warnings
}

type treater struct {
	checks
	ignored, warnings []string
}

func (t *treater) open(path *field.Path, v reflect.Value) {
	v = reflect.Indirect(v)
	switch {
	case isScalar(v.Type()) || v.Kind() == reflect.Map:
	case v.Kind() == reflect.Slice:
		for i := range v.Len() {
			t.open(path.Index(i), v.Index(i))
		}
	default:
		for name, value := range jsonFields(v) {
			t.field(path.Child(name), v.Type().Name(), name, value)
		}
	}
}

func (t *treater) field(path *field.Path, parent, name string, value reflect.Value) {
	rule := fieldRules[parent+"."+name]
	// Among volume sources even an empty one, "csi: {}", asks for something.
	if given := reflect.Indirect(value); isUnset(value) || !strings.HasSuffix(given.Type().Name(), "VolumeSource") && rule.harmless(given) {
		return
	}
	switch rule.treatment {
	case supported:
		t.open(path, value)
	case noted:
		if !slices.Contains(t.ignored, name) {
			t.ignored = append(t.ignored, name)
		}
	case warned:
		t.warnings = append(t.warnings, path.String()+" is ignored: "+rule.reason)
	default:
		t.add(field.Forbidden(path, strings.TrimSuffix("berth does not support this field: "+rule.reason, ": ")))
	}
}

// harmless reports whether a value that is present asks for nothing beyond the default.
func (r fieldRule) harmless(v reflect.Value) bool {
	if len(r.passes) == 0 {
		return !v.CanInt() && isUnset(v) // a pointer to 0 is a request
	}
	return slices.Contains(r.passes, fmt.Sprint(v.Interface())) || v.Kind() == reflect.String && v.Len() == 0
}
