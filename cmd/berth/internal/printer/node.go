package printer

import (
	"io"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"berth/cmd/berth/internal/diagnose"
	"berth/specs"
)

// Node prints the node, which is not in the table of kinds. single leaves out the list around it.
func Node(w io.Writer, node *corev1.Node, f Format, l Layout, single bool) error {
	switch {
	case f.Name == "name":
		Line(w, "node/"+node.Name)
		return nil
	case !f.IsTable() && single:
		return f.One(w, node)
	case !f.IsTable():
		return f.List(w, []specs.Object{node})
	}
	info := node.Status.NodeInfo
	age := specs.Age(node.CreationTimestamp, time.Now())
	header := []string{"NAME", "STATUS", "ROLES", "AGE", "VERSION"}
	row := []string{node.Name, diagnose.NodeState(node), specs.None, age, info.KubeletVersion}
	if l.Wide {
		header = append(header, "KERNEL-VERSION", "CONTAINER-RUNTIME")
		row = append(row, info.KernelVersion, info.ContainerRuntimeVersion)
	}
	if l.ShowLabels {
		header = append(header, "LABELS")
		row = append(row, labels.FormatLabels(node.Labels))
	}
	rows := [][]string{header, row}
	if l.NoHeaders {
		rows = rows[1:]
	}
	new(Table).Print(w, rows)
	return nil
}
