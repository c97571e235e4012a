package specs

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// Namespaces exist once something is put in them.
var Namespaces = define(Kind{
	GroupVersionKind: corev1.SchemeGroupVersion.WithKind("Namespace"),
	Resource:         "namespaces",
	ShortName:        "ns",
	NodeWide:         true,
	Columns:          columns("Name,Status,Age", ""),
}, rules[*corev1.Namespace]{
	setDefaults: defaultNamespace,
	validate:    validateNamespace,
	initStatus:  func(n *corev1.Namespace) { n.Status.Phase = corev1.NamespaceActive },
	row:         namespaceRow,
	export:      exportNamespace,
})

func defaultNamespace(namespace *corev1.Namespace) {
	if namespace.Labels == nil {
		namespace.Labels = map[string]string{}
	}
	namespace.Labels[corev1.LabelMetadataName] = namespace.Name
}

func validateNamespace(namespace *corev1.Namespace) field.ErrorList {
	var c checks
	c.nameIsLabel(namespace.Name)
	return c.errs
}

func namespaceRow(n *corev1.Namespace, now time.Time) []string {
	return []string{n.Name, phaseCell(n.ObjectMeta, n.Status.Phase), Age(n.CreationTimestamp, now)}
}

func exportNamespace(namespace, _ *corev1.Namespace) []string {
	delete(namespace.Labels, corev1.LabelMetadataName)
	return nil
}
