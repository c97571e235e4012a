package rollout

import (
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth/specs"
)

func namespaceController() controller {
	return controller{kind: specs.Namespaces, pass: nextForNamespace, finalizer: string(corev1.FinalizerKubernetes)}
}

// EnsureNamespace plans the creation of a namespace that does not exist yet.
func EnsureNamespace(view View, name string) []Step {
	if _, exists := view.Get(specs.Namespaces.Key("", name)); exists || name == "" {
		return nil
	}
	namespace := specs.Namespaces.New().(*corev1.Namespace)
	namespace.Name = name
	namespace.Status.Phase = corev1.NamespaceActive
	specs.Default(namespace)
	return []Step{{Verb: Create, Record: specs.Record{Object: namespace}}}
}

// IsNamespaceTerminating reports whether a namespace is being deleted, so that nothing new may be put in it.
func IsNamespaceTerminating(view View, name string) bool {
	namespace, exists := view.Get(specs.Namespaces.Key("", name))
	return exists && namespace.Object.GetDeletionTimestamp() != nil
}

// CheckDelete says why an object may not be deleted, if it may not.
func CheckDelete(view View, obj specs.Object) error {
	if specs.KindOf(obj) != specs.Namespaces {
		return nil
	}
	if obj.GetName() == metav1.NamespaceDefault {
		return errors.New("this namespace may not be deleted")
	}
	var claims []string
	for _, claim := range view.List(specs.Claims, obj.GetName()) {
		if claim.Object.GetDeletionTimestamp() == nil {
			claims = append(claims, claim.Object.GetName())
		}
	}
	if len(claims) > 0 {
		return fmt.Errorf("it holds claims, whose data would be lost; "+
			"if you mean that, first run 'berth delete pvc %s -n %s --wait=false'",
			strings.Join(claims, " "), obj.GetName())
	}
	return nil
}

// nextForNamespace gives a namespace its default ServiceAccount. It empties one that has been deleted, and then
// removes it with its events.
func nextForNamespace(view View, record specs.Record, _ int, now specs.Now) Plan {
	var emptying, ending Plan
	if record.Object.GetDeletionTimestamp() == nil {
		return ensureDefaultAccount(view, record.Object.GetName())
	}
	empty := true
	for _, kind := range specs.Kinds() {
		for _, content := range view.List(kind, record.Object.GetName()) {
			if kind.Diagnostic {
				ending.add(Remove, content, Event{})
				continue
			}
			empty = false
			if content.Object.GetDeletionTimestamp() == nil {
				emptying.Steps = append(emptying.Steps, Delete(view, content, Deletion{}, now)...)
			}
		}
	}
	if !empty {
		return emptying
	}
	ending.add(Remove, record, Event{})
	return ending
}
