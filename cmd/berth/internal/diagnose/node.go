package diagnose

import (
	corev1 "k8s.io/api/core/v1"
)

// NodeFault returns why a node is not ready, or nil.
func NodeFault(node *corev1.Node) *corev1.NodeCondition {
	for _, c := range node.Status.Conditions {
		if c.Type == corev1.NodeReady && c.Status != corev1.ConditionTrue {
			return &c
		}
	}
	return nil
}

// NodeState returns "Ready" or "NotReady".
func NodeState(node *corev1.Node) string {
	if NodeFault(node) != nil {
		return "NotReady"
	}
	return "Ready"
}
