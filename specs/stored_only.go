package specs

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// What the kinds share that tools must be able to write and read back, and that no controller here acts on.

// storedKind returns the row of such a kind. columnNames are those between Name and Age.
func storedKind(gvk schema.GroupVersionKind, resource, shortName, columnNames string) Kind {
	return Kind{
		GroupVersionKind: gvk,
		Resource:         resource,
		ShortName:        shortName,
		Columns:          columns("Name,"+columnNames+",Age", ""),
		storedOnly:       true,
	}
}

func nodeWide(kind Kind) Kind {
	kind.NodeWide = true
	return kind
}

// storedRow returns the cells for the columns of storedKind.
func storedRow(meta metav1.ObjectMeta, now time.Time, cells ...string) []string {
	return append(append([]string{meta.Name}, cells...), Age(meta.CreationTimestamp, now))
}
