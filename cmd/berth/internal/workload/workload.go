// Package workload finds what belongs to a workload of any kind: its pods, its owners and its revisions.
// It asks a kind for its abilities, and never for its type.
package workload

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"berth/agent/client"
	"berth/rollout"
	"berth/specs"
)

// Kinds lists the kinds that run pods: those with rollouts, then the other workloads, then Pod itself.
func Kinds() []*specs.Kind {
	others := specs.KindsWith(func(k *specs.Kind) bool { return k.HasPodTemplate() && !k.HasRollouts() })
	return slices.Concat(specs.KindsWith((*specs.Kind).HasRollouts), others, []*specs.Kind{specs.Pods})
}

// Condition returns an object's condition of a type, or nil.
func Condition[Type ~string](obj specs.Object, conditionType Type) *metav1.Condition {
	for _, c := range specs.ConditionsOf(obj) {
		if c.Type == string(conditionType) {
			return &c
		}
	}
	return nil
}

// Owned lists the objects that a workload controls directly, such as a Deployment's ReplicaSets.
func Owned(ctx context.Context, agent *client.Client, owner specs.Object) ([]specs.Object, error) {
	kind := rollout.OwnedKind(owner)
	if kind == nil {
		return nil, nil
	}
	all, err := agent.List(ctx, client.Query{Kind: kind, Namespace: owner.GetNamespace()})
	return slices.DeleteFunc(all, func(obj specs.Object) bool { return !metav1.IsControlledBy(obj, owner) }), err
}

// Pods lists the pods that the selector of a workload or a Service matches. Without one, it lists the pods that a
// workload controls, directly or not. For a pod, it returns the pod's present state.
func Pods(ctx context.Context, agent *client.Client, obj specs.Object) ([]*corev1.Pod, error) {
	if service, ok := obj.(*corev1.Service); ok && len(service.Spec.Selector) > 0 {
		return PodsMatching(ctx, agent, service.Namespace, labels.FormatLabels(service.Spec.Selector))
	}
	switch kind := specs.KindOf(obj); {
	case kind == specs.Pods:
		return listPods(ctx, agent, client.Named(specs.KeyOf(obj)))
	case kind.HasSelector():
		return PodsMatching(ctx, agent, obj.GetNamespace(), specs.SelectorOf(obj).String())
	}
	return controlledPods(ctx, agent, obj)
}

// PodsMatching lists the pods that a label selector matches.
func PodsMatching(ctx context.Context, agent *client.Client, namespace, selector string) ([]*corev1.Pod, error) {
	return listPods(ctx, agent, client.Query{Kind: specs.Pods, Namespace: namespace, Labels: selector})
}

func listPods(ctx context.Context, agent *client.Client, query client.Query) (pods []*corev1.Pod, err error) {
	objects, err := agent.List(ctx, query)
	for _, obj := range objects {
		pods = append(pods, obj.(*corev1.Pod))
	}
	return pods, err
}

func controlledPods(ctx context.Context, agent *client.Client, obj specs.Object) (pods []*corev1.Pod, err error) {
	if pod, ok := obj.(*corev1.Pod); ok {
		return []*corev1.Pod{pod}, nil
	}
	owned, err := Owned(ctx, agent, obj)
	if err != nil {
		return nil, err
	}
	for _, child := range owned {
		more, err := controlledPods(ctx, agent, child)
		if err != nil {
			return nil, err
		}
		pods = append(pods, more...)
	}
	return pods, nil
}

// PodStates is how many pods are in each state. Pods that have ended are in none.
type PodStates struct{ Ready, Starting, Stopping int }

// CountPods counts pods by their state.
func CountPods(pods []*corev1.Pod) (counts PodStates) {
	for _, pod := range pods {
		switch {
		case pod.DeletionTimestamp != nil:
			counts.Stopping++
		case specs.IsReady(pod):
			counts.Ready++
		case !specs.IsTerminal(pod):
			counts.Starting++
		}
	}
	return counts
}
