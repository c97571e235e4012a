package probe

import corev1 "k8s.io/api/core/v1"

// ErrUnfit is the former name of ErrCannotProbe.
//
// Deprecated: use [ErrCannotProbe].
var ErrUnfit = ErrCannotProbe

// OverNetwork is Target.Probe without its warnings.
//
// Deprecated: use [Target.Probe].
func OverNetwork(spec *corev1.Probe, container *corev1.Container, podIP string) Check {
	return Target{container, podIP, func(string) {}}.Probe(spec)
}

// Call is Target.Hook without its warnings.
//
// Deprecated: use [Target.Hook].
func Call(get *corev1.HTTPGetAction, container *corev1.Container, podIP string) Check {
	return Target{container, podIP, func(string) {}}.Hook(get)
}
