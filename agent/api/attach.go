package api

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"berth/agent/pod"
	"berth/specs"
)

// Attacher is a Runtime that can join a client to a container's own process. Without one there is no attach.
type Attacher interface {
	// Attach returns when the process or ctx ends. The end of the input detaches, unless stdinOnce is set and the
	// container has no terminal: then it ends the process's input, and the output goes on.
	Attach(ctx context.Context, id string, streams pod.Process, stdinOnce bool) error
}

func (s *server) attach(c call) error {
	attach := func(ctx context.Context, p *corev1.Pod, to corev1.ContainerStatus, streams pod.Process) (int, error) {
		container := specs.ContainerNamed(&p.Spec, to.Name)
		return 0, s.Runtime.(Attacher).Attach(ctx, pod.IDOf(to.ContainerID), streams, container.StdinOnce)
	}
	return s.stream(c, attach)
}
