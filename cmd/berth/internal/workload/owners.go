package workload

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"berth/agent/client"
	"berth/specs"
)

// Tree is a workload or pod that nothing controls, with all the pods under it.
type Tree struct {
	Root specs.Object
	Pods []*corev1.Pod
	// Workloads is all in the tree but its pods.
	Workloads []specs.Object
}

// List returns all workloads and pods of the node, in the order of Kinds.
func List(ctx context.Context, agent *client.Client) (objects []specs.Object, err error) {
	for _, kind := range Kinds() {
		listed, err := agent.List(ctx, client.Query{Kind: kind})
		if err != nil {
			return nil, err
		}
		objects = append(objects, listed...)
	}
	return objects, nil
}

// Trees groups workloads and pods by following their controller references. The roots keep their order.
func Trees(objects []specs.Object) (trees []*Tree) {
	byKey := map[specs.Key]specs.Object{}
	for _, obj := range objects {
		byKey[specs.KeyOf(obj)] = obj
	}
	byRoot := map[specs.Object]*Tree{}
	for _, obj := range objects {
		if rootOf(obj, byKey) == obj {
			byRoot[obj] = &Tree{Root: obj}
			trees = append(trees, byRoot[obj])
		}
	}
	for _, obj := range objects {
		tree := byRoot[rootOf(obj, byKey)]
		if pod, ok := obj.(*corev1.Pod); ok {
			tree.Pods = append(tree.Pods, pod)
		} else {
			tree.Workloads = append(tree.Workloads, obj)
		}
	}
	return trees
}

// rootOf follows an object's controllers as far as they exist. Users can write references that form a
// cycle; each object in one is then a root.
func rootOf(obj specs.Object, byKey map[specs.Key]specs.Object) specs.Object {
	var visited []specs.Object
	for !slices.Contains(visited, obj) {
		visited = append(visited, obj)
		key, _, _ := specs.OwnerOf(obj)
		if owner, exists := byKey[key]; exists {
			obj = owner
		}
	}
	return obj
}
