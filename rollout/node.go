package rollout

import "berth/specs"

// OnNode returns a view that also knows its node. On any other view, every DaemonSet counts as selecting the node.
func OnNode(view View, node specs.Node) View { return nodeView{view, node} }

type nodeView struct {
	View
	node specs.Node
}

// nodeMismatch is specs.Node.Mismatch for a view's node.
func nodeMismatch(view View, workload specs.Object) string {
	if known, ok := view.(nodeView); ok {
		return known.node.Mismatch(workload)
	}
	return ""
}
