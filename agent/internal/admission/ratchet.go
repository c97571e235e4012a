package admission

import (
	"slices"
	"strings"
	"sync"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"berth/specs"
	"berth/store"
)

// ratchet lets a controller repeat the errors that are in the store already. An earlier release may have accepted a
// workload that this release would refuse, and the workload must still get its pods.
type ratchet struct {
	owner   specs.Object
	maxPods int
	// These validate stored objects, so they are called only for a write that has errors.
	ofOwner, ofRelated func() errorSet
}

func newRatchet(tx *store.Tx, owner specs.Object, maxPods int) ratchet {
	return ratchet{
		owner:     owner,
		maxPods:   maxPods,
		ofOwner:   sync.OnceValue(func() errorSet { return errorsOf(owner) }),
		ofRelated: sync.OnceValue(func() errorSet { return errorsOf(relatedTo(tx, owner)...) }),
	}
}

// newErrors returns the errors of a write that the stored objects do not have. old is nil for a new object.
func (r ratchet) newErrors(errs field.ErrorList, next, old specs.Object) field.ErrorList {
	if len(errs) == 0 {
		return nil
	}
	// The owner's replicas have been admitted. A surge, or a --max-pods that was lowered since, may put one of its sets
	// over the limits for a workload. The limits on the pods themselves still hold.
	if specs.KindOf(r.owner).IsScalable() {
		tooLarge := errorSet{}
		tooLarge.add(specs.CheckSize(next, old, r.maxPods))
		errs = slices.DeleteFunc(errs, tooLarge.has)
	}
	isStored := func(err *field.Error) bool { return r.ofOwner().has(err) || r.ofRelated().has(err) }
	errs = slices.DeleteFunc(errs, isStored)
	if len(errs) > 0 && old != nil {
		errs = slices.DeleteFunc(errs, errorsOf(old).has)
	}
	return errs
}

// relatedTo lists the other objects that a controller takes templates from: its revisions, and recovered pods.
func relatedTo(tx *store.Tx, owner specs.Object) (related []specs.Object) {
	for _, record := range tx.Owned(owner.GetUID()) {
		if specs.KindOf(record.Object) != specs.Pods {
			related = append(related, record.Object)
		}
	}
	for _, record := range tx.Ownerless(specs.Pods, owner.GetNamespace()) {
		if record.Recovered {
			related = append(related, record.Object)
		}
	}
	return related
}

// errorsOf validates stored objects. A pod has more defaults than a template, so a template is also validated as a pod.
func errorsOf(objects ...specs.Object) errorSet {
	found := errorSet{}
	validate := func(obj specs.Object) {
		obj = specs.Copy(obj)
		specs.Default(obj)
		errs, _ := specs.Validate(obj)
		found.add(errs)
	}
	for _, obj := range objects {
		validate(obj)
		if template, ok := templateOf(obj); ok {
			pod := &corev1.Pod{Spec: template.Spec}
			pod.Namespace, pod.Name = obj.GetNamespace(), "template"
			pod.Labels, pod.Annotations = template.Labels, template.Annotations
			validate(pod)
		}
	}
	return found
}

func templateOf(obj specs.Object) (*corev1.PodTemplateSpec, bool) {
	if revision, ok := obj.(*appsv1.ControllerRevision); ok {
		return specs.TemplateOf(revision), true
	}
	return specs.PodTemplateOf(obj)
}

// errorSet has the field paths of some errors, by the errors' text.
type errorSet map[string][]string

func (s errorSet) add(errs field.ErrorList) {
	for _, err := range errs {
		s[err.ErrorBody()] = append(s[err.ErrorBody()], err.Field)
	}
}

// has matches paths by their ends, because a template nests the fields of what is made from it:
// a workload's spec.template.spec.hostname is its pod's spec.hostname.
func (s errorSet) has(err *field.Error) bool {
	return slices.ContainsFunc(s[err.ErrorBody()], func(path string) bool {
		return path == err.Field || strings.HasSuffix(path, "."+err.Field) || strings.HasSuffix(err.Field, "."+path)
	})
}
