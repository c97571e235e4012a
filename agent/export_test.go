package agent

import (
	corev1 "k8s.io/api/core/v1"

	"berth/specs"
)

// Terminate ends a pod as an eviction or a missed deadline does, at any moment that a test chooses.
func (a *Agent) Terminate(p *corev1.Pod, request specs.Termination) error {
	defer a.pods.Wake(p.UID)
	return a.node.SaveTermination(p, request)
}
