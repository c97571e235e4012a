package specs

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// supportLevel is what berth does with a kind or a field.
type supportLevel int

const (
	refused   supportLevel = iota // the workload cannot run properly without it
	supported                     // it works as in Kubernetes; each field inside it has a level of its own
	ignored                       // it changes nothing on one host, and causes no warning
	warned                        // the workload runs without it, but something is lost
	skippable                     // refused, unless the user asks to skip it
)

type fieldRule struct {
	level supportLevel
	// reason says why it is refused, or what is lost.
	reason string
	// accepted lists the values that cause no error or warning, beside empty ones.
	accepted []string
}

// checkSupport applies fieldRules to an object's pod spec, or else to its spec. The other fields of a workload's spec
// are for its kind's own validation.
func checkSupport(obj Object) (field.ErrorList, []string) {
	var s supportChecker
	if spec, path, ok := PodSpecOf(obj); ok {
		spec = spec.DeepCopy()
		for i, volume := range spec.Volumes {
			if IsTokenVolume(volume) {
				spec.Volumes[i].Projected = nil
			}
		}
		s.walk(path, reflect.ValueOf(spec))
	} else if spec := structField(obj, "Spec"); spec.IsValid() && KindOf(obj).listsFields() {
		s.walk(specPath, spec)
	}
	return s.errs, append(s.warnings, finalizerWarnings(obj)...)
}

// finalizerWarnings leaves out Kubernetes' own finalizers, whose work berth does or has no need of.
func finalizerWarnings(obj Object) []string {
	others := slices.DeleteFunc(slices.Clone(obj.GetFinalizers()), func(name string) bool {
		domain, _, _ := strings.Cut(name, "/")
		return domain == "kubernetes.io" || strings.HasSuffix(domain, ".kubernetes.io")
	})
	if len(others) == 0 || obj.GetDeletionTimestamp() != nil {
		return nil
	}
	return []string{"metadata.finalizers is ignored: a deletion will not wait for " + firstFew(others)}
}

// listsFields reports whether fieldRules has the fields of the kind's own spec.
func (k *Kind) listsFields() bool { return !k.HasPodTemplate() && !k.storedOnly }

type supportChecker struct {
	checks
	warnings []string
}

func (s *supportChecker) walk(path *field.Path, v reflect.Value) {
	v = reflect.Indirect(v)
	switch {
	case isScalar(v.Type()) || v.Kind() == reflect.Map:
	case v.Kind() == reflect.Slice:
		for i := range v.Len() {
			s.walk(path.Index(i), v.Index(i))
		}
	default:
		for name, value := range jsonFields(v) {
			s.field(path.Child(name), ruleType(v.Type()), name, value)
		}
	}
}

// ruleType is the name under which fieldRules has a struct's fields. Ephemeral containers share the others' rules.
func ruleType(t reflect.Type) string {
	if t == reflect.TypeFor[corev1.EphemeralContainer]() {
		return "Container"
	}
	return t.Name()
}

func (s *supportChecker) field(path *field.Path, parent, name string, value reflect.Value) {
	rule := fieldRules()[parent+"."+name]
	if isUnset(value) {
		return
	}
	// Among volume sources even an empty one, "csi: {}", asks for something.
	given := reflect.Indirect(value)
	if !strings.HasSuffix(given.Type().Name(), "VolumeSource") && rule.isDefault(given) {
		return
	}
	switch rule.level {
	case supported:
		s.walk(path, value)
	case ignored:
	case warned:
		s.warnings = append(s.warnings, path.String()+" is ignored: "+rule.reason)
	default:
		s.add(field.Forbidden(path, strings.TrimSuffix("berth does not support this field: "+rule.reason, ": ")))
	}
}

// isDefault reports whether a value that is present asks for nothing beyond the default.
func (r fieldRule) isDefault(v reflect.Value) bool {
	if len(r.accepted) == 0 {
		return !v.CanInt() && isUnset(v) // a pointer to 0 is a request
	}
	return slices.Contains(r.accepted, fmt.Sprint(v.Interface())) || v.Kind() == reflect.String && v.Len() == 0
}
