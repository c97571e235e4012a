package agent

import (
	corev1 "k8s.io/api/core/v1"

	"berth/specs"
)

// Terminate ends a pod with a reason. See [berth/agent/pod.Manager.Terminate].
func (a *Agent) Terminate(p *corev1.Pod, request specs.Termination) error {
	return a.pods.Terminate(p, request)
}
